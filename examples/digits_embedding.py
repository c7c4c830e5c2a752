"""Learn an embedding of handwritten digits with the histogram loss, and search it with held-out images.

The digits ship with scikit-learn. Every setting is fixed below: the held-out images are only ever measured.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from torch import Tensor, nn
from training import Split, batches, perceptron, split

import gradops

EMBEDDING_SIZE = 16


def load_images(device: torch.device) -> Split:
    data = split(*load_digits(return_X_y=True), device)
    # One scale for all pixels, since some never vary.
    mean, std = data.train_x.mean(0), data.train_x.std()
    return Split((data.train_x - mean) / std, data.train_y, (data.test_x - mean) / std, data.test_y)


def train_embedding(model: nn.Module, data: Split, steps: int = 600, batch_size: int = 128) -> None:
    criterion, optimizer = gradops.nn.HistogramLoss(), torch.optim.Adam(model.parameters(), lr=3e-3)
    for rows in batches(data, steps, batch_size):
        loss = criterion(model(data.train_x[rows]), data.train_y[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


def cosine_similarities(vectors: Tensor) -> Tensor:
    unit = nn.functional.normalize(vectors, dim=-1)
    return unit @ unit.T


def pairs(similarity: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The similarities of the pairs i < j with equal labels, and of those with different labels."""
    i, j = torch.triu_indices(len(labels), len(labels), offset=1, device=labels.device)
    values, same = similarity[i, j], labels[i] == labels[j]
    return values[same], values[~same]


def search(similarity: Tensor, labels: Tensor) -> Tensor:
    """Whether each image's 1st, 2nd, ... most similar other image shows the same digit."""
    itself = torch.eye(len(labels), dtype=torch.bool, device=labels.device)
    nearest = similarity.masked_fill(itself, -torch.inf).topk(len(labels) - 1).indices
    return (gradops.gather(labels, nearest) == labels[:, None]).float()


def draw_similarities(axes: Axes, similarity: Tensor, labels: Tensor, bins: int = 51) -> None:
    for name, values in zip(("same digit", "different digits"), pairs(similarity, labels), strict=True):
        share = gradops.soft_histogram(values, bins, -1.0, 1.0) / len(values)
        area = axes.fill_between(np.linspace(-1, 1, bins), share.cpu().numpy(), alpha=0.6, label=name)
        area.sticky_edges.y.append(0)  # no margin below 0, while the top still grows to fit
    axes.set(xlabel="cosine similarity", ylabel="share of pairs", xlim=(-1, 1))
    axes.legend(loc="upper left")


def report(stage: str, similarity: Tensor, labels: Tensor) -> Tensor:
    recall, loss = search(similarity, labels)[:, 0].mean(), gradops.histogram_loss(*pairs(similarity, labels))
    for measure, value in ("recall@1", recall), ("loss", loss):
        print(f"  held-out {f'{measure} {stage}:':<25} {value:6.3f}")
    return recall


def run_embedding(data: Split, panels: Sequence[Axes]) -> None:
    """Trains, reports and draws."""
    model = perceptron(data.train_x.shape[1], 128, EMBEDDING_SIZE, data.train_x.device)
    before = cosine_similarities(model(data.test_x).detach())
    train_embedding(model, data)
    after = cosine_similarities(model(data.test_x).detach())
    pixels = cosine_similarities(data.test_x)  # the model's own centred input, searched with no model

    labels = data.test_y
    counts = f"{len(data.train_x)} train, {len(labels)} held out"
    print(f"HistogramLoss: embedding digits in {EMBEDDING_SIZE} dimensions ({counts})")
    report("of raw pixels", pixels, labels)
    for axes, stage, similarity in zip(panels, ("before", "after"), (before, after), strict=True):
        recall = report(f"{stage} training", similarity, labels)
        draw_similarities(axes, similarity, labels)
        axes.set_title(f"Held-out digits {stage} training: recall@1 {recall:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("digits.png"), help="where to save the picture")
    output = parser.parse_args().output
    output.parent.mkdir(parents=True, exist_ok=True)

    torch.set_num_threads(1)  # with tensors this small, more threads mostly wait for each other
    figure = Figure(figsize=(10.5, 3.8), layout="constrained")  # without pyplot, no display is needed
    data = load_images(torch.device("cuda" if torch.cuda.is_available() else "cpu"))
    run_embedding(data, figure.subplots(1, 2, sharey=True))
    figure.savefig(output, dpi=100)
    print(f"Saved {output}")


if __name__ == "__main__":
    main()
