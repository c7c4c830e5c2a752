"""Checks derivatives against finite differences, and finds out when the reference is why they differ."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gradops._core.backends import backend
from gradops._core.cases import Draw, Sample
from gradops._core.faults import Mismatch, Skip
from gradops.testing.compare import (
    beyond_the_reference,
    differentiable,
    first_lines,
    floating_values,
    results_of,
    run_with_gradients,
)
from gradops.testing.kinks import REMEDY, points_nearby

# Takes a sample, its inputs, and whether to go beyond plain reverse mode.
Comparison = Callable[[Sample, Sequence[Tensor], bool], None]


def first_derivatives(sample: Sample, inputs: Sequence[Tensor], in_all_modes: bool) -> None:
    def floating_results(*leaves: Tensor) -> tuple[Tensor, ...]:
        """Gradcheck loses count if an integer result comes before a floating one."""
        return tuple(each for each in results_of(sample.function(*leaves)) if each.is_floating_point())

    torch.autograd.gradcheck(
        floating_results,
        tuple(differentiable(inputs)),
        check_forward_ad=in_all_modes,
        check_batched_grad=in_all_modes,
        **_bounds(sample),
    )


def second_derivatives(sample: Sample, inputs: Sequence[Tensor], in_all_modes: bool) -> None:
    function, leaves = partial(floating_values, sample.function), tuple(differentiable(inputs))
    grad = Draw(inputs[0].device, torch.float64, seed=1).uniform(*function(*leaves).shape, low=-1)
    torch.autograd.gradgradcheck(
        function,
        leaves,
        grad.requires_grad_(),
        fast_mode=True,
        check_fwd_over_rev=in_all_modes,
        nondet_tol=1e-12,  # they may run on the reference, whose GPU sums have no fixed order
        **_bounds(sample),
    )


def _bounds(sample: Sample) -> dict[str, Any]:
    """Torch's own, or the sample's where that is larger."""
    own = sample.tolerance.own.get(torch.float64, 0)
    return {"atol": max(1e-5, own), "rtol": max(1e-3, own)}


def against_finite_differences(compare: Comparison, sample: Sample, device: str) -> None:
    inputs = sample.inputs(Draw(device, torch.float64))
    # Differences would magnify an approximate kernel's error a million times.
    with backend("reference") if torch.float64 in sample.tolerance.own else contextlib.nullcontext():
        try:
            compare(sample, inputs, True)
        except RuntimeError as error:
            if sample.expected:
                # As one tensor, since gradcheck would pass over a result that is detached.
                reference = replace(sample, function=partial(floating_values, sample.expected))
                _look_to_the_reference(error, compare, sample, reference, inputs)
            raise


def _look_to_the_reference(
    error: RuntimeError, compare: Comparison, sample: Sample, reference: Sample, inputs: Sequence[Tensor]
) -> None:
    """Raises a skip or a better error if the reference is the cause. Returns if the error stands."""
    in_reverse = _error_of(compare, reference, inputs, False)
    if _is_disagreement(in_reverse):
        disagrees_nearby = False
        for nearby in points_nearby(inputs):
            if not (its_error := _error_of(compare, reference, nearby, False)):
                compare(sample, nearby, False)
                raise Mismatch(
                    f"{first_lines(error, 1).rstrip(',')}\nthe sample lies at a kink: the plain reference "
                    f"fails this check too, and both pass it a little way off; {REMEDY}"
                )
            disagrees_nearby |= _is_disagreement(its_error) and _is_finite(reference, nearby)
        if disagrees_nearby and _is_finite(reference, inputs):
            raise Skip("the reference's own derivative disagrees with finite differences, and not at a kink")
    elif in_reverse:
        raise beyond_the_reference(in_reverse)
    else:
        compare(sample, inputs, False)
        if (its_error := _error_of(compare, reference, inputs, True)) and not _is_disagreement(its_error):
            raise beyond_the_reference(its_error)


def _error_of(function: Callable[..., object], *args: Any) -> Exception | None:
    try:
        function(*args)
    except Exception as error:
        return error
    return None


def _is_finite(sample: Sample, inputs: Sequence[Tensor]) -> bool:
    """NaN disagrees with everything, and is never meant."""
    return all(each.isfinite().all() for each in run_with_gradients(sample.function, inputs))


def _is_disagreement(error: Exception | None) -> bool:
    """Gradcheck has one kind of error for wrong numbers and for what it cannot run."""
    return error is not None and "mismatch for output" in first_lines(error, 1)
