"""Argument checks shared by the public functions. Each error names the argument and what is wanted."""

import math
import numbers
import sys
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from gradops._core.hints import wrong_rank
from gradops._core.late_numbers import Real, filled_with, number_check, number_in
from gradops._core.layout import without_dim

FLOATS = (torch.float32, torch.float64, torch.bfloat16, torch.float16)
# Named one by one, since quantized, packed and raw types are neither floating nor complex either.
INTEGERS = frozenset(getattr(torch, f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64))
_SCALARS = INTEGERS | {torch.bool, *FLOATS}
# What holds a number without being one of Python's.
ARRAYS = (Tensor, np.ndarray, np.bool_)
# NumPy's limit, and that of torch's reductions.
MOST_DIMENSIONS = 64


def at_least_float32(dtype: torch.dtype) -> torch.dtype:
    """The type to compute in: float64 for float64, and float32 for any other type."""
    return torch.float64 if dtype == torch.float64 else torch.float32


def widest_float(device: torch.device) -> torch.dtype:
    """float64 if the device has that type, and otherwise float32."""
    return torch.float32 if device.type == "mps" else torch.float64


def as_tensor(name: str, value: Any) -> Tensor:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a tensor, got {type(value).__name__}")
    if value.layout != torch.strided:
        raise TypeError(f"{name} must be a dense tensor, got layout {value.layout}")
    if value.is_nested or value.is_quantized:
        kind = "nested" if value.is_nested else "quantized"
        raise TypeError(f"{name} must be a plain tensor, got a {kind} one")
    return value


def as_real_tensor(name: str, value: Any) -> Tensor:
    """A floating, integer or bool tensor as it is."""
    tensor = as_tensor(name, value)
    if tensor.dtype not in _SCALARS:
        raise TypeError(f"{name} must be float16, bfloat16, float32, float64 or integer, got {tensor.dtype}")
    return tensor


def as_float(name: str, value: Any) -> Tensor:
    """Return a float tensor as it is, and an integer or bool one in the default float type.

    Args:
        name: What an error calls the argument.
        value: The argument. Anything but a dense tensor of real numbers raises `TypeError`.
    """
    tensor = as_real_tensor(name, value)
    return tensor if tensor.dtype in FLOATS else tensor.to(torch.get_default_dtype())


def as_scalar(name: str, value: Tensor | np.ndarray | np.generic, wanted: str) -> Any:
    """The Python number in a 0-d tensor or array, or while tracing a late one of the same type."""
    if value.ndim:
        raise TypeError(f"{name} must be {wanted}, got {type(value).__name__} of shape {tuple(value.shape)}")
    if not isinstance(value, Tensor) and not is_dynamo_compiling():
        return value.item()
    tensor = as_tensor(name, value) if isinstance(value, Tensor) else torch.as_tensor(value, device="cpu")
    if tensor.is_meta or not (tensor.dtype in _SCALARS or tensor.is_complex()):
        raise TypeError(f"{name} must be {wanted}, got a tensor of {tensor.dtype} on {tensor.device}")
    return number_in(name, tensor)


def as_real(name: str, value: Any, wanted: str = "a number") -> Real:
    """Return a real number as a Python float.

    While tracing, a number that can change comes back as a 0-d CPU tensor. Do arithmetic on that, or hand it
    to an operator, `bounded` or `number_on`, but do not branch on it.

    Args:
        name: What an error calls the argument.
        value: A Python number, a NumPy scalar, or a 0-d tensor that wants no gradient.
        wanted: What the `TypeError` for any other value says that it must be.
    """
    if type(value) is float:
        return value
    if type(value) is not int and isinstance(value, ARRAYS):  # the compiler sees a NumPy scalar as an array
        value = as_scalar(name, value, wanted)
        if isinstance(value, Tensor) and not value.is_complex():
            return value.double()
    if not isinstance(value, (int, numbers.Real, torch.SymInt, torch.SymFloat)):
        raise TypeError(f"{name} must be {wanted}, got {type(value).__name__}")
    if isinstance(value, (torch.SymInt, torch.SymFloat)):
        return cast(float, torch.sym_float(value))
    try:
        return float(value)
    except OverflowError:
        raise ValueError(f"{name} must fit in float64, got a larger {type(value).__name__}") from None


def as_number(name: str, value: Any, wanted: str = "a number") -> Real:
    """A real number that is finite."""
    if type(value) is float and not is_dynamo_compiling() and -math.inf < value < math.inf:
        return value
    return bounded(name, as_real(name, value, wanted), -sys.float_info.max, sys.float_info.max, "be finite")


def bounded(name: str, number: Real, least: float, most: float, wanted: str) -> Real:
    """Return the number if it is in a range, and otherwise raise `ValueError`.

    A compiled graph checks a changing number on each run. Use what this returns, or the compiler drops the
    check.

    Args:
        name: What the error calls the argument.
        number: A result of `as_real`.
        least: The least value that is allowed.
        most: The greatest value that is allowed.
        wanted: Completes the error's "`name` must ...", as in `"be at least 0"`.
    """
    if type(number) is float and not is_dynamo_compiling() and least <= number <= most:
        return number
    return _check_bounds(number, least, most, f"{name} must {wanted}")


@number_check("Tensor number, float least, float most, str rule")
def _check_bounds(number: float, least: float, most: float, rule: str) -> None:
    if not least <= number <= most:
        raise ValueError(f"{rule}, got {number}")


def number_on(device: torch.device, number: Real) -> Tensor:
    """Return the number as a 0-d tensor of the device's widest float type, without waiting for the device."""
    return filled_with(number, (), widest_float(device), device)


def as_int(name: str, value: Any) -> int:
    """Return an integer as a Python int.

    Args:
        name: What an error calls the argument.
        value: A Python or NumPy integer. A bool, a float or a tensor raises `TypeError`.
    """
    if type(value) is int or isinstance(value, torch.SymInt):
        return value  # type: ignore[return-value]
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an int, got {type(value).__name__}")
    return int(value)


def as_flag(name: str, value: Any) -> bool:
    """Return a flag as a Python bool.

    Args:
        name: What an error calls the argument.
        value: True, False, 0 or 1. Anything else raises `TypeError`, and so does a tensor.
    """
    if value is True or value is False:
        return value
    if isinstance(value, Tensor) or getattr(value, "ndim", 0) > 0 or value not in (0, 1):
        raise TypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def as_choice(name: str, value: Any, choices: Sequence[str]) -> Any:
    if not isinstance(value, str) or value not in choices:
        *others, last = map(repr, choices)
        raise ValueError(f"{name} must be {', '.join(others)} or {last}, got {value!r}")
    return value


def exceeds(size: int, limit: int) -> bool:
    """False while tracing, where the comparison would narrow the range of a dynamic size."""
    return not torch.compiler.is_compiling() and size > limit


def from_end(dim: Any, x: Tensor, most_dimensions: int = MOST_DIMENSIONS) -> int:
    """Check `dim`, and return it as a negative number.

    That number stays right when `torch.vmap` adds a leading dimension, as `batched=True` needs. The kit's
    other functions take their `dim` in this form.

    Args:
        dim: A dimension of x, counted from either end. One that x lacks raises `IndexError`.
        x: The input.
        most_dimensions: An input with more dimensions than this raises `ValueError`.
    """
    rank = x.ndim
    if type(dim) is int and -most_dimensions <= -rank <= dim < 0:
        return dim
    dim = as_int("dim", dim)
    if rank == 0:
        raise IndexError(f"dim={dim} needs a tensor with at least one dimension, got a 0-d one")
    if rank > most_dimensions:
        raise ValueError(f"dim={dim} needs a tensor with at most {most_dimensions} dimensions, got {rank}")
    if not -rank <= dim < rank:
        raise IndexError(f"dim must be in [{-rank}, {rank - 1}] for shape {tuple(x.shape)}, got {dim}")
    return dim - rank if dim >= 0 else dim


def on_device_of(x: Tensor, name: str, tensor: Tensor) -> Tensor:
    """Refuses a tensor on another device than x, but moves a 0-d CPU one, as torch does."""
    if tensor.device == x.device:
        return tensor
    if tensor.ndim == 0 and tensor.is_cpu:
        return tensor.to(x.device)
    raise ValueError(f"{name} must be on the input's device {x.device}, got {tensor.device}")


def from_host(x: Tensor, name: str, tensor: Tensor) -> Tensor:
    """For the small tensors that may stay on the CPU: the tensor on x's device."""
    if tensor.device == x.device:
        return tensor
    if not tensor.is_cpu:
        raise ValueError(
            f"{name} must be on the CPU or on the input's device {x.device}, got {tensor.device}"
        )
    return tensor.to(x.device)


def from_any_device(x: Tensor, name: str, tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """The tensor on x's device, from any other that holds values."""
    return (on_device_of(x, name, tensor) if tensor.is_meta else tensor).to(x.device, dtype)


def fits(given: Sequence[int], wanted: Sequence[int]) -> bool:
    """Whether the ranks are equal, and each size is equal or 1."""
    return len(given) == len(wanted) and all(
        size == 1 or size == full for size, full in zip(given, wanted, strict=True)
    )


def broadcasting(
    x: Tensor, name: str, tensor: Tensor, *, constant_along: int | None = None, dim: int | None = None
) -> Tensor:
    """The tensor with x's rank and sizes equal or 1.

    Lower ranks are easy to misread, so they are refused. The error lists the readings along `dim` first.
    """
    tensor = on_device_of(x, name, tensor)
    if constant_along is None and tensor.shape == x.shape:
        return tensor
    if tensor.ndim == 0:
        return tensor.reshape([1] * x.ndim)
    given, wanted = tuple(tensor.shape), tuple(x.shape)
    if len(given) != len(wanted):
        raise ValueError(wrong_rank(name, given, wanted, dim, constant_along))
    if not fits(given, wanted):
        raise ValueError(f"{name} must have sizes equal to the input's {wanted} or 1, got shape {given}")
    if constant_along is not None and given[constant_along] != 1:
        raise ValueError(f"{name} must have size 1 along dim {constant_along}, got shape {given}")
    return tensor


def unexpanded(tensor: Tensor) -> Tensor:
    """A view with size 1 along every dimension that has stride 0."""
    if torch.compiler.is_exporting():  # the program will meet other strides, and does not check them
        return tensor
    for dim in range(tensor.ndim):
        if tensor.stride(dim) == 0 and tensor.shape[dim] > 1:
            tensor = tensor.narrow(dim, 0, 1)
    return tensor


def is_sequence(value: Any) -> bool:
    """A 0-d array is not, since that is how the compiler sees a NumPy scalar."""
    return value.ndim > 0 if isinstance(value, np.ndarray) else isinstance(value, (list, tuple, range))


def _from_python(name: str, value: Any, wanted: str, dtype: torch.dtype | None = None) -> Tensor:
    if isinstance(value, np.ndarray) and not is_dynamo_compiling():
        value = value.astype(value.dtype.type)  # torch refuses negative strides, and the other byte order
    try:
        tensor = torch.as_tensor(value, dtype=dtype, device="cpu")
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(f"{name} must be {wanted}: {error}") from None
    return tensor if tensor.numel() else tensor.long()


def as_data(name: str, value: Any) -> Tensor:
    """A tensor as it is, or one on the CPU from a NumPy array or nested sequence, with nothing rounded."""
    if not is_sequence(value):
        return as_tensor(name, value)
    tensor = _from_python(name, value, wanted := "a tensor, or an array or sequence of real numbers")
    is_rounded = tensor.is_floating_point() and not isinstance(value, np.ndarray)  # to the default type
    return _from_python(name, value, wanted, torch.float64) if is_rounded else tensor


def as_marks(x: Tensor, name: str, value: Any) -> Tensor:
    """A mask or flags: a tensor as it is, or one on x's device from a NumPy array or nested sequence."""
    return as_data(name, value).to(x.device) if is_sequence(value) else as_tensor(name, value)


def as_integers(name: str, value: Any, *, wrap: bool = False) -> Tensor:
    """An int32 or int64 tensor from any integer one, or from a Python int or nested sequence.

    A uint64 past int64 becomes the largest int64. With `wrap` it turns negative instead, and stays distinct.
    """
    if not isinstance(value, Tensor):
        value = _from_python(name, value, "an integer tensor, an int or a sequence of ints")
    dtype = as_tensor(name, value).dtype
    if dtype == torch.int64 or dtype == torch.int32:
        return value
    if dtype not in INTEGERS:
        raise TypeError(f"{name} must hold integers, got {dtype}")
    signed = value.long()
    return signed.masked_fill(signed < 0, 2**63 - 1) if dtype == torch.uint64 and not wrap else signed


def as_index(x: Tensor, name: str, value: Any) -> Tensor:
    """Return integers as an int32 or int64 tensor on x's device.

    Args:
        x: The input.
        name: What an error calls the argument.
        value: An integer tensor on the CPU or on x's device, a NumPy array, a list or an int.
    """
    return from_host(x, name, as_integers(name, value))


def as_labels(embeddings: Tensor, value: Any, name: str = "labels") -> Tensor:
    """One for each embedding, on their device."""
    if isinstance(value, Tensor) and (value.is_floating_point() or value.dtype == torch.bool):
        labels = as_float(name, value).detach()
    else:
        labels = as_integers(name, value, wrap=True)
    if labels.shape != embeddings.shape[:1]:
        raise ValueError(
            f"{name} must have shape ({len(embeddings)},), one for each row, got {tuple(labels.shape)}"
        )
    return from_host(embeddings, name, labels)


def as_lengths(x: Tensor, lengths: Any, dim: int) -> Tensor:
    """Return lengths as integers of x's rank and on its device, with size 1 along `dim`.

    Their values are neither checked nor clamped.

    Args:
        x: The input.
        lengths: Integers of x's shape without `dim`, where any size may be 1. They may also be 1-D, with one
            length for each item of x's first dimension.
        dim: The dimension whose lengths they are, from `from_end`.
    """
    lengths, batch = as_integers("lengths", lengths), without_dim(x.shape, dim)
    if fits(lengths.shape, batch):
        return from_any_device(x, "lengths", lengths).unsqueeze(dim)
    if lengths.ndim == 1 and dim != -x.ndim and lengths.shape[0] == x.shape[0]:
        return from_any_device(x, "lengths", lengths).reshape([x.shape[0]] + [1] * len(batch))
    per_item = (
        f", or shape ({x.shape[0]},) for the first dimension" if dim != -x.ndim and len(batch) > 1 else ""
    )
    raise ValueError(
        f"lengths must have x's shape without dim, {batch}, with any size 1{per_item}; "
        f"got shape {tuple(lengths.shape)}"
    )


def float_parameter(
    x: Tensor, name: str, value: Any, *, constant_along: int | None = None, dim: int | None = None
) -> tuple[Tensor, Tensor]:
    """x, promoted as torch would beside the parameter, and the parameter, ready to broadcast."""
    tensor = broadcasting(x, name, as_float(name, value), constant_along=constant_along, dim=dim)
    if value.ndim and value.is_floating_point() and value.dtype != x.dtype:
        x = x.to(torch.promote_types(x.dtype, value.dtype))
    return x, tensor


def number_or_tensor(
    x: Tensor, name: str, value: Any, *, constant_along: int | None = None, dim: int | None = None
) -> tuple[Tensor, Real, Tensor | None]:
    """Check a parameter that may be either a number or a tensor.

    Args:
        x: The input, as a float tensor.
        name: What an error calls the argument.
        value: A finite number, or a tensor that is 0-d or has x's rank with each size equal or 1.
        constant_along: A dimension along which a tensor must have size 1.
        dim: For a tensor of the wrong rank, the error suggests the fixes along this dimension first.

    Returns:
        x: The input, in the type that torch's promotion gives it beside the value.
        number: The value as from `as_real`, or 1 if it is a tensor.
        tensor: The value with x's rank, or None if it is a number.
    """
    if type(value) is float and not is_dynamo_compiling() and -math.inf < value < math.inf:
        return x, value, None
    if not isinstance(value, Tensor):
        return x, as_number(name, value, "a number or a tensor"), None
    x, tensor = float_parameter(x, name, value, constant_along=constant_along, dim=dim)
    return x, 1.0, tensor
