"""Forecast two real series with the DILATE loss (Le Guen and Thome, 2019), and with the squared error.

DILATE adds soft-DTW, which judges the shape, to how far the alignment strays from the diagonal, which judges
the timing. So it trains on the gradient of the alignment. Both series are NOAA's, and ship with statsmodels.
"""

import argparse
from collections.abc import Callable
from typing import NamedTuple

import torch
from statsmodels.datasets import elnino, sunspots
from torch import Tensor, nn

import gradops

GAMMA, SHAPE_SHARE = 0.01, 0.5
HELD_OUT_SHARE, STEPS = 0.3, 300

Loss = Callable[[Tensor, Tensor], Tensor]


class Windows(NamedTuple):
    past: Tensor
    future: Tensor


def delays(length: int, like: Tensor) -> Tensor:
    """The squared distance of each cell from the diagonal, as a share of the length."""
    steps = torch.arange(length, device=like.device) / length
    return (steps[:, None] - steps).square()


def dilate(forecast: Tensor, future: Tensor) -> Tensor:
    x, y = forecast.unsqueeze(-1), future.unsqueeze(-1)
    shape = gradops.soft_dtw(x, y, gamma=GAMMA)
    timing = (gradops.soft_dtw_alignment(x, y, gamma=GAMMA) * delays(x.shape[1], x)).sum((1, 2))
    return (SHAPE_SHARE * shape + (1 - SHAPE_SHARE) * timing).mean()


def scores(forecast: Tensor, future: Tensor) -> Tensor:
    """The squared error, hard DTW for each step, and the delays along the best path."""
    costs, length = (forecast[:, :, None] - future[:, None]).square(), future.shape[1]
    i, j = gradops.dtw_path(costs).unbind(-1)  # the padding is (-1, -1), which is on the diagonal
    warped = gradops.soft_dtw_from_cost(costs, gamma=0).mean() / length
    delay = delays(length, costs)[i, j].sum(1).mean()
    return torch.stack([(forecast - future).square().mean(), warped, delay])


def split(series: Tensor, horizon: int) -> tuple[Windows, Windows]:
    """Each window has twice the horizon before it. No held-out future is seen in training."""
    cut, past = round(len(series) * (1 - HELD_OUT_SHARE)), 2 * horizon
    series = (series - series[:cut].mean()) / series[:cut].std()
    train, held_out = (part.unfold(0, past + horizon, 1) for part in (series[:cut], series[cut - past :]))
    return Windows(train[:, :past], train[:, past:]), Windows(held_out[:, :past], held_out[:, past:])


def trained(loss: Loss, data: Windows, seed: int) -> nn.Module:
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(data.past.shape[1], 32), nn.ReLU(), nn.Linear(32, data.future.shape[1]))
    optimizer = torch.optim.Adam(model.to(data.past.device).parameters(), lr=3e-3)
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss(model(data.past), data.future).backward()
        optimizer.step()
    return model.requires_grad_(False)


def compare(name: str, series: Tensor, horizon: int, seeds: int) -> None:
    train, held_out = split(series, horizon)
    print(
        f"{name}, {horizon} steps ahead: {len(train.past)} windows to train on, {len(held_out.past)} held out"
    )
    print(f"  {'':<24}{'squared error':<16}{'DTW':<16}delay")
    repeated = scores(held_out.past[:, -horizon:], held_out.future)
    print(f"  {'the last steps again':<24}" + "".join(f"{each:<16.3f}" for each in repeated))
    for label, loss in ("trained on MSE", nn.functional.mse_loss), ("trained on DILATE", dilate):
        runs = [scores(trained(loss, train, seed)(held_out.past), held_out.future) for seed in range(seeds)]
        spreads, means = torch.std_mean(torch.stack(runs), 0)
        cells = [f"{mean:.3f} ± {spread:.3f}" for mean, spread in zip(means, spreads, strict=True)]
        print(f"  {label:<24}" + "".join(f"{cell:<16}" for cell in cells))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5, help="models for each loss, at least 2")
    seeds, device = parser.parse_args().seeds, "cuda" if torch.cuda.is_available() else "cpu"
    spots, sea = sunspots.load_pandas().data["SUNACTIVITY"], elnino.load_pandas().data.drop(columns="YEAR")
    for name, data, horizon in ("Yearly sunspots", spots, 11), ("Monthly sea temperature off Peru", sea, 12):
        series = torch.tensor(data.to_numpy().ravel(), dtype=torch.float32, device=device)
        compare(name, series, horizon, seeds)


if __name__ == "__main__":
    main()
