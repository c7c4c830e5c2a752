"""Keeps down how many variants of a kernel Triton compiles when shapes change.

Triton compiles one for each set of constants, and for each pattern of which integers are multiples of 16.
Those hints let it load in vectors. Every choice here follows from the shape alone, so that the bits of a
result never depend on earlier calls.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from gradops._core.layout import next_power_of_two

HINTED_MULTIPLE = 16
# So few cells leave most of a GPU idle, and take a few microseconds in any kernel.
FEW_CELLS = 1 << 16
SHARED_LENGTHS = (2, 16, 128, 1024)

_Integers = TypeVar("_Integers", bound=int | tuple[Any, ...])


class _Unhinted(int):
    """`Launch` compiles for its stand-in, since `do_not_specialize` does not reach into tuples."""


def unhinted(integers: _Integers) -> _Integers:
    """Mark integers so that `Launch` never compiles a kernel for their being multiples of 16.

    Args:
        integers: An integer, or nested tuples of them. The result is equal to it.
    """
    return _mapped(lambda each: _Unhinted(each) if each and each % HINTED_MULTIPLE == 0 else each, integers)


def hinted_if(is_useful: bool, integers: _Integers) -> _Integers:
    return integers if is_useful else unhinted(integers)


def stand_in(argument: Any) -> Any:
    """What to compile for in the argument's place."""
    return _mapped(lambda each: each + 1 if type(each) is _Unhinted else each, argument)


def _mapped(function: Callable[[Any], Any], nested: Any) -> Any:
    if not isinstance(nested, tuple):
        return function(nested)
    parts = [_mapped(function, each) for each in nested]
    return type(nested)(*parts) if hasattr(nested, "_fields") else tuple(parts)


def are_few(cells: int) -> bool:
    return cells <= FEW_CELLS


def is_small(row_count: int, length: int) -> bool:
    """Whether `row_count` rows of this `length` are so little work that any kernel will do for them.

    That holds even when they are padded to one of a few shared lengths, so one kernel can serve many shapes.
    """
    return length <= SHARED_LENGTHS[-1] and are_few(row_count * _shared_length(length))


def tile_length(row_count: int, length: int) -> int:
    """A power of two that holds a row: the least, unless the problem is small."""
    return _shared_length(length) if is_small(row_count, length) else next_power_of_two(length)


def _shared_length(length: int) -> int:
    return next(each for each in SHARED_LENGTHS if each >= length)
