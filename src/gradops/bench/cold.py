"""Measures with empty kernel caches, each function in a process of its own."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from typing import Any
from unittest import mock

import torch

from gradops._core.cases import Draw, Sample
from gradops._core.info import Info
from gradops.bench.ragged import RaggedTraining, measure_ragged
from gradops.bench.timing import seconds_of
from gradops.recurrence.benchmarks import first_call_samples
from gradops.testing.compare import run_with_gradients
from gradops.testing.samples import built_in_infos, declared_samples


@dataclass
class FirstCall:
    name: str
    seconds: float
    """Forward and backward on the function's first sample, with the import of Numba or Triton left out."""
    kernels: dict[str, float]
    """Each kernel's longest wait, over all the function's samples."""

    def slowest(self) -> tuple[str, float]:
        return max(self.kernels.items(), key=lambda each: each[1])


def first_calls(names: Sequence[str], device: torch.device) -> Iterator[FirstCall]:
    return (FirstCall(**each) for each in _in_new_processes(measure_first_call, names, device))


def ragged_trainings(names: Sequence[str], device: torch.device) -> Iterator[RaggedTraining]:
    return (RaggedTraining(**each) for each in _in_new_processes(measure_training, names, device))


def _in_new_processes(
    measure: Callable[..., Any], names: Sequence[str], device: torch.device
) -> Iterator[Any]:
    """Yields each result when it is ready. Half the cores stay idle, to keep the times fair."""

    def run(name: str) -> Any:
        with tempfile.TemporaryDirectory() as empty:
            caches = dict.fromkeys(["NUMBA_CACHE_DIR", "TRITON_CACHE_DIR", "XDG_CACHE_HOME"], empty)
            call = f"cold.print_result(cold.{measure.__name__}, {name!r}, '{device}')"
            command = sys.executable, "-c", f"import {__name__} as cold; {call}"
            printed = subprocess.check_output(command, env=os.environ | caches, text=True)
        return json.loads(printed.splitlines()[-1])

    with ThreadPoolExecutor(max(torch.get_num_threads() // 2, 1)) as pool:
        yield from pool.map(run, names)


def print_result(measure: Callable[[str, torch.device], Any], name: str, device: str) -> None:
    print(json.dumps(asdict(measure(name, torch.device(device)))))


def _info(name: str) -> Info:
    return next(each for each in built_in_infos() if each.name == name)


def measure_training(name: str, device: torch.device) -> RaggedTraining:
    return measure_ragged(_info(name), device)


def measure_first_call(name: str, device: torch.device) -> FirstCall:
    of_recurrences = first_call_samples(device)
    samples = [of_recurrences[name]] if name in of_recurrences else declared_samples(_info(name))
    if device.type == "cuda":
        from triton import JITFunction

        owner, method = JITFunction, "run"
    else:
        from gradops._core.cpu import TaskKernel

        owner, method = TaskKernel, "__call__"
    run = getattr(owner, method)
    longest: dict[str, float] = {}

    def timed(kernel: Any, *args: Any, **keywords: Any) -> Any:
        start, result = time.perf_counter(), run(kernel, *args, **keywords)
        longest[kernel.__name__] = max(longest.get(kernel.__name__, 0.0), time.perf_counter() - start)
        return result

    def both_passes(sample: Sample) -> Callable[[], object]:
        inputs = sample.inputs(Draw(device))
        return lambda: run_with_gradients(sample.function, inputs)

    with mock.patch.object(owner, method, timed):
        times = [seconds_of(both_passes(sample), 1, device) for sample in samples]
    return FirstCall(name, times[0], longest)
