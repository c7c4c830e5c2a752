"""Sees a kernel's operands as outer x length x width, where `width` rows lie side by side in memory."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from gradops.kit.gpu import Layout, is_small, split_rows
from gradops.ops.softmax.gpu.tiles import Strides

# A bias of more entries may not stay in the cache from one item of the batch to the next.
MOST_CACHED = 1 << 21
# Rows of this length move at full speed in any order.
SHORTEST_REORDERED = 256


class Rows(NamedTuple):
    sizes: tuple[int, ...]
    """Of the outer dimensions."""
    length: int
    width: int
    strides: dict[str, Strides | None]
    """The first operand's decide where vectors start."""
    causal: bool
    window: int | None
    first_place: int

    @property
    def row_count(self) -> int:
        return math.prod(self.sizes) * self.width

    @property
    def is_limited(self) -> bool:
        return any(self.strides.get(name) for name in ("queries", "lengths"))

    @property
    def first(self) -> Strides:
        first, *_ = self.strides.values()
        assert first
        return first

    @property
    def has_neighbours(self) -> bool:
        """Whether the first operand can be loaded in vectors."""
        return (self.first.along if self.width == 1 else self.first.inner) == 1

    @property
    def alignment(self) -> int:
        """The first operand's runs of neighbours all start and end on multiples of this."""
        ends = [self.length] if self.width == 1 else [self.width, self.first.along or 0]
        return math.gcd(*self.first.outer, *ends)

    def reach(self, columns: int, inner: int) -> int:
        """A bound on the indices that a kernel with such tiles forms, and on its offsets across rows."""
        across = max(each.inner or 1 for each in self.strides.values() if each)
        return max(self.row_count, self.length + columns, (self.width + inner) * across, self.window or 0)

    def strides_for(self, vector: int) -> dict[str, Strides | None]:
        def marked(strides: Strides) -> Strides:
            if (strides.along if self.width == 1 else strides.inner) != 1:
                return strides
            gaps = [own - first for own, first in zip(strides.outer, self.first.outer, strict=True)]
            gaps += [strides.along or 0] if self.width > 1 else []
            return strides._replace(dense=1, in_step=None if any(gap % vector for gap in gaps) else 1)

        return {name: each and marked(each) for name, each in self.strides.items()}


def rows_of(
    layouts: Mapping[str, Layout | None], dim: int, causal: bool = False, window: int | None = None
) -> Rows:
    """The layouts have the rank of the first, and broadcast to it. The first two choose the tiles' shape."""
    shape = next(each for each in layouts.values() if each)[0]
    length, queries = shape[dim], shape[-2] if causal or window else 0
    counting = ((*[1] * (len(shape) - 2), queries, 1), (*[0] * (len(shape) - 2), 1, 0)) if queries else None
    given = {name: each for name, each in {**layouts, "queries": counting}.items() if each}
    if dim == -1 and length >= SHORTEST_REORDERED and "bias" in given:
        given = _with_shared_rows_together(given, given["bias"])
    sizes, *strides = split_rows(next(iter(given.values()))[0], dim, *given.values())

    lie_across = any(0 < each[-2] < each[-1] for each in strides[:2])
    width = sizes[-1] if lie_across and not is_small(math.prod(sizes), length) else 1
    found = {name: _named(each, width) for name, each in zip(given, strides, strict=True)}
    first = next(iter(given))
    found[first] = found[first]._replace(along=strides[0][-1])  # which is stored to, even at length 1
    return Rows(
        sizes=sizes if width == 1 else sizes[:-1] or (1,),
        length=length,
        width=width,
        strides={name: found.get(name) for name in (*layouts, "queries")},
        causal=causal,
        window=window and min(window, length + queries),
        first_place=length - queries if queries else 0,
    )


def _named(strides: tuple[int, ...], width: int) -> Strides:
    *outer, along = strides
    inner = outer.pop() if width > 1 else 0
    return Strides(tuple(outer) or (0,), inner or None, along or None)


def _with_shared_rows_together(layouts: dict[str, Layout], bias: Layout) -> dict[str, Layout]:
    """Reorders the dimensions, so that the programs which read one row of a large bias run together."""
    *sizes, _ = own = [size if stride else 1 for size, stride in zip(*bias, strict=True)]
    if math.prod(own) <= MOST_CACHED:
        return layouts
    order = [*sorted(range(len(sizes)), key=lambda dim: sizes[dim] == 1), -1]
    return {
        name: (tuple(shape[dim] for dim in order), tuple(strides[dim] for dim in order))
        for name, (shape, strides) in layouts.items()
    }


def per_row(layout: Layout | None, dim: int) -> Layout | None:
    """Of a tensor that lacks `dim`, with size 1 there."""
    if layout is None:
        return None
    (shape, strides), place = layout, len(layout[0]) + 1 + dim
    return (*shape[:place], 1, *shape[place:]), (*strides[:place], 0, *strides[place:])
