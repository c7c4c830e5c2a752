"""A traced step, and the text in which compiled and saved programs hold it."""

import functools
import json
from dataclasses import dataclass

import torch

from gradops.recurrence.values import Value, in_order


@dataclass(frozen=True, eq=False)
class Step:
    name: str
    state_count: int
    inputs: list[Value]
    """The states, and then the other arguments."""
    results: list[Value]
    """The next states, and then the outputs."""
    result_grads: list[Value]
    """The backward pass's further inputs."""
    input_grads: list[Value]
    """Its results."""
    no_derivative: str = ""
    """Why the backward pass could not be traced, if so."""

    def text(self) -> str:
        lists = {field: getattr(self, field) for field in _LISTS}
        values = in_order(value for each in lists.values() for value in each)
        places = {value: place for place, value in enumerate(values)}
        lines = [
            [each.operation, type_name(each.dtype), [*map(places.get, each.operands)], each.number, each.name]
            for each in values
        ]
        numbered = {field: [*map(places.get, each)] for field, each in lists.items()}
        return json.dumps(vars(self) | numbered | {"values": lines}, separators=(",", ":"))


_LISTS = ("inputs", "results", "result_grads", "input_grads")


@functools.cache
def read(text: str) -> Step:
    fields = json.loads(text)
    values: list[Value] = []
    for operation, dtype, places, number, name in fields.pop("values"):
        operands = tuple(values[place] for place in places)
        values.append(Value(operation, getattr(torch, dtype), operands, number, name))
    return Step(**fields | {field: [values[place] for place in fields[field]] for field in _LISTS})


def type_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
