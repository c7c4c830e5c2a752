"""What the comparisons of two losses share: random splits, and the statistics of results over them."""

import math

import numpy as np
from scipy import stats

HELD_OUT_SHARE = 0.25
VALIDATION_SHARE = 0.2  # of what is not held out


def three_way_split(count: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The indices to fit, to validate on and to hold out."""
    held_out, train = np.split(random.permutation(count), [round(HELD_OUT_SHARE * count)])
    validation, fit = np.split(train, [round(VALIDATION_SHARE * len(train))])
    return fit, validation, held_out


def standard_error(results: np.ndarray) -> float:
    # The splits share data, so the usual sd / sqrt(n) would overstate the certainty. The second term is
    # Nadeau and Bengio's correction for that.
    return results.std(ddof=1) * math.sqrt(1 / len(results) + HELD_OUT_SHARE / (1 - HELD_OUT_SHARE))


def margin(results: np.ndarray) -> float:
    """Half the width of the 95% interval around their mean."""
    return stats.t.ppf(0.975, len(results) - 1) * standard_error(results)


def verdict(differences: np.ndarray, first: str, second: str) -> str:
    """From the first loss's result less the second's, on each split."""
    if abs(differences.mean()) <= margin(differences):
        return "a tie, within the noise"
    return f"{first if differences.mean() > 0 else second} is better"
