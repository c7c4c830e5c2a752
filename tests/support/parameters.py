"""What a parameter takes, worked out from its annotation, its value in the full sample and its traits."""

import functools
import math
import numbers
import types
import typing
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gradops._core.cases import Draw
from gradops._core.info import Info, Trait
from support import odd_values as odd
from support.records import parameters_of

ITEMS, LENGTH = 3, 4

_NUMBERS = {"bool", "int", "float"}
_REALS = {"bool tensor", "int tensor", "float tensor"}
_FORMS_OF_TYPE = {
    **dict.fromkeys([bool, float], _NUMBERS),
    complex: {*_NUMBERS, "complex"},
    int: {"int"},
    types.NoneType: {"None"},
    Sequence[float]: {"bool sequence", "int sequence", "float sequence"},
    Sequence[int]: {"int", "int sequence"},
    typing.Any: {"int", "int sequence", "int tensor"},
}
_FORMS_OF_TRAIT = {
    Trait.REAL | Trait.FLAGS: _REALS,
    Trait.FLAGS: _FORMS_OF_TYPE[Sequence[float]] | {"complex sequence"},
    Trait.COMPLEX | Trait.FLAGS: {"complex tensor"},
    Trait.FLOAT8 | Trait.FLAGS: {"float8 tensor"},
}


@functools.cache
def valid_arguments(info, device):
    return info.arguments(info.full, Draw(device, seed=1), items=ITEMS, length=LENGTH)


@dataclass(frozen=True)
class Parameter:
    info: Info
    name: str
    device: str

    @property
    def valid(self):
        return valid_arguments(self.info, self.device)[self.name]

    @property
    def input(self):
        return next(iter(valid_arguments(self.info, self.device).values()))

    @property
    def annotation(self):
        return parameters_of(self.info)[self.name].annotation

    @property
    def is_input(self):
        return self.valid is self.input

    @property
    def has_own_shape(self):
        return self.is_input or self.has(Trait.OWN_SHAPE)

    @property
    def is_mask(self):
        return odd.form_of(self.valid) == "bool tensor" and not self.has(Trait.FLAGS)

    @property
    def holds_integers(self):
        return odd.form_of(self.valid) == "int tensor" and not self.has(Trait.FLAGS)

    @property
    def kinds(self):
        is_union = typing.get_origin(self.annotation) in (types.UnionType, typing.Union)
        return typing.get_args(self.annotation) if is_union else [self.annotation]

    @property
    def is_real(self):
        return float in self.kinds or complex in self.kinds

    @property
    def may_stay_on_the_host(self):
        return self.holds_integers or self.has(Trait.ON_HOST)

    def has(self, trait):
        return self.info.has(self.name, trait)

    def forms(self):
        """As `odd_values.form_of` names them. All others must be refused."""
        found = [_FORMS_OF_TYPE.get(kind, set()) for kind in self.kinds]
        found += [forms for trait, forms in _FORMS_OF_TRAIT.items() if self.has(trait)]
        if Tensor in self.kinds and self.is_mask:
            found.append({"bool tensor", "int tensor", "bool sequence", "int sequence"})
        elif self.has(Trait.ADDITIVE):
            found.append({"float tensor"})
        elif Tensor in self.kinds:
            found.append({"int tensor"} if self.holds_integers else _REALS)
        return set().union(*found) - ({"bool tensor"} if self.has(Trait.NO_BOOL) else set())

    def may_have_shape(self, shape):
        """The documented rules, for a tensor whose shape follows from the input's."""
        full = self.valid.shape
        if self.has(Trait.EXACT_SHAPE):
            return shape == full
        if self.has(Trait.WHOLE_ROWS) and shape[-1:] != full[-1:]:
            return False
        if self.has(Trait.PER_ROW) and shape[len(full) :] == (1,):
            shape = shape[:-1]
        if not shape or ((self.is_mask or self.has(Trait.ADDITIVE)) and shape == full[-1:]):
            return True
        return len(shape) == len(full) and all(
            size in (1, each) for size, each in zip(shape, full, strict=True)
        )

    def must_accept(self, value):
        """Whether the value is of a documented form and shape, and no further out than the valid one."""
        form = odd.form_of(value)
        if form not in self.forms() or (self.has(Trait.NO_LABELS) and form != "float tensor"):
            return False
        if value is None:
            return not self.has(Trait.NEEDED)
        if form.endswith("tensor"):
            is_placed = value.device == self.input.device or self.may_stay_on_the_host
            return is_placed and self._surely_has_shape(value.shape) and self._holds(odd.plainly(value))
        if form.endswith("sequence"):
            entries = np.array(odd.plainly(value), object)
            return entries.shape == getattr(self.valid, "shape", None) and self._holds(entries)
        if self.annotation is bool:
            return value in ((0,) if self.has(Trait.EXCLUDED) else (0, 1))
        if not isinstance(value, numbers.Real):
            return False
        return self._holds(np.array(value)) and not self.holds_integers

    def _surely_has_shape(self, shape):
        if not isinstance(self.valid, Tensor):
            return not shape
        broadcasts = self.valid.ndim == self.input.ndim and not self.has_own_shape
        return self.may_have_shape(shape) if broadcasts else shape == self.valid.shape

    def _holds(self, entries):
        entries = entries.flatten().tolist()
        if not isinstance(self.valid, Tensor):
            return entries == [self.valid]
        least, most = self.valid.min().item(), self.valid.max().item()
        if not self.valid.is_floating_point():
            return all(each in range(least, most + 1) for each in entries)
        # Other types round: half precision by under 1%, and integers to the next magnitude.
        least, most = least - abs(least) / 100, math.ceil(max(most, -least))
        return all(isinstance(each, numbers.Real) and least <= each.real <= most for each in entries)


def parameters(info, device):
    found = [Parameter(info, name, device) for name in valid_arguments(info, device)]
    return [each for each in found if each.annotation is not object]


def respellings(parameter):
    """Other ways to write the valid value, or its first entry, that the parameter must accept."""
    valid = parameter.valid
    if isinstance(valid, Tensor):
        array, number = valid.cpu().numpy(), valid.flatten()[0].item()
        reversed_, swapped = np.flip(np.flip(array).copy()), array.astype(array.dtype.newbyteorder())
        sequences = [array.tolist(), tuple(array.tolist()), array, reversed_, swapped] if valid.ndim else []
        spellings = [*sequences, valid.flatten()[0]]
    elif isinstance(valid, numbers.Real):
        spellings, number = [torch.tensor(valid, device=parameter.device)], valid
    else:
        return []
    kinds = float, int, np.float64, np.float32, np.int64, np.int8, np.bool_
    spellings += [None, *[kind(number) for kind in kinds]]
    return [each for each in spellings if parameter.must_accept(each)]
