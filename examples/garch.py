"""Fit two models of the S&P 500's volatility by maximum likelihood, and compare with the arch package.

The daily prices, from 1999 to 2018, are from Yahoo! Finance, and ship with Kevin Sheppard's arch.
GARCH is the usual model. EGARCH shows what another one costs: a new step, and no derivative or kernel.
"""

import math
import statistics
import timeit
from collections.abc import Callable

import numpy as np
import torch
from arch import arch_model
from arch.data import sp500
from scipy.optimize import minimize
from torch import Tensor

import gradops

MEAN_SIZE = math.sqrt(2 / math.pi)  # of a standard normal value

Fit = dict[str, float]


@gradops.recurrence
def garch(
    variance: Tensor, shock: Tensor, omega: Tensor, alpha: Tensor, beta: Tensor
) -> tuple[Tensor, Tensor]:
    """Returns tomorrow's variance, and today's."""
    return omega + alpha * shock**2 + beta * variance, variance


@gradops.recurrence
def egarch(
    log_variance: Tensor, shock: Tensor, omega: Tensor, alpha: Tensor, gamma: Tensor, beta: Tensor
) -> tuple[Tensor, Tensor]:
    """A fall can count for more than a rise. This step is not linear in its state."""
    z = shock * torch.exp(-log_variance / 2)
    return omega + alpha * (z.abs() - MEAN_SIZE) + gamma * z + beta * log_variance, log_variance.exp()


def garch_variances(shocks: Tensor, before: float, omega: Tensor, alpha: Tensor, beta: Tensor) -> Tensor:
    return garch(omega + (alpha + beta) * before, shocks, omega, alpha, beta)[1]


def egarch_variances(
    shocks: Tensor, before: float, omega: Tensor, alpha: Tensor, gamma: Tensor, beta: Tensor
) -> Tensor:
    return egarch(omega + beta * math.log(before), shocks, omega, alpha, gamma, beta)[1]


def load_returns() -> tuple[np.ndarray, Tensor]:
    """The days, and each one's return in per cent."""
    returns = 100 * sp500.load()["Adj Close"].pct_change().dropna()
    return returns.index.to_numpy(), torch.tensor(returns.to_numpy())


def backcast(returns: Tensor) -> float:
    """The variance before the first day, as arch guesses it: a fading mean of the first 75 squared shocks."""
    return float(np.average((returns - returns.mean())[:75] ** 2, weights=0.94 ** np.arange(75)))


def fit(variances: Callable[..., Tensor], returns: Tensor, **start: float) -> Fit:
    """Each return is normal, with the mean mu and that day's variance. Autograd gives SciPy the gradient.

    A parameter that starts above 0 stays there.
    """
    before = backcast(returns)

    def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        point = torch.tensor(values, requires_grad=True)
        mu, *parameters = point
        shocks = returns - mu
        variance = variances(shocks, before, *parameters)
        loss = (torch.log(2 * math.pi * variance) + shocks**2 / variance).mean() / 2
        loss.backward()
        return loss.item(), point.grad.numpy()

    bounds = [(1e-6, 1) if value > 0 else (-1, 1) for value in start.values()]
    best = minimize(loss_and_gradient, [*start.values()], jac=True, method="SLSQP", bounds=bounds, tol=1e-10)
    if not best.success:
        raise RuntimeError(f"the fit failed: {best.message}")
    return dict(zip(start, best.x, strict=True)) | {"log-likelihood": -best.fun * len(returns)}


def fit_with_arch(returns: Tensor, **model: str | int) -> Fit:
    best = arch_model(returns.numpy(), **model).fit(disp="off")
    parameters = {name.removesuffix("[1]"): value for name, value in best.params.items()}
    return parameters | {"log-likelihood": best.loglikelihood}


def compare(title: str, ours: Callable[[], Fit], theirs: Callable[[], Fit]) -> None:
    fits = ours(), theirs()  # this first call also compiles the kernels, so it is not timed
    print(f"\n{title:<18}{'gradops':>12}{'arch':>12}")
    for name in fits[0]:
        print(f"  {name:<16}" + "".join(f"{each[name]:12.5f}" for each in fits))
    seconds = (statistics.median(timeit.repeat(each, number=1, repeat=9)) for each in (ours, theirs))
    print(f"  {'time in ms':<16}" + "".join(f"{1000 * each:12.1f}" for each in seconds))


def main() -> None:
    torch.set_num_threads(1)  # one series is one thread's work
    _, returns = load_returns()
    print(f"{len(returns)} daily returns of the S&P 500, in per cent")
    compare(
        "GARCH(1,1)",
        lambda: fit(garch_variances, returns, mu=0, omega=0.05, alpha=0.1, beta=0.85),
        lambda: fit_with_arch(returns, vol="GARCH"),
    )
    compare(
        "EGARCH",
        lambda: fit(egarch_variances, returns, mu=0, omega=0, alpha=0.1, gamma=0, beta=0.95),
        lambda: fit_with_arch(returns, vol="EGARCH", o=1),
    )


if __name__ == "__main__":
    main()
