"""Times first calls with empty kernel caches, each function in a process of its own."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch

from gradops._core.cases import Draw, Sample
from gradops.bench.timing import seconds_of
from gradops.testing.compare import run_with_gradients
from gradops.testing.samples import built_in_samples


@dataclass
class FirstCall:
    name: str
    seconds: float
    """Forward and backward on the function's first sample, with the import of Numba or Triton left out."""
    kernels: dict[str, float]
    """Each kernel's longest wait, over all the function's samples."""

    def slowest(self) -> tuple[str, float]:
        return max(self.kernels.items(), key=lambda each: each[1])


def first_calls(names: Sequence[str], device: torch.device) -> list[FirstCall]:
    """Half the cores stay idle, to keep the times fair."""
    with ThreadPoolExecutor(max(torch.get_num_threads() // 2, 1)) as pool:
        return list(pool.map(lambda name: _in_a_new_process(name, device), names))


def _samples_of(name: str) -> list[Sample]:
    return [each for each in built_in_samples() if each.function_name == name]


def _in_a_new_process(name: str, device: torch.device) -> FirstCall:
    with tempfile.TemporaryDirectory() as empty:
        caches = {"NUMBA_CACHE_DIR": empty, "TRITON_CACHE_DIR": empty}
        command = sys.executable, "-c", f"import {__name__} as cold; cold.print_times({name!r}, '{device}')"
        printed = subprocess.check_output(command, env=os.environ | caches, text=True)
    return FirstCall(name, *json.loads(printed.splitlines()[-1]))


def print_times(name: str, device_name: str) -> None:
    device = torch.device(device_name)
    if device.type == "cuda":
        from triton import JITFunction

        owner, method = JITFunction, "run"
    else:
        from gradops._core.cpu import Kernel

        owner, method = Kernel, "__call__"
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
        times = [seconds_of(both_passes(sample), 1, device) for sample in _samples_of(name)]
    print(json.dumps([times[0], longest]))
