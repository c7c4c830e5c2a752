"""A round of the search, in Numba."""

from typing import Any

from gradops.kit.cpu import inlined
from gradops.ops.threshold import MOST_ROUNDS, NEWTON_ROUNDS


@inlined
def narrowed(guess: Any, lower: Any, upper: Any, solution: Any, attempt: int) -> tuple[Any, Any, Any, bool]:
    """The next guess and bounds, and whether to go on. `solution` is where Newton's step leads."""
    lower, upper = guess if solution > guess else lower, guess if solution < guess else upper
    is_trusted = lower < solution < upper and attempt < NEWTON_ROUNDS
    following = solution if is_trusted else type(guess)((lower + upper) / 2)
    is_open = (solution > guess or solution < guess) and lower < following < upper and attempt < MOST_ROUNDS
    return following if is_open else guess, lower, upper, is_open
