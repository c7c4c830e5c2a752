"""Reads and writes results/DEVICE/FAMILY.json.

A file is a list of runs, each in the form of `gradops bench --json`. A row is a benchmark's result, or a
function's first call or ragged training. It lies in just one run, whose setting says where it was measured.
"""

import json
import pkgutil
from pathlib import Path
from typing import Any

import torch

from gradops._core.benchmarks import Benchmark
from gradops.bench.cold import FirstCall
from gradops.bench.measure import Result, Timing
from gradops.bench.ragged import RaggedTraining
from gradops.bench.run import Run, built_in_benchmarks
from gradops.recurrence import benchmarks as recurrences

FOLDER = Path(__file__).with_name("results")
DEVICES = {"gpu": torch.device("cuda"), "cpu": torch.device("cpu")}

Row = Result | FirstCall | RaggedTraining
Records = list[dict[str, Any]]
CASES = {FirstCall: "first call", RaggedTraining: "ragged training"}


def name_of(row: Row | Benchmark) -> str:
    return f"{row.name}, {CASES.get(type(row)) or row.case}"


def cold_names(device: str, family: str, kind: type) -> list[str]:
    """What has a row of this kind: a first call, or ragged training."""
    if kind is RaggedTraining and (device == "cpu" or family == recurrences.NAME):
        return []
    if family == recurrences.NAME:
        return [*recurrences.first_call_samples(DEVICES[device])]
    return sorted(info.name for info in pkgutil.resolve_name(f"gradops.ops.{family}.info:INFOS"))


def row_names(device: str) -> dict[str, list[str]]:
    """Each family's rows, whether or not they have been measured."""
    return {
        family: [
            *map(name_of, benchmarks),
            *[f"{name}, {case}" for kind, case in CASES.items() for name in cold_names(device, family, kind)],
        ]
        for family, benchmarks in built_in_benchmarks(DEVICES[device]).items()
    }


def load(device: str, family: str) -> list[Run]:
    path = _path(device, family)
    return [_as_run(**each) for each in json.loads(path.read_text())] if path.exists() else []


def add(device: str, family: str, new: Run) -> None:
    """Earlier runs lose the rows that the new one has, and those that no longer exist."""
    kept = set(row_names(device)[family]) - set(map(name_of, new.rows()))
    runs = load(device, family)
    for run in runs:
        for rows in run.results, run.first_calls, run.ragged:
            rows[:] = [each for each in rows if name_of(each) in kept]
    records = [run.as_json() for run in (*runs, new) if run.rows()]
    _path(device, family).write_text(json.dumps(records, indent=1) + "\n")


def _path(device: str, family: str) -> Path:
    return FOLDER / device / f"{family}.json"


def _as_run(results: Records, first_calls: Records, ragged: Records, **setting: str) -> Run:
    for each in results:
        each["timings"] = {name: Timing(**own) for name, own in each["timings"].items()}
    kinds = (Result, results), (FirstCall, first_calls), (RaggedTraining, ragged)
    return Run(setting, *[[kind(**each) for each in records] for kind, records in kinds])
