"""`gradops bench`: runs the chosen benchmarks one after another."""

import contextlib
import importlib
import importlib.metadata
import platform
import re
from collections.abc import Sequence
from pathlib import Path

import torch

import gradops
from gradops._core.benchmarks import Benchmark
from gradops._core.faults import Mismatch
from gradops.bench import report
from gradops.bench.cold import first_calls
from gradops.bench.measure import measure
from gradops.testing.machine import describe


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def size_for(device: torch.device) -> str:
    """Other accelerators take the CPU's smaller cases."""
    return "cuda" if device.type == "cuda" else "cpu"


def run_benchmarks(
    benchmarks: Sequence[Benchmark],
    device: torch.device,
    json: Path | None,
    plot: Path | None,
    cold: Sequence[str] = (),
) -> bool:
    """Prints each table as it is ready, and returns whether every result was right.

    `cold` names the functions whose first calls are timed too.
    """
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)  # graphs are captured on the current device
    setting = _setting(device, benchmarks)
    print(", ".join(f"{key} {value}" for key, value in setting.items()), report.HEADER, sep="\n")
    results = []
    for number, benchmark in enumerate(benchmarks, 1):
        print(
            f"[{number}/{len(benchmarks)}] {benchmark.name}, {benchmark.case}",
            *benchmark.notes,
            sep="\n  ",
            flush=True,
        )
        try:
            results.append(measure(benchmark, device))
            print(report.table(results[-1]), flush=True)
        except Mismatch as fault:
            print(f"  WRONG, so not timed: {fault}", flush=True)
    compiled = []
    if cold and setting["backend"] != "reference":
        compiled = first_calls(cold, device)
        print(report.COLD_HEADER, *map(report.first_call_row, compiled), sep="\n")
    if json:
        report.write_json(results, compiled, setting, json)
    if plot and results:
        report.write_plot(results, setting, plot)
    return len(results) == len(benchmarks)


def _setting(device: torch.device, benchmarks: Sequence[Benchmark]) -> dict[str, str]:
    backend = gradops.active_backend(device)
    versions = {"gradops": gradops.__version__, "torch": str(torch.__version__)}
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
