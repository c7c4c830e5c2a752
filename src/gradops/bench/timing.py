"""Clocks and memory gauges."""

import contextlib
import ctypes
import re
import statistics
import time
from collections.abc import Callable, Hashable, Mapping
from pathlib import Path
from typing import TypeVar

import torch

Call = Callable[[], object]
_Key = TypeVar("_Key", bound=Hashable)

ROUNDS = 9
# A sample repeats its call for about this long, so that waking threads and waiting are a small part of it.
SAMPLE_SECONDS = 0.02
# A slow call stops taking turns once it has had three samples and this much time.
PATIENCE_SECONDS = 0.4


def median_seconds(calls: Mapping[_Key, Call], device: torch.device) -> dict[_Key, float]:
    """Each call's median wall time. They take turns, so a drifting clock or other load hits all alike."""
    repeats = {}
    for key, call in calls.items():
        call()  # a first call loads kernels, and would pass for a slow one
        seconds = seconds_of(call, 1, device)
        if seconds < SAMPLE_SECONDS:
            seconds = seconds_of(call, 5, device)
        repeats[key] = max(round(SAMPLE_SECONDS / seconds), 1)
    samples: dict[_Key, list[float]] = {key: [] for key in calls}
    for _ in range(ROUNDS):
        for key, call in calls.items():
            if len(samples[key]) < 3 or sum(samples[key]) < PATIENCE_SECONDS:
                samples[key].append(seconds_of(call, repeats[key], device))
    return {key: statistics.median(each) for key, each in samples.items()}


def seconds_of(call: Call, repeats: int, device: torch.device) -> float:
    _wait_for(device)
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    _wait_for(device)
    return (time.perf_counter() - start) / repeats


def _wait_for(device: torch.device) -> None:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)


def as_graph(call: Call) -> Call:
    """The call captured in a CUDA graph, whose replay leaves out the host's time."""
    call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()
    return graph.replay


def backward_as_graph(forward: Callable[[], Call]) -> Call:
    """The same for the backward pass that `forward` returns. Autograd runs it on its forward's stream."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        backward = forward()
        backward()
    with torch.cuda.graph(graph, stream=stream):
        backward()

    def replay(keeps_the_saved_tensors_alive: Call = backward) -> None:
        graph.replay()

    return replay


def peak_bytes(call: Call, device: torch.device) -> int | None:
    """The most memory that the call holds at once, outputs included; None where it cannot be measured."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        call()
        return torch.cuda.max_memory_allocated(device) - before
    # On Linux the resident set's high-water mark can be reset, and it sees NumPy's and Numba's arrays too.
    with contextlib.suppress(OSError, AttributeError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
        before = _peak_resident_bytes()
        call()
        return _peak_resident_bytes() - before
    return None


def _peak_resident_bytes() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
