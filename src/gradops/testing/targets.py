"""The ways in which an operator can run, and which checks each gets."""

import importlib
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from functools import partial
from unittest import mock

import torch

from gradops._core.backends import Backend, Choice, import_problem, obstacle, triton_is_interpreted
from gradops._core.cases import Sample
from gradops._core.faults import Mismatch, Skip
from gradops._core.tolerance import TOLERANCES
from gradops.testing import accuracy, transforms
from gradops.testing.accuracy import Check
from gradops.testing.compare import run_with_gradients

# One for each way in which Triton compiles, and of those alike the one with the least shared memory.
ARCHITECTURES = ("sm_90", "sm_75", "sm_86", "sm_100", "gfx942")
# The most loads and stores to interpret in a launch, at a size that the checker chose. Each takes about a
# millisecond. A sum in half precision goes wrong only in a long loop, so that type gets more.
MOST_ACCESSES = {"float32": 1000, "float16": 6500}
# Each imports only if Triton has the private names that it needs.
_INTERPRETER, _COMPILER = "gradops._core.private.triton_interpreter", "gradops._core.private.triton_compiler"


@dataclass(frozen=True)
class Target:
    name: str
    kernels: Backend
    device: str
    choice: Choice
    checks: Callable[[Sample], dict[str, Check]]
    obstacle: str | None = None
    """Why none of its checks can run."""


def targets_of(name: str, with_kernels: Container[Backend], device: torch.device | None) -> Iterator[Target]:
    """The reference comes first: it finds a wrong shape rule, by which a kernel would write astray."""
    no_numba, no_triton = _obstacle(name, with_kernels, "numba"), _obstacle(name, with_kernels, "triton")
    yield Target("reference", "reference", "cpu", "reference", _all_checks if no_numba else _accuracy_checks)
    if device is None or device.type == "cpu":
        yield Target("numba", "numba", "cpu", None, _numba_checks, no_numba)
    no_gpu = no_triton or _why_no_gpu(device)
    yield Target("triton", "triton", str(device or "cuda"), None, _gpu_checks, no_gpu)
    if no_triton or not no_gpu:
        return
    yield Target("interpreter", "triton", "cpu", "offline", _interpreted_checks, import_problem(_INTERPRETER))
    no_compiler = "TRITON_INTERPRET is set, so nothing compiles" if triton_is_interpreted() else None
    no_compiler = no_compiler or import_problem(_COMPILER)
    for each in ARCHITECTURES:
        yield Target(each, "triton", "cpu", "offline", partial(_compiled_checks, each), no_compiler)


def _obstacle(name: str, with_kernels: Container[Backend], kernels: Backend) -> str | None:
    if problem := import_problem(kernels):
        return problem
    return None if kernels in with_kernels else f"{name} has no {kernels} kernel"


def _why_no_gpu(device: torch.device | None) -> str | None:
    if not torch.cuda.is_available():
        return "there is no GPU"
    if device is not None and device.type == "cpu":
        return "only the CPU was asked for"
    if triton_is_interpreted():
        return "TRITON_INTERPRET is set"
    return obstacle("triton", device or torch.device("cuda"))


def _is_small(sample: Sample) -> bool:
    return not (sample.large or sample.resized)


def _has_several_inputs(sample: Sample) -> bool:
    return _is_small(sample) and len(sample.names) > 1


def _accuracy_checks(sample: Sample) -> dict[str, Check]:
    if sample.resized:
        return {name: accuracy.CHECKS[name] for name in MOST_ACCESSES}
    return accuracy.CHECKS | (accuracy.BY_INPUT if _has_several_inputs(sample) else {})


def _guarded_checks(sample: Sample) -> dict[str, Check]:
    """These may send a kernel astray, so they run only where its accesses are checked."""
    return {"broadcast": accuracy.broadcast_inputs} if sample.expected and _has_several_inputs(sample) else {}


def _gpu_checks(sample: Sample) -> dict[str, Check]:
    checks = _accuracy_checks(sample) | (transforms.CHECKS if _is_small(sample) else {})
    return {name: each for name, each in checks.items() if not (sample.is_detached and "gradcheck" in name)}


def _all_checks(sample: Sample) -> dict[str, Check]:
    return _gpu_checks(sample) | (transforms.CPU_CHECKS if _is_small(sample) else {})


def _numba_checks(sample: Sample) -> dict[str, Check]:
    checks = {
        name: partial(_within_bounds, check)
        for name, check in (_all_checks(sample) | _guarded_checks(sample)).items()
    }
    return {**checks, "threads": accuracy.on_threads}


def _within_bounds(check: Check, sample: Sample, device: str) -> None:
    with mock.patch("gradops._core.cpu.CHECK_BOUNDS", True):
        check(sample, device)


def _interpreted_checks(sample: Sample) -> dict[str, Check]:
    checks = _accuracy_checks(sample) | _guarded_checks(sample)
    return {name: partial(_interpreted, name, check) for name, check in checks.items()}


def _interpreted(name: str, check: Check, sample: Sample, device: str) -> None:
    if sample.large:
        raise Skip("too slow for the interpreter")
    if name == "bfloat16":
        raise Skip("the interpreter's bfloat16 is wrong")
    interpreter = importlib.import_module(_INTERPRETER)
    if sample.resized:
        with interpreter.interpreting(MOST_ACCESSES[name]):
            accuracy.in_type(getattr(torch, name), sample, device, twice=False)  # programs cannot race here
    else:
        with interpreter.interpreting():
            check(sample, device)


def _compiled_checks(architecture: str, sample: Sample) -> dict[str, Check]:
    """What fails for a type or a size fails on every architecture alike, so the first builds them all."""
    if architecture != ARCHITECTURES[0] and sample.resized:
        return {}
    has_all_types = architecture == ARCHITECTURES[0] and not sample.resized
    return {
        name: partial(_compiled, architecture, dtype)
        for name, dtype in zip(accuracy.TYPES, TOLERANCES, strict=True)
        if has_all_types or dtype == torch.float32
    }


def _compiled(architecture: str, dtype: torch.dtype, sample: Sample, device: str) -> None:
    inputs = accuracy.inputs_in_type(dtype, sample, device)
    with importlib.import_module(_COMPILER).compiling(architecture) as built:
        run_with_gradients(sample.function, inputs)
    if not built and not sample.resized:
        raise Mismatch("no Triton kernel was launched")
