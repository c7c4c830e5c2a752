"""What errors suggest. An argument can often be read in several ways, so each fix comes with its reading."""

import itertools
import math
from collections.abc import Sequence

MASK_OF_LENGTHS = (
    "If it holds lengths, pass a mask that is True below each length. "
    "A softmax takes lengths along its `dim` as `lengths`"
)
MASK_OF_INTEGERS = (
    "If it is additive, with 0 for keep, pass `{name} == 0`. If it holds ids, pass `{name} != padding_id`. "
    "If it is `~` of an integer mask, convert that to bool first. " + MASK_OF_LENGTHS
)
MASK_OF_FLOATS = (
    "If 1 keeps and 0 drops, pass `{name}.bool()`. "
    "If 0 keeps and the rest drop, as in an additive mask, pass `{name} == 0`. "
    "If it is a bias, give it to a softmax as its `bias`"
)

# Past this many ways to place the dimensions, a list would help nobody.
MOST_PLACEMENTS = 70


def wrong_rank(
    name: str, given: Sequence[int], wanted: Sequence[int], dim: int | None, constant_along: int | None = None
) -> str:
    """The message for a tensor that should broadcast against an input of another rank."""
    given, wanted = tuple(given), tuple(wanted)
    problem = f"{name} must be 0-d or have the rank of the input's shape {wanted}, got shape {given}"
    if len(given) > len(wanted):
        return f"{problem}, which has too many dimensions"
    room = list(wanted)
    if constant_along is not None:
        room[constant_along] = 1
    return problem + unsqueezes(name, given, room, dim)


def unsqueezes(name: str, given: Sequence[int], wanted: Sequence[int], dim: int | None = None) -> str:
    """A sentence for each way to add dimensions so that the shape fits. Those along `dim` come first."""
    if math.comb(len(wanted), len(given)) > MOST_PLACEMENTS:
        return ""
    fixes: dict[tuple[int, ...], str] = {}
    for places in itertools.combinations(range(len(wanted)), len(given)):
        varying = {place: size for place, size in zip(places, given, strict=True) if size != 1}
        if all(size == wanted[place] for place, size in varying.items()):
            added = [f".unsqueeze({place})" for place in range(len(wanted)) if place not in places]
            fixes.setdefault(tuple(varying), name + "".join(added))
    readings = sorted(fixes, key=lambda dims: dim is None or dim % len(wanted) not in dims)
    return "".join(f". If it {_reading(dims)}, pass `{fixes[dims]}`" for dims in readings)


def _reading(dims: Sequence[int]) -> str:
    if not dims:
        return "is one value for all"
    *others, last = map(str, dims)
    return f"runs along dims {', '.join(others)} and {last}" if others else f"runs along dim {last}"
