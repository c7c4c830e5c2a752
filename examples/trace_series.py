"""Classify the Trace series by their nearest neighbours, and average one class by gradient descent.

Trace is from the UCR Time Series Archive, and ships with tslearn. It has four classes, whose events come at
different times in each series.
"""

import argparse
from pathlib import Path

import torch
from matplotlib.figure import Figure
from torch import Tensor
from tslearn.datasets import CachedDatasets

import gradops

GAMMA = 1.0
AVERAGED_CLASS = 1


def load_trace(device: torch.device) -> list[Tensor]:
    """The training series and their labels, then the held-out ones and theirs."""
    arrays = CachedDatasets().load_dataset("Trace")
    return [torch.tensor(each, dtype=torch.float32, device=device) for each in arrays]


def classify(train: Tensor, train_labels: Tensor, test: Tensor, test_labels: Tensor) -> None:
    print(
        f"Nearest of {len(train)} training series, for {len(test)} held-out series of {test.shape[1]} steps"
    )
    for name, distances in (
        ("Euclidean distance", torch.cdist(test.flatten(1), train.flatten(1))),
        ("hard DTW", gradops.soft_dtw_pairwise(test, train, gamma=0)),
        ("the soft-DTW divergence", gradops.soft_dtw_pairwise(test, train, gamma=GAMMA, divergence=True)),
    ):
        accuracy = (train_labels[distances.argmin(1)] == test_labels).float().mean()
        print(f"  accuracy with {name}: {accuracy:.2f}")


def barycentre(series: Tensor, steps: int = 150) -> Tensor:
    """The series with the least mean soft-DTW to these, starting from their plain mean."""
    centre = series.mean(0, keepdim=True).requires_grad_()
    loss, optimizer = gradops.nn.SoftDTWLoss(GAMMA, divergence=False), torch.optim.Adam([centre], lr=0.1)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        optimizer.zero_grad()
        loss(centre, series).backward()
        optimizer.step()
        schedule.step()
    return centre.detach()


def average(series: Tensor, held_out: Tensor) -> Figure:
    print(f"Averaging the {len(series)} training series of class {AVERAGED_CLASS}")
    figure = Figure(figsize=(10, 3.4), layout="constrained")  # without pyplot, no display is needed
    centres = {"plain mean": series.mean(0, keepdim=True), "soft-DTW barycentre": barycentre(series)}
    for axes, (name, centre) in zip(figure.subplots(1, 2, sharey=True), centres.items(), strict=True):
        distance = gradops.soft_dtw(centre, held_out, gamma=0).mean()
        print(f"  mean DTW from the {name} to the held-out series: {distance:.2f}")
        axes.plot(series[..., 0].T.cpu(), color="silver", linewidth=0.6)
        axes.plot(centre.flatten().cpu(), color="tab:blue", linewidth=2)
        axes.set(title=f"The {name}", xlabel="step")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("trace.png"), help="where to save the picture")
    output = parser.parse_args().output
    output.parent.mkdir(parents=True, exist_ok=True)

    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    train, train_labels, test, test_labels = load_trace(device)
    classify(train, train_labels, test, test_labels)
    figure = average(train[train_labels == AVERAGED_CLASS], test[test_labels == AVERAGED_CLASS])
    figure.savefig(output, dpi=100)
    print(f"Saved {output}")


if __name__ == "__main__":
    main()
