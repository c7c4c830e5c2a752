"""Checks a call of a recurrence, and turns its arguments into tensors of one rank."""

import functools
import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gradops._core.arguments import (
    ARRAYS,
    INTEGERS,
    as_float,
    as_scalar,
    as_tensor,
    at_least_float32,
    fits,
    from_end,
    is_sequence,
    number_on,
    on_device_of,
)
from gradops._core.hints import unsqueezes, wrong_rank
from gradops._core.late_numbers import filled_with
from gradops._core.layout import without_dim

Structure = tuple[Any, int] | None
"""The type and length of a tuple, or None for one thing alone."""


class Call(NamedTuple):
    tensors: list[Tensor]
    """The states, with size 1 along `dim`, and then the arguments that are not None."""
    dim: int
    structure: Structure
    kinds: tuple[Any, ...]
    """For each state and argument: None, `int` for a Python one, or else its type and whether it is 0-d."""
    compute_type: torch.dtype
    output_type: torch.dtype


def flattened(thing: Any) -> tuple[list[Any], Structure]:
    if thing is None:
        return [], (None, 0)
    return ([*thing], (type(thing), len(thing))) if isinstance(thing, (tuple, list)) else ([thing], None)


def rebuilt(structure: Structure, parts: Sequence[Any]) -> Any:
    if structure is None:
        return parts[0]
    kind = structure[0]
    return None if kind is None else kind(parts) if kind is tuple or kind is list else kind(*parts)


def checked(function: str, names: Sequence[str], values: Sequence[Any], dim: Any) -> Call:
    initial, structure = flattened(values[0])
    states = {
        f"the initial {names[0]}" + (f"[{n}]" if structure else ""): each for n, each in enumerate(initial)
    }
    if not states:
        raise TypeError(
            f"the initial {names[0]} must be a tensor, a number or a tuple of them, got {values[0]}"
        )
    arguments = {name: each for name, each in zip(names[1:], values[1:], strict=True) if each is not None}
    state_tensors, tensors = _tensors_in(states), _tensors_in(arguments)
    main = None
    for each in tensors.values():
        main = each if each.ndim > (0 if main is None else main.ndim) else main
    if main is None:
        raise ValueError(
            f"{function} needs an argument with a time dimension, but got only numbers and 0-d tensors. "
            "If nothing varies in time, expand one of them to the number of steps"
        )
    dim = from_end(dim, main)
    if not torch.jit.is_tracing():  # there it would only warn; the primitive checks the shapes again
        _check_shapes(main, tensors, state_tensors, names[0], dim)

    operands, kinds = [], {}
    for name, value in (*states.items(), *arguments.items()):
        tensor = (
            on_device_of(main, name, value)
            if isinstance(value, Tensor)
            else _from_number(name, value, main.device)
        )
        is_int = not isinstance(value, Tensor) and tensor.dtype == torch.int64
        kinds[name] = int if is_int else (tensor.dtype, tensor.ndim == 0)
        if tensor.ndim == 0:
            tensor = tensor.reshape([1] * main.ndim)
        elif name in states:
            tensor = tensor.unsqueeze(dim)
        operands.append(tensor)
    output_type, compute_type = _float_types([*tensors.values()], [*state_tensors.values()])
    ordered = tuple(kinds.get(name) for name in (*states, *names[1:]))
    return Call(operands, dim, structure, ordered, compute_type, output_type)


def _check_shapes(
    main: Tensor, tensors: dict[str, Tensor], states: dict[str, Tensor], state_name: str, dim: int
) -> None:
    shape = [*main.shape]
    for name, each in tensors.items():
        if each.ndim and each.ndim != main.ndim:
            raise ValueError(wrong_rank(name, each.shape, shape, dim))
        if each.ndim and not widens(shape, each.shape):
            raise ValueError(
                f"{name} must have sizes equal to the others' {tuple(shape)} or 1, "
                f"got shape {tuple(each.shape)}"
            )
    lanes = [*without_dim(shape, dim)]
    for name, each in states.items():
        if each.ndim and (each.ndim != len(lanes) or not widens(lanes, each.shape)):
            raise ValueError(
                f"{name} must be 0-d or have the inputs' shape without dim={dim}, {tuple(lanes)}, with any "
                f"size 1; got shape {tuple(each.shape)}{_readings(state_name, each.shape, shape, dim)}"
            )


def _readings(name: str, state: Sequence[int], shape: Sequence[int], dim: int) -> str:
    """Each way to make a state fit, with its fix."""
    if len(state) == len(shape):
        squeeze = f". If it is one step of a series, pass `{name}.squeeze({dim})`" * (state[dim] == 1)
        return (
            f"{squeeze}. If it holds several starts for the same inputs, add a dimension of size 1 to those"
        )
    others = [each for each in range(len(shape)) if fits(state, without_dim(shape, each))]
    fixes = "".join(f". If time is dimension {each}, pass `dim={each}`" for each in others)
    return fixes + unsqueezes(name, state, without_dim(shape, dim))


def _tensors_in(values: dict[str, Any]) -> dict[str, Tensor]:
    tensors = {name: as_tensor(name, each) for name, each in values.items() if isinstance(each, Tensor)}
    for name, each in values.items():
        if name in tensors and each.dtype not in INTEGERS and each.dtype != torch.bool:
            as_float(name, each)
        elif is_sequence(each):
            kind = "a NumPy array" if isinstance(each, np.ndarray) else f"a {type(each).__name__}"
            raise TypeError(
                f"{name} must be a tensor or a number, got {kind}; pass it through torch.as_tensor"
            )
    return tensors


def widens(shape: list[int], other: Sequence[int]) -> bool:
    """Broadcasts the shape against the other in place, if they can be."""
    for dim, size in enumerate(other):
        if shape[dim] == 1:
            shape[dim] = size
        elif size != 1 and size != shape[dim]:
            return False
    return True


def _from_number(name: str, value: Any, device: torch.device) -> Tensor:
    if type(value) is float:
        return number_on(device, value)
    if isinstance(value, (*ARRAYS, np.generic)):
        value = as_scalar(name, value, "a tensor or a number")
    is_late = isinstance(value, Tensor)
    if value.dtype == torch.bool if is_late else isinstance(value, bool):
        return filled_with(value, (), torch.bool, device)
    if value.dtype in INTEGERS if is_late else isinstance(value, (int, torch.SymInt)):
        return filled_with(value, (), torch.int64, device)
    if value.is_floating_point() if is_late else isinstance(value, (numbers.Real, torch.SymFloat)):
        return number_on(device, value)
    raise TypeError(
        f"{name} must be a tensor or a number, got {type(value).__name__}. "
        "Bind any other setting to the step with functools.partial"
    )


def _float_types(arguments: list[Tensor], states: list[Tensor]) -> tuple[torch.dtype, torch.dtype]:
    """Of the outputs and of the arithmetic. A state widens only the latter, and a 0-d tensor neither."""
    for tier in [each for each in arguments if each.ndim], [*arguments, *states]:
        if types := [each.dtype for each in tier if each.is_floating_point()]:
            break
    output_type = functools.reduce(torch.promote_types, types) if types else torch.get_default_dtype()
    is_wide = any(each.dtype == torch.float64 and each.ndim > 0 for each in states)
    return output_type, torch.float64 if is_wide else at_least_float32(output_type)
