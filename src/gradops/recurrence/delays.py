"""Keeps the zero gradient of an unused last state from turning into NaN, where the last steps overflow.

Autograd never visits the part of a step that only such a state leads to. A kernel does, and masks it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch

from gradops.recurrence.values import Value, apply, in_order, where

WALKED = Value("input", torch.int64, name="walked")
"""How many steps a walk has taken before this one."""


def masked_until_reached(results: Sequence[Value], delays: Mapping[Value, int]) -> list[Value]:
    """`delays` says after how many steps each arriving gradient exists. Until then it is zero."""
    delay_of = dict(delays)
    changed: dict[Value, Value] = {}

    def masked(value: Value, needed_from: int) -> Value:
        own, delay = changed.get(value, value), delay_of.get(value, 0)
        return where(apply("lt", WALKED, delay), 0, own) if delay > needed_from and value.operands else own

    for value in in_order(results):
        if own_delays := [delay_of[each] for each in value.operands if each in delay_of]:
            delay_of[value] = min(own_delays)
            changed[value] = replace(
                value, operands=tuple(masked(each, delay_of[value]) for each in value.operands)
            )
    return [masked(each, 0) for each in results]
