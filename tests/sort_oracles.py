"""The sorting functions from their definitions, one row at a time, with nothing from the package."""

import decimal
from decimal import Decimal

import numpy as np
import scipy.optimize

# Enough digits and range that the definitions can be followed to the letter.
EXACT = decimal.Context(prec=80, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN)


def exact_fit(a, b, regularization):
    kl = regularization == "kl"
    blocks = []  # of (total, weight, size)
    for x, y in zip(a, b, strict=True):
        block = (x.exp(), y.exp(), 1) if kl else (x - y, 1, 1)
        while blocks and blocks[-1][0] / blocks[-1][1] <= block[0] / block[1]:
            block = tuple(map(sum, zip(blocks.pop(), block, strict=True)))
        blocks.append(block)
    return [
        (total / weight).ln() if kl else total / weight for total, weight, size in blocks for _ in range(size)
    ]


def exact_rank(x, strength, regularization):
    order = np.argsort(-np.asarray(x, float))
    with decimal.localcontext(EXACT):
        s = [Decimal(float(x[each])) / Decimal(strength) for each in order]
        rho = [
            Decimal(each).ln() if regularization == "kl" else Decimal(each) for each in range(len(s), 0, -1)
        ]
        ranks = [value - fit for value, fit in zip(s, exact_fit(s, rho, regularization), strict=True)]
        return np.array([float(each.exp() if regularization == "kl" else each) for each in ranks])[
            np.argsort(order)
        ]


def exact_sort(x, strength, regularization):
    with decimal.localcontext(EXACT):
        s = sorted((-Decimal(float(each)) for each in x), reverse=True)
        w = [each / Decimal(strength) for each in range(len(s), 0, -1)]
        return np.array(
            [float(fit - each) for fit, each in zip(exact_fit(w, s, regularization), w, strict=True)]
        )


def scipy_rank(x, strength, regularization):
    """For long rows. The kl fit is a weighted least-squares fit of exponentials, which must not overflow."""
    order = np.argsort(-x)
    s, rho = x[order] / strength, np.arange(len(x), 0.0, -1)
    if regularization == "kl":
        ranks = (
            np.exp(s) / scipy.optimize.isotonic_regression(np.exp(s) / rho, weights=rho, increasing=False).x
        )
    else:
        ranks = s - scipy.optimize.isotonic_regression(s - rho, increasing=False).x
    return ranks[np.argsort(order)]


def bisected_top_k(x, k, strength):
    s = np.asarray(x, float) / strength
    if k >= len(s):
        return np.ones_like(s)
    threshold = scipy.optimize.brentq(
        lambda t: (s - t).clip(0, 1).sum() - k, s.min() - 2, s.max() + 1, xtol=1e-15
    )
    return (s - threshold).clip(0, 1)
