"""The records of the built-in functions, in the forms that the generic tests take."""

import inspect
import re
from typing import Any, NamedTuple

import pytest
import torch
from torch import Tensor

from gradops._core.cases import Draw
from gradops._core.info import varied
from gradops.testing.samples import built_in_infos, built_in_sample

INFOS = {info.name: info for info in built_in_infos()}


def for_each(infos):
    return pytest.mark.parametrize("info", infos, ids=lambda info: info.name)


for_every_function = for_each(INFOS.values())


def parameters_of(info):
    return inspect.signature(info.function).parameters


def usual(info, items=4, length=11, **sizes):
    """Its usual sample at these sizes."""
    return built_in_sample(info, varied(info.usual, items=items, length=length, **sizes))


def is_declared_refusal(info, text):
    """Whether the text holds the type and the message of an error that the record lists."""
    return any(re.search(f"{each.error.__name__}: .*{each.message}", text) for each in info.refusals)


class Call(NamedTuple):
    """`pattern` names each input's dimensions and the result's, as in einsum. A dot is not a batch."""

    function: Any
    pattern: str
    inputs: list

    @property
    def letters(self):
        return sorted({each for each in self.pattern if each.isalpha()})

    def dims(self, letter):
        """Where each input has that letter, and last the result; None if it has not."""
        words = self.pattern.replace("->", ",").split(",")
        return [word.index(letter) if letter in word else None for word in words]


def sharded_calls(infos, device):
    """Each function's first has its name, and the others add their patterns."""
    return {
        f"{info.name}-{pattern}" if place else info.name: _sharded_call(info, pattern, device)
        for info in infos
        for place, pattern in enumerate(info.shardings)
    }


def _sharded_call(info, pattern, device):
    arguments = info.arguments(info.shardings[pattern], Draw(device, torch.float64))
    tensors = {name: each for name, each in arguments.items() if isinstance(each, Tensor)}
    ranks = [len(word) for word in pattern.partition("->")[0].split(",")]
    assert [each.ndim for each in tensors.values()] == ranks, f"{pattern} does not fit {info.name}'s sample"

    def function(*inputs, **options):
        return info.function(**arguments | dict(zip(tensors, inputs, strict=True)) | options)

    return Call(function, pattern, [*tensors.values()])
