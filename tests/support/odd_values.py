"""What a caller might pass in the place of a valid argument, and what each such thing means."""

import numbers
from decimal import Decimal
from fractions import Fraction

import numpy as np
import torch
from torch import Tensor

from support import INF, NAN

OBJECTS = [
    *(None, "", "1", b"1", object(), {0: 1}, {0}, 1j, Decimal(1), Fraction(1, 2), True, False),
    *([], [None], ["1"], [[1], [1, 2]], [1, 2, 1], (1.0, 0.5, 2.0), [True] * 3, range(1, 4), [10**400] * 3),
    *(np.float32(0.5), np.int64(1), np.uint8(2), np.True_, np.complex64(1j), np.str_("1")),
    *(
        np.array([1, 2, 1]),
        np.array([1, 2, 3])[::-1],
        np.full(3, 0.5),
        np.full(3, 1j),
        np.array(["l2", "kl"]),
    ),
    *(torch.tensor(1), torch.tensor(0.5), torch.tensor([1.0, 0.0])),
]
NUMBERS = [0, -0.0, 1, -1, 2, -7, 0.5, -0.5, NAN, INF, -INF]
EXTREME_FLOATS = [5e-324, 1e-40, 1e-30, 3e38, -3e38, 1e300, -1e300]
EXTREME_INTEGERS = [2**31, -(2**31) - 1, 2**32 + 1, 2**63 - 1, -(2**63)]
PAST_EVERY_TYPE = [2**64, 10**400, -(10**400)]

TYPES = {
    "bool": [torch.bool],
    "int": [getattr(torch, f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)],
    "float": [torch.float16, torch.bfloat16, torch.float32, torch.float64],
    "complex": [torch.complex64, torch.complex128],
    "float8": [torch.float8_e4m3fn, torch.float8_e5m2],
}
_FORM_OF_TYPE = {dtype: form for form, dtypes in TYPES.items() for dtype in dtypes}


def converted(tensor, dtype):
    """Integers get no negative values, whose conversion to an unsigned type is undefined."""
    return (tensor.double().abs().ceil() if dtype in TYPES["int"] else tensor).to(dtype)


def unreadable_forms(tensor):
    """Tensors whose memory is no plain array of numbers."""
    yield tensor.to_sparse()
    yield tensor.to("meta")
    yield torch.quantize_per_tensor(tensor.float(), 0.1, 0, torch.qint8)
    for dtype in torch.bits8, torch.uint4:
        yield tensor.to(torch.uint8).view(dtype)
    for layout in torch.strided, torch.jagged:
        yield torch.nested.nested_tensor([tensor.flatten(), tensor.flatten()[1:]], layout=layout)


def form_of(value):
    """Such as "int", "float sequence" or "bool tensor"."""
    if isinstance(value, Tensor):
        is_array = value.layout == torch.strided and not value.is_nested and not value.is_meta
        return f"{_FORM_OF_TYPE.get(value.dtype) if is_array else None} tensor"
    if isinstance(value, (list, tuple, range, np.ndarray)):
        return f"{form_of(value[0]) if len(value) else 'int'} sequence"
    forms = {"bool": (bool, np.bool_), "int": numbers.Integral, "float": (numbers.Real, Decimal)}
    forms["complex"] = numbers.Complex
    return next((form for form, kind in forms.items() if isinstance(value, kind)), repr(value))


def plainly(value):
    """The same thing on the CPU in the commonest and widest type, found without the help of gradops."""
    form = form_of(value)
    if form in ("bool", "int", "float", "complex"):
        return {"bool": bool, "int": int, "float": float, "complex": complex}[form](value)
    if form.endswith("sequence"):
        return [plainly(each) for each in value]
    if not isinstance(value, Tensor):
        return value
    dtype = {"bool": torch.bool, "int": torch.int64, "complex": torch.complex128}.get(form.split()[0])
    return value.detach().cpu().to(dtype or torch.float64).contiguous()


def with_first_entry(tensor, number):
    """A float32 or int64 copy, or float64 where only that holds the number."""
    dtype = torch.int64 if isinstance(number, int) else torch.float32
    changed = tensor.to(torch.float64 if abs(number) in (5e-324, 1e300) else dtype, copy=True)
    changed[(0,) * tensor.ndim] = number
    return changed


def describe(value):
    if isinstance(value, Tensor):
        if form_of(value) == "None tensor":
            return f"a {'nested ' * value.is_nested}{value.layout} tensor of {value.dtype} on {value.device}"
        return f"{tuple(value.shape)} of {value.dtype} on {value.device}, from {value.flatten()[:1].tolist()}"
    return repr(value)[:60]
