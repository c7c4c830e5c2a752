"""Which implementation runs: the device's own, or the one that the user forces."""

import functools
import importlib
import threading
import warnings
from typing import Literal

import torch

from gradops._core import threads

Backend = Literal["reference", "numba", "triton"]
Choice = Backend | Literal["offline"] | None
"""None is each device's own. The checker's "offline" is Triton on CPU tensors, where there is a kernel."""

KERNELS_OF_DEVICE: dict[str, Backend] = {"cpu": "numba", "cuda": "triton"}


class _Choice(threading.local):
    def __init__(self) -> None:
        self.forced: Choice = None
        self.outer: list[Choice] = []


choice = _Choice()


class Forcing:
    """Sets this thread's choice inside a `with` block."""

    def __init__(self, name: Choice) -> None:
        self._name = name

    def __enter__(self) -> None:
        choice.outer.append(choice.forced)
        choice.forced = self._name

    def __exit__(self, *exception: object) -> None:
        choice.forced = choice.outer.pop()


def backend(name: Backend) -> Forcing:
    """Force one backend on this thread, inside a `with` block.

    An operator raises `RuntimeError` if that backend cannot run on its tensors, or if it has no such kernel.
    A backward pass uses the backend of its forward pass, even outside the block. Blocks may be nested.

    Args:
        name: `"reference"` for plain PyTorch on any device, `"numba"` for the CPU kernels, or `"triton"` for
            the GPU kernels.

    Examples:
        >>> with gradops.backend("reference"):
        ...     gradops.discounted_cumsum(torch.ones(3), 0.5)
        tensor([1.0000, 1.5000, 1.7500])
    """
    if name not in ("reference", "numba", "triton"):
        raise ValueError(f"backend must be 'reference', 'numba' or 'triton', got {name!r}")
    return Forcing(name)


def active_backend(device: torch.device | str) -> Backend:
    """The backend that an operator would use on a device, if it were called here and now.

    It is `"numba"` on the CPU, `"triton"` on a CUDA or ROCm GPU, and `"reference"` on any other device. Where
    the kernels cannot run, it warns once with the reason and returns `"reference"`. Inside a `backend` block
    it returns that backend, or raises `RuntimeError` if that cannot run on the device.

    Args:
        device: A `torch.device`, or its name.

    Examples:
        >>> gradops.active_backend("cpu")
        'numba'
    """
    with threads.loading:
        return resolve(choice.forced, torch.device(device))


def resolve(forced: Choice, device: torch.device) -> Backend:
    """Hold `threads.loading` for this, since it may import a compiler or warn for the first time."""
    if forced is None:
        return _default(device)
    if forced == "reference":
        return forced
    if forced == "offline":
        return "triton"
    if problem := obstacle(forced, device):
        raise RuntimeError(f"backend {forced!r} cannot run: {problem}")
    interpreted = forced == "triton" and device.type == "cpu" and triton_is_interpreted()
    if KERNELS_OF_DEVICE.get(device.type) != forced and not interpreted:
        raise RuntimeError(f"backend {forced!r} cannot run on {device.type} tensors")
    return forced


def obstacle(name: Backend, device: torch.device) -> str | None:
    """What this machine, or this card of it, lacks for Numba's or Triton's kernels."""
    if problem := import_problem(name):
        return problem
    if name != "triton" or device.type != "cuda" or triton_is_interpreted():
        return None
    from gradops._core.readiness import gpu_problem  # it imports Triton

    return gpu_problem(device)


def is_jit_disabled() -> bool:
    """If so it warns, since a built-in kernel would overflow and round differently as Python."""
    if is_disabled := bool(importlib.import_module("numba").config.DISABLE_JIT):
        warn_of_the_reference("cpu", "NUMBA_DISABLE_JIT leaves only your own kernels, as Python")
    return is_disabled


def triton_is_interpreted() -> bool:
    return bool(importlib.import_module("triton").knobs.runtime.interpret)


@functools.cache
def import_problem(package: str) -> str | None:
    try:
        importlib.import_module(package)
    except Exception as error:  # a broken install raises more kinds than ImportError
        return f"importing {package} failed ({error})"
    return None


def _default(device: torch.device) -> Backend:
    name = KERNELS_OF_DEVICE.get(device.type, "reference")
    if name != "reference" and (problem := obstacle(name, device)):
        warn_of_the_reference(device.type, problem)
        return "reference"
    return name


@functools.cache
def warn_of_the_reference(device_type: str, reason: str) -> None:
    message = f"gradops runs its slower plain-PyTorch reference on {device_type} tensors: {reason}"
    warnings.warn(message, RuntimeWarning, stacklevel=2)
