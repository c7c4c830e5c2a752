"""The benchmarks that an operator declares with `Operator.benchmark`."""

import functools
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from gradops._core.backends import active_backend
from gradops._core.benchmarks import COPY, Benchmark, Peer
from gradops._core.cases import Function
from gradops._core.faults import Mismatch, Skip
from gradops.bench.run import default_device, run_benchmarks, size_for
from gradops.recurrence.api import Recurrence
from gradops.testing.compare import operations_of
from gradops.testing.recurrences import DEFAULT_SIZES, default_recipe
from gradops.testing.samples import Checkable, as_sample, stand_ins

# torch.compile unrolls loops, and takes minutes over a graph that is longer than this.
MOST_OPERATIONS = 500


def bench_operator(operator: Checkable, *, device: torch.device | str | None = None) -> None:
    """Time the calls that the operator's `benchmark` declares, and print a table, as `gradops bench` does.

    Each result is first checked in float32. The operator is then timed beside its reference, the reference
    under `torch.compile`, and a copy of the first tensor. A reference of more than 500 operations is not
    compiled, since that takes minutes. An operator with no derivative to take is timed forward only.

    Args:
        operator: A `kit.Operator` or a recurrence.
        device: Where to time it. The default is the GPU if there is one, and otherwise the CPU.

    Raises:
        AssertionError: If a result is wrong.
        ValueError: If the operator has no benchmark for the device.
    """
    device = default_device() if device is None else torch.device(device)
    if not (benchmarks := benchmarks_of(operator, device)):
        raise ValueError(how_to_add(operator, device))
    if len(run_benchmarks(benchmarks, device).results) < len(benchmarks):
        raise Mismatch(f"{operator.name} gave a wrong result")


def how_to_add(operator: Checkable, device: torch.device) -> str:
    return (
        f"{operator.name} has no benchmark on {device.type}: add {operator.name}.benchmark(sample, **sizes)"
    )


def benchmarks_of(operator: Checkable, device: torch.device) -> list[Benchmark]:
    benchmarks, kernels = [], active_backend(device)
    declared = operator.benchmarks
    if isinstance(operator, Recurrence) and not (declared or operator.samples):
        recipe = default_recipe(operator).resized(**DEFAULT_SIZES[size_for(device)])
        declared = {(recipe.name, None): recipe}
    for (case, only_on), recipe in declared.items():
        if only_on in (None, size_for(device)):
            sample = as_sample(operator, recipe)
            reference = sample.expected or sample.function
            peers = Peer("reference", reference), Peer("reference, compiled", _compiled(reference))
            notes = (
                [] if kernels == "reference" else stand_ins(as_sample(operator, recipe.resized()), kernels)
            )
            timed = Benchmark(operator.name, case, sample.function, sample.inputs, COPY, peers)
            benchmarks.append(replace(timed, expected=reference, notes=notes, tolerance=sample.tolerance))
    return benchmarks


def _compiled(reference: Function) -> Function:
    compile_once = functools.cache(lambda: torch.compile(reference, dynamic=False))

    def call(*inputs: Tensor) -> Any:
        if not compile_once.cache_info().currsize:
            if (count := _count_operations(reference, inputs)) > MOST_OPERATIONS:
                raise Skip(f"it would compile {count} operations; add a shorter benchmark")
            torch.compiler.reset()  # all references share one wrapper, which may be compiled only so often
        return compile_once()(*inputs)

    return call


def _count_operations(function: Function, inputs: tuple[Tensor, ...]) -> int:
    with torch.no_grad():
        return len(operations_of(lambda: function(*inputs)))
