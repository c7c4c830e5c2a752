"""The sorting functions from their definitions, one row at a time, with nothing from the package."""

import decimal
from decimal import Decimal

import numpy as np
import scipy.optimize
import scipy.special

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


def measured(x):
    """The sorted finite values, less a side of a cliff that would otherwise have weight."""
    s = np.sort(np.asarray(x, float)[np.isfinite(x)])
    if len(s) > 2 and np.diff(s).max() > 127 / 128 * np.ptp(s):
        varying = [side for side in reversed(np.split(s, [np.diff(s).argmax() + 1])) if np.ptp(side)]
        tenth = int(len(s) / 10 + 0.5)
        if varying and (len(s) - len(side := max(varying, key=len)) > tenth or s[tenth] == s[-1 - tenth]):
            return side
    return s


def typical_gap(x):
    """The slope of a line through the measured values, weighted towards the middle if that varies."""
    s = measured(x)
    n = len(s)
    if n < 2 or s[0] == s[-1]:
        return 1.0
    u = (np.arange(n) + 0.5) / n - 0.5
    if len(np.unique(x[np.isfinite(x)])) == 2:
        return min(np.polyfit(u, s - s[n // 2], 1)[0] / n, 1.0)
    central = np.abs(u) < 0.4 - 1e-12
    if n < 5 or np.ptp(s[central]) == 0:
        return np.polyfit(u, s - s[n // 2], 1)[0] / n
    u, s = u[central], s[central] - s[n // 2]
    return np.polyfit(u, s, 1, w=np.sqrt(1 - (u / 0.4) ** 2))[0] / n


def default_strength(x, regularization):
    return typical_gap(x) * (len(measured(x)) / 2 if regularization == "kl" else 1)


def harrell_davis_weights(n, q):
    """Of the sorted values, in the trimmed estimator."""
    if n == 1 or q in (0, 1):
        return np.eye(1, n, round(q * (n - 1)))[0]
    a, b, width = (n + 1) * q, (n + 1) * (1 - q), n**-0.5

    def rise(low):
        return (a - 1) * np.log1p(width / low) - (b - 1) * np.log1p(width / (1 - width - low))

    least, most = 1e-300, 1 - width - 1e-15
    if a <= 1 or b <= 1 or rise(least) < 0 or rise(most) > 0:
        low = 0 if q < 0.5 else 1 - width
    else:
        low = scipy.optimize.brentq(rise, least, most, xtol=1e-16)
    weights = np.diff(scipy.special.betainc(a, b, np.linspace(0, 1, n + 1).clip(low, min(low + width, 1))))
    return weights / weights.sum()
