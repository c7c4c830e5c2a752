"""Reads and writes results/DEVICE/FAMILY.json.

A file is a list of runs, each in the form of `gradops bench --json`. A row is a benchmark's result, or a
function's first call or ragged training. It lies in just one run, whose setting says where it was measured.
"""

import json
import pkgutil
from pathlib import Path
from typing import Any, TypeVar

import steps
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
_Row = TypeVar("_Row", bound=Row)
Records = list[dict[str, Any]]
CASES = {FirstCall: "first call", RaggedTraining: "ragged training"}


def name_of(row: Row | Benchmark | steps.Step) -> str:
    return f"{row.name}, {CASES.get(type(row)) or row.case}"


def cold_names(device: str, family: str, kind: type) -> list[str]:
    """What has a row of this kind: a first call, or ragged training."""
    if family == steps.FAMILY:
        return []
    if kind is RaggedTraining and (device == "cpu" or family == recurrences.NAME):
        return []
    if family == recurrences.NAME:
        return [*recurrences.first_call_samples(DEVICES[device])]
    return sorted(info.name for info in pkgutil.resolve_name(f"gradops.ops.{family}.info:INFOS"))


def timed_rows(device: str) -> dict[str, dict[str, Benchmark | steps.Step]]:
    """What each family times with warm caches, by the row's name."""
    families = {steps.FAMILY: steps.STEPS[device], **built_in_benchmarks(DEVICES[device])}
    return {family: {name_of(each): each for each in own} for family, own in families.items()}


def row_names(device: str) -> dict[str, list[str]]:
    """Each family's rows, whether or not they have been measured."""
    return {
        family: [
            *timed,
            *[f"{name}, {case}" for kind, case in CASES.items() for name in cold_names(device, family, kind)],
        ]
        for family, timed in timed_rows(device).items()
    }


def load(device: str, family: str) -> list[Run]:
    path = _path(device, family)
    return [_as_run(**each) for each in json.loads(path.read_text())] if path.exists() else []


def add(device: str, family: str, row: Row, setting: dict[str, str]) -> None:
    """The row joins the run of its setting. Its earlier result goes, as do rows that no longer exist."""
    kept = set(row_names(device)[family]) - {name_of(row)}
    runs = load(device, family)
    if all(run.setting != setting for run in runs):
        runs.append(Run(setting, [], []))
    for run in runs:
        for kind, rows in (Result, run.results), (FirstCall, run.first_calls), (RaggedTraining, run.ragged):
            rows[:] = [each for each in rows if name_of(each) in kept]
            if run.setting == setting and isinstance(row, kind):
                rows.append(row)
    draft = FOLDER / f"{device}-{family}.tmp"  # so that a process that is killed leaves no half of a file
    draft.write_text(json.dumps([run.as_json() for run in runs if run.rows()], indent=1) + "\n")
    draft.replace(_path(device, family))


class Stored:
    """All that is stored for the GPU or for the CPU, by the row's name, in the order of the benchmarks."""

    def __init__(self, name: str) -> None:
        self.name, self.families = name, row_names(name)
        runs = [run for family in self.families for run in load(name, family)]
        found = {name_of(row): row for run in runs for row in run.rows()}
        self.rows = {each: found[each] for names in self.families.values() for each in names if each in found}
        self.settings = {name_of(row): run.setting for run in runs for row in run.rows()}
        self.runs = [dict(each) for each in dict.fromkeys(tuple(run.setting.items()) for run in runs)]

    def of(self, kind: type[_Row], family: str | None = None) -> list[_Row]:
        names = self.families[family] if family else self.rows
        return [row for row in map(self.rows.get, names) if isinstance(row, kind)]


def _path(device: str, family: str) -> Path:
    return FOLDER / device / f"{family}.json"


def _as_run(results: Records, first_calls: Records, ragged: Records, **setting: str) -> Run:
    for each in results:
        each["timings"] = {name: Timing(**own) for name, own in each["timings"].items()}
    kinds = (Result, results), (FirstCall, first_calls), (RaggedTraining, ragged)
    return Run(setting, *[[kind(**each) for each in records] for kind, records in kinds])
