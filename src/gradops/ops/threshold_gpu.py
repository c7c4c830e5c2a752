"""A round of the search, in Triton."""

from typing import NamedTuple

import triton
import triton.language as tl

from gradops.ops import threshold

NEWTON_ROUNDS = tl.constexpr(threshold.NEWTON_ROUNDS)
MOST_ROUNDS = tl.constexpr(threshold.MOST_ROUNDS)


class Bracket(NamedTuple):
    guess: tl.tensor
    lower: tl.tensor
    upper: tl.tensor
    is_open: tl.tensor


@triton.jit
def narrowed(bracket: Bracket, solution: tl.tensor, attempt: tl.tensor) -> Bracket:
    """`solution` is where Newton's step from the guess leads. A closed bracket stays as it is."""
    guess = bracket.guess
    lower = tl.where(solution > guess, guess, bracket.lower)
    upper = tl.where(solution < guess, guess, bracket.upper)
    is_trusted = (lower < solution) & (solution < upper) & (attempt < NEWTON_ROUNDS)
    following = tl.where(is_trusted, solution, (lower + upper) * 0.5)
    is_open = ((solution > guess) | (solution < guess)) & (lower < following) & (following < upper)
    is_open &= bracket.is_open & (attempt < MOST_ROUNDS)
    return Bracket(tl.where(is_open, following, guess), lower, upper, is_open)
