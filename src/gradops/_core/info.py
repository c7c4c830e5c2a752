"""The record of a built-in function, from which `gradops check` and every generic test take their calls."""

import enum
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

from gradops._core.cases import Arguments, Draw, Function, Recipe

Drawn = Recipe | Callable[..., Arguments]


def varied(sample: Drawn, /, **changes: Any) -> Recipe:
    """The sample at other sizes, or with other arguments. `...` omits an argument."""
    recipe = sample if isinstance(sample, Recipe) else Recipe.of(sample)
    return replace(recipe, changes={**recipe.changes, **changes})


def detached(sample: Drawn, /, **changes: Any) -> Recipe:
    """As `varied`, for a call whose results carry no gradient."""
    return replace(varied(sample, **changes), is_detached=True)


class Refusal:
    """The error, and a pattern for its message, when these arguments replace the usual sample's at 3 x 4."""

    def __init__(self, error: type[Exception], message: str, /, **changes: Any) -> None:
        self.error, self.message, self.changes = error, message, changes


class Trait(enum.Flag):
    """What neither a tensor parameter's annotation nor its value in the full sample tells."""

    CONSTANT = enum.auto()  # It gets no gradient. Samples give it whole 128ths.
    NUMBER = enum.auto()  # It is read as a number, so it is 0-d and refuses a gradient.
    FLAGS = enum.auto()  # It is no mask: it holds whole numbers from 0 up, in any type.
    ON_HOST = enum.auto()  # It may stay on the CPU beside a GPU's input, as integers always may.
    OWN_SHAPE = enum.auto()  # Its shape does not follow from the input's.
    EXACT_SHAPE = enum.auto()  # It does not broadcast.
    WHOLE_ROWS = enum.auto()  # It does not broadcast along `dim`.
    PER_ROW = enum.auto()  # It has the input's shape either without `dim` or with size 1 there.
    REAL = enum.auto()  # It takes floats and bools as well as integers.
    NO_LABELS = enum.auto()  # It refuses integers and bools that look like labels.
    NO_BOOL = enum.auto()  # It refuses bools, which would be flags in the wrong place.
    ADDITIVE = enum.auto()  # It is an additive mask: only floating, and it may be 1-D along `dim`.
    COMPLEX = enum.auto()  # It takes complex tensors too.
    FLOAT8 = enum.auto()  # It takes float8 tensors too.
    INDEX = enum.auto()  # An entry out of range trips an assertion on the GPU.
    NEEDED = enum.auto()  # It may be None only in another form of the call.
    EXCLUDED = enum.auto()  # It may be True only in another form of the call.


@dataclass(frozen=True, eq=False)
class Info:
    """Samples are written as for `Operator.sample`.

    `usual` and `full` have the sizes `items` and `length`, with the items along each tensor's first dim.
    """

    function: Function
    _: KW_ONLY
    usual: Drawn
    """A common call. It is compiled, exported and traced across sizes, and run on huge tensors."""
    full: Drawn
    """Gives every parameter, the main input first. It gets the awkward sizes and the bad input."""
    others: Sequence[Drawn] = ()
    """Small samples for the branches that those two miss."""
    large: Sequence[Drawn] = ()
    """These reach the multi-block kernels."""
    ragged: Drawn | None = None
    """What the benchmark trains on at changing `items` and `length`, if not the usual sample."""
    refusals: Sequence[Refusal] = ()
    """They also say which awkward sizes may be refused."""
    shardings: Mapping[str, Drawn] = field(default_factory=dict)
    """Patterns that name the dims of a sample's tensors and of the result, as in einsum. A dot is no batch.

    They run on three ranks, where a batch of 5 is uneven, and one of 4, 2 or 1 leaves a rank empty.
    """
    traits: Mapping[str, Trait] = field(default_factory=dict)
    crossed: bool = False
    """Whether each item of the input meets every item of another argument."""
    mixes_items: bool = False
    """Whether the items of a result are not those of the input."""
    largest_size: int | None = None
    """Of the awkward sizes, if the reference is too slow for them all."""
    most_dimensions: int = 64
    huge_sizes: Mapping[str, int] | None = field(default_factory=lambda: {"length": 127})
    """Of the items that are repeated past 2^31 elements. None if so many do not fit."""
    huge_backward: bool = True
    """Whether the backward pass of so many fits in memory."""
    borrows_kernels: bool = False
    """Whether it only runs another function's kernels, which spares it the interpreter's slowest sweep."""

    @property
    def name(self) -> str:
        return self.function.__name__

    def arguments(self, sample: Drawn, draw: Draw, /, **changes: Any) -> dict[str, Any]:
        return varied(sample, **changes).arguments(draw, list(inspect.signature(self.function).parameters))

    def has(self, parameter: str, trait: Trait) -> bool:
        return bool(trait & self.traits.get(parameter, Trait(0)))
