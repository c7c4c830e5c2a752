"""`gradops bench`: runs the chosen benchmarks one after another."""

import contextlib
import importlib
import importlib.metadata
import platform
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch

from gradops import __version__, ops
from gradops._core.backends import active_backend
from gradops._core.benchmarks import Benchmark
from gradops._core.faults import Mismatch
from gradops.bench import report
from gradops.bench.cold import FirstCall, first_calls, ragged_trainings
from gradops.bench.measure import Result, measure
from gradops.bench.ragged import RaggedTraining
from gradops.ops.scan.api import linear_scan
from gradops.recurrence import benchmarks as recurrences
from gradops.testing.machine import describe


@dataclass
class Run:
    """What was measured in one setting: on the same hardware, with the same versions."""

    setting: dict[str, str]
    results: list[Result]
    first_calls: list[FirstCall]
    ragged: list[RaggedTraining] = field(default_factory=list)

    def rows(self) -> list[Result | FirstCall | RaggedTraining]:
        return [*self.results, *self.first_calls, *self.ragged]

    def as_json(self) -> dict[str, Any]:
        lists = asdict(self)
        return lists.pop("setting") | lists


def built_in_benchmarks(device: torch.device) -> dict[str, list[Benchmark]]:
    """Each family's benchmarks for the device."""
    declared = {
        family: importlib.import_module(f"gradops.ops.{family}.benchmarks").BENCHMARKS
        for family in ops.FAMILIES
    }
    declared[recurrences.NAME] = recurrences.benchmarks(linear_scan)
    return {
        name: [each for each in own if size_for(device) in each.devices] for name, own in declared.items()
    }


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def size_for(device: torch.device) -> str:
    """Other accelerators take the CPU's smaller cases."""
    return "cuda" if device.type == "cuda" else "cpu"


def run_benchmarks(
    benchmarks: Sequence[Benchmark],
    device: torch.device,
    cold: Sequence[str] = (),
    ragged: Sequence[str] = (),
) -> Run:
    """Prints each table as it is ready. A benchmark that gives a wrong result is left out of the run.

    `cold` names the functions whose first calls are timed too, and `ragged` those to train on a GPU.
    """
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)  # graphs are captured on the current device
    setting = setting_of(device, benchmarks)
    print(", ".join(f"{key} {value}" for key, value in setting.items()))
    run = Run(setting, [*timed_results(benchmarks, device)], [])
    if cold and setting["backend"] != "reference":
        run.first_calls = [*first_calls(cold, device)]
        print(report.COLD_HEADER, *map(report.first_call_row, run.first_calls), sep="\n")
    if ragged and setting["backend"] == "triton":
        run.ragged = [*ragged_trainings(ragged, device)]
        print(report.RAGGED_HEADER, *map(report.ragged_row, run.ragged), sep="\n")
    return run


def timed_results(benchmarks: Sequence[Benchmark], device: torch.device) -> Iterator[Result]:
    print(report.HEADER)
    for number, benchmark in enumerate(benchmarks, 1):
        print(
            f"[{number}/{len(benchmarks)}] {benchmark.name}, {benchmark.case}",
            *benchmark.notes,
            *benchmark.tolerance.notes(benchmark.case.partition(",")[0]),
            sep="\n  ",
            flush=True,
        )
        try:
            result = measure(benchmark, device)
        except Mismatch as fault:
            print(f"  WRONG, so not timed: {fault}", flush=True)
        else:
            print(report.table(result), flush=True)
            yield result


def setting_of(device: torch.device, benchmarks: Sequence[Benchmark]) -> dict[str, str]:
    backend = active_backend(device)
    versions = {"gradops": __version__, "torch": str(torch.__version__)}
    if backend != "reference":
        versions[backend] = importlib.import_module(backend).__version__
    machine = {"device": str(device), "hardware": describe(device), "processor": _processor()}
    return {**machine, "backend": backend, **versions, "peers": _peer_versions(benchmarks)}


def _processor() -> str:
    with contextlib.suppress(OSError, IndexError):
        return re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    return platform.processor() or platform.machine()


def _peer_versions(benchmarks: Sequence[Benchmark]) -> str:
    found = []
    for package in sorted({peer.package for each in benchmarks for peer in each.peers} - {"torch"}):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found.append(f"{package.replace('_', '-')} {importlib.metadata.version(package)}")
    return ", ".join(found) or "none"
