"""Reads and writes results/DEVICE/FAMILY.json.

A file is a list of runs, each in the form of `gradops bench --json`. A row is a benchmark's result or a
function's first call. It lies in just one run, whose setting says where it was measured.
"""

import json
import pkgutil
from pathlib import Path
from typing import Any

import torch

from gradops._core.benchmarks import Benchmark
from gradops.bench.cold import FirstCall
from gradops.bench.measure import Result, Timing
from gradops.bench.run import Run, built_in_benchmarks

FOLDER = Path(__file__).with_name("results")
DEVICES = {"gpu": torch.device("cuda"), "cpu": torch.device("cpu")}

Row = Result | FirstCall


def name_of(row: Row | Benchmark) -> str:
    return first_call_name(row.name) if isinstance(row, FirstCall) else f"{row.name}, {row.case}"


def first_call_name(function: str) -> str:
    return f"{function}, first call"


def functions_of(family: str) -> list[str]:
    return sorted(info.name for info in pkgutil.resolve_name(f"gradops.ops.{family}.info:INFOS"))


def row_names(device: str) -> dict[str, list[str]]:
    """Each family's rows, whether or not they have been measured."""
    return {
        family: [*map(name_of, benchmarks), *map(first_call_name, functions_of(family))]
        for family, benchmarks in built_in_benchmarks(DEVICES[device]).items()
    }


def load(device: str, family: str) -> list[Run]:
    path = _path(device, family)
    return [_as_run(**each) for each in json.loads(path.read_text())] if path.exists() else []


def add(device: str, family: str, new: Run) -> None:
    """Earlier runs lose the rows that the new one has, and those that no longer exist."""
    kept = set(row_names(device)[family]) - set(map(name_of, [*new.results, *new.first_calls]))
    runs = load(device, family)
    for run in runs:
        run.results = [each for each in run.results if name_of(each) in kept]
        run.first_calls = [each for each in run.first_calls if name_of(each) in kept]
    records = [run.as_json() for run in (*runs, new) if run.results or run.first_calls]
    _path(device, family).write_text(json.dumps(records, indent=1) + "\n")


def _path(device: str, family: str) -> Path:
    return FOLDER / device / f"{family}.json"


def _as_run(results: list[dict[str, Any]], first_calls: list[dict[str, Any]], **setting: str) -> Run:
    for each in results:
        each["timings"] = {name: Timing(**own) for name, own in each["timings"].items()}
    return Run(setting, [Result(**each) for each in results], [FirstCall(**each) for each in first_calls])
