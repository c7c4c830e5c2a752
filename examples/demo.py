"""Train two small models through gradops, then use the other operators on what they learned.

A ranker of diabetes progression learns through `soft_rank`, and an embedding of handwritten digits
learns through `histogram_loss`. Both data sets ship with scikit-learn. Every setting is fixed below:
the held-out data is only ever measured.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.stats import rankdata, spearmanr
from sklearn.datasets import load_diabetes, load_digits
from sklearn.model_selection import train_test_split
from torch import Tensor, nn

import gradops

SEED = 0
HELD_OUT_SHARE = 0.3
EMBEDDING_SIZE = 16
NEIGHBOURS = 10
PERSISTENCE = 0.95  # of a reader who looks at 20 search results on average


@dataclass(frozen=True)
class Split:
    train_x: Tensor
    train_y: Tensor
    test_x: Tensor
    test_y: Tensor


def split(x: np.ndarray, y: np.ndarray, device: torch.device) -> Split:
    parts = train_test_split(x.astype(np.float32), y, test_size=HELD_OUT_SHARE, random_state=SEED)
    train_x, test_x, train_y, test_y = (torch.as_tensor(part, device=device) for part in parts)
    return Split(train_x, train_y, test_x, test_y)


def load_patients(device: torch.device) -> Split:
    # scikit-learn's own scaling uses all the rows, held-out ones included.
    data = split(*load_diabetes(return_X_y=True, scaled=False), device)
    mean, std = data.train_x.mean(0), data.train_x.std(0)
    return Split((data.train_x - mean) / std, data.train_y.float(), (data.test_x - mean) / std, data.test_y)


def load_images(device: torch.device) -> Split:
    data = split(*load_digits(return_X_y=True), device)
    # One scale for all pixels, since some never vary.
    mean, std = data.train_x.mean(0), data.train_x.std()
    return Split((data.train_x - mean) / std, data.train_y, (data.test_x - mean) / std, data.test_y)


def perceptron(inputs: int, hidden: int, outputs: int, device: torch.device) -> nn.Module:
    # Built on the CPU and then moved, so that every device starts from the same weights.
    torch.manual_seed(SEED)
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs)).to(device)


def batches(data: Split, steps: int, size: int) -> Tensor:
    """The training rows of each step, drawn on the CPU so that every device sees the same ones."""
    generator = torch.Generator().manual_seed(SEED)
    rows = [torch.randperm(len(data.train_x), generator=generator)[:size] for _ in range(steps)]
    return torch.stack(rows).to(data.train_x.device)


def train_ranker(model: nn.Module, data: Split, steps: int = 150, batch_size: int = 64) -> None:
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    for rows in batches(data, steps, batch_size):
        scores = model(data.train_x[rows]).squeeze(-1)
        # Only scores that lie within about `strength` of each other get a gradient, so the scale is
        # pinned: a model left to spread its scores out would stop learning. The strength is then about
        # the gap between neighbouring scores.
        ranks = gradops.soft_rank(scores / scores.std(), strength=0.05)
        true_ranks = gradops.soft_rank(data.train_y[rows], strength=0)
        loss = ((ranks - true_ranks) / batch_size).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


def train_embedding(model: nn.Module, data: Split, steps: int = 600, batch_size: int = 128) -> None:
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    for rows in batches(data, steps, batch_size):
        similarity = cosine_similarities(model(data.train_x[rows]))
        loss = gradops.histogram_loss(*pairs(similarity, data.train_y[rows]))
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


def others(labels: Tensor) -> Tensor:
    """A mask that keeps each image from finding itself."""
    return ~torch.eye(len(labels), dtype=torch.bool, device=labels.device)


def search(similarity: Tensor, labels: Tensor) -> Tensor:
    """Whether each image's 1st, 2nd, ... most similar other image shows the same digit."""
    nearest = similarity.masked_fill(~others(labels), -torch.inf).topk(len(labels) - 1).indices
    return (gradops.gather(labels, nearest) == labels[:, None]).float()


def vote(similarity: Tensor, labels: Tensor) -> Tensor:
    """Each image's probability of each digit, by attention over the labels of the other images."""
    attention = gradops.masked_softmax(similarity, others(labels), scale=20.0)
    return attention @ nn.functional.one_hot(labels.long()).float()


def rank_biased_precision(hits: Tensor) -> Tensor:
    """The share of hits in each list of results, with every place counting less than the one before."""
    return (1 - PERSISTENCE) * gradops.discounted_cumsum(hits, PERSISTENCE, reverse=True)[:, 0]


def run_ranker(device: torch.device, panels: list[Axes]) -> None:
    data = load_patients(device)
    model = perceptron(data.train_x.shape[1], 32, 1, device)
    before = model(data.test_x).detach().squeeze(-1).cpu().numpy()
    train_ranker(model, data)
    after = model(data.test_x).detach().squeeze(-1).cpu().numpy()

    truth = data.test_y.cpu().numpy()
    print(f"\nsoft_rank: ranking diabetes progression ({len(data.train_x)} train, {len(truth)} held out)")
    for axes, stage, scores in zip(panels, ("before", "after"), (before, after), strict=True):
        correlation = spearmanr(scores, truth).statistic
        print(f"  held-out Spearman {stage + ' training:':<16} {correlation:6.3f}")
        axes.scatter(rankdata(truth), rankdata(scores), s=14)
        axes.set_title(f"Held-out patients {stage} training: Spearman {correlation:.2f}")
        axes.set(xlabel="true rank", ylabel="predicted rank")


def run_embedding(device: torch.device, panels: list[Axes]) -> None:
    data = load_images(device)
    model = perceptron(data.train_x.shape[1], 128, EMBEDDING_SIZE, device)
    before = cosine_similarities(model(data.test_x).detach())
    train_embedding(model, data)
    after = cosine_similarities(model(data.test_x).detach())
    pixels = cosine_similarities(data.test_x)  # the model's own centred input, searched with no model

    labels = data.test_y
    print(
        f"\nhistogram_loss: embedding digits in {EMBEDDING_SIZE} dimensions "
        f"({len(data.train_x)} train, {len(labels)} held out)"
    )
    for axes, stage, similarity in zip(panels, ("before", "after"), (before, after), strict=True):
        recall = search(similarity, labels)[:, 0].mean()
        print(f"  held-out recall@1 {stage + ' training:':<16} {recall:6.3f}")
        draw_similarities(axes, similarity, labels)
        axes.set_title(f"Held-out digits {stage} training: recall@1 {recall:.3f}")
    print(f"  held-out recall@1 of raw pixels:   {search(pixels, labels)[:, 0].mean():6.3f}")
    compare_searches(pixels, after, labels)


def compare_searches(pixels: Tensor, learned: Tensor, labels: Tensor) -> None:
    """Looks past the nearest neighbour, which raw pixels already nearly always get right."""
    hits = [search(similarity, labels) for similarity in (pixels, learned)]
    votes = [vote(similarity, labels) for similarity in (pixels, learned)]
    figures = {
        f"gather: same digit among the {NEIGHBOURS} nearest": [each[:, :NEIGHBOURS] for each in hits],
        "discounted_cumsum: rank-biased precision": [rank_biased_precision(each) for each in hits],
        "masked_softmax: accuracy of an attention vote": [each.argmax(-1) == labels for each in votes],
        "select: that vote's share for the true digit": [gradops.select(each, labels) for each in votes],
    }
    print(f"\n{'Each held-out digit searches the others':<48}{'raw pixels':>12}{'learned':>9}")
    for name, (raw, trained) in figures.items():
        print(f"  {name:<46}{raw.float().mean():12.3f}{trained.float().mean():9.3f}")


def draw_similarities(axes: Axes, similarity: Tensor, labels: Tensor, bins: int = 51) -> None:
    for name, values in zip(("same digit", "different digits"), pairs(similarity, labels), strict=True):
        share = gradops.soft_histogram(values, bins, -1.0, 1.0) / len(values)
        axes.fill_between(np.linspace(-1, 1, bins), share.cpu().numpy(), alpha=0.6, label=name)
    axes.set(xlabel="cosine similarity", ylabel="share of pairs", xlim=(-1, 1), ylim=(0, None))
    axes.legend(loc="upper left")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("demo.png"), help="where to save the picture")
    output = parser.parse_args().output
    output.parent.mkdir(parents=True, exist_ok=True)

    torch.set_num_threads(1)  # with tensors this small, more threads mostly wait for each other
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    print(f"Device: {device}. Backend: {gradops.active_backend(device)}. A first run compiles the kernels.")

    figure = Figure(figsize=(10.5, 7.5), layout="constrained")  # without pyplot, no display is needed
    top, bottom = figure.subplots(2, 2)
    run_ranker(device, list(top))
    run_embedding(device, list(bottom))
    figure.savefig(output, dpi=110)
    print(f"\nSaved {output}")


if __name__ == "__main__":
    main()
