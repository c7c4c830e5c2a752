"""What `torch.onnx.export` sees: an operator's form in plain PyTorch, or an error that says it has none."""

import math
import sys
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.compiler import is_compiling

from gradops._core.private.torch import asked_while_tracing, is_jit_tracing

EXPORTABLE = (
    "masked_softmax",
    "masked_log_softmax",
    "gather",
    "select",
    "linear_scan",
    "discounted_cumsum",
    "gae",
    "vtrace",
    "soft_histogram",
)


@asked_while_tracing  # Dynamo would answer no, and the exporter falls back on Dynamo
def is_exporting_to_onnx() -> bool:
    return (
        (is_compiling() or is_jit_tracing())
        and "torch.onnx" in sys.modules
        and torch.onnx.is_in_onnx_export()
    )


def exact_constant(number: Any, dtype: torch.dtype, device: torch.device) -> Tensor:
    """A 0-d tensor. The exporter rounds every float to float32, so this one is built from integers."""
    if type(number) is not float or not 0 < abs(number) < math.inf:
        return torch.full((), number, dtype=dtype, device=device)
    fraction, exponent = math.frexp(number)
    parts = int(fraction * 2**53), 2, exponent - 1
    digits, two, power = (torch.full([1], each, device=device).double() for each in parts)
    return (digits / 2**52 * two**power).reshape(()).to(dtype)


def require_form(name: str, is_built_in: bool) -> None:
    """For a public function. A user's own has a form if all that it calls has."""
    if is_built_in and name not in EXPORTABLE:
        refuse(name)
    refuse_legacy_exporter(name)


def refuse(name: str) -> NoReturn:
    *others, last = EXPORTABLE
    raise NotImplementedError(
        f"{name} has no ONNX form. Of gradops, only {', '.join(others)} and {last} have one"
    )


def refuse_legacy_exporter(name: str) -> None:
    """It traces, which would freeze the choices that a function makes by the example's sizes."""
    if not is_compiling():
        raise NotImplementedError(
            f"{name} needs torch.onnx.export(..., dynamo=True), not the legacy exporter"
        )
