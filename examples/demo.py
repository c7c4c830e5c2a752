"""Train two small models through gradops, then use the other operators on what they learned.

A ranker of diabetes progression learns through `soft_rank`, and an embedding of handwritten digits
learns through `HistogramLoss`. Both data sets ship with scikit-learn. Every setting is fixed:
the held-out data is only ever measured.
"""

import argparse
from pathlib import Path

import torch
from digits_embedding import cosine_similarities, load_images, others, run_embedding, search
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.stats import rankdata, spearmanr
from sklearn.datasets import load_diabetes
from torch import Tensor, nn
from training import Split, batches, perceptron, split

import gradops

NEIGHBOURS = 10
PERSISTENCE = 0.95  # of a reader who looks at 20 search results on average


def load_patients(device: torch.device) -> Split:
    # scikit-learn's own scaling uses all the rows, held-out ones included.
    data = split(*load_diabetes(return_X_y=True, scaled=False), device)
    mean, std = data.train_x.mean(0), data.train_x.std(0)
    return Split((data.train_x - mean) / std, data.train_y.float(), (data.test_x - mean) / std, data.test_y)


def train_ranker(model: nn.Module, data: Split, steps: int = 150, batch_size: int = 64) -> None:
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    for rows in batches(data, steps, batch_size):
        scores = model(data.train_x[rows]).squeeze(-1)
        ranks = gradops.soft_rank(scores)
        true_ranks = gradops.soft_rank(data.train_y[rows], strength=0)
        loss = ((ranks - true_ranks) / batch_size).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("demo.png"), help="where to save the picture")
    output = parser.parse_args().output
    output.parent.mkdir(parents=True, exist_ok=True)

    torch.set_num_threads(1)  # with tensors this small, more threads mostly wait for each other
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    print(f"Device: {device}. Backend: {gradops.active_backend(device)}. A first run compiles the kernels.")

    figure = Figure(figsize=(10.5, 7.5), layout="constrained")  # without pyplot, no display is needed
    top, bottom = figure.subplots(2, 2, sharey="row")
    run_ranker(device, list(top))
    print()
    digits = load_images(device)
    learned = run_embedding(digits, bottom)
    compare_searches(cosine_similarities(digits.test_x), learned, digits.test_y)
    figure.savefig(output, dpi=110)
    print(f"\nSaved {output}")


if __name__ == "__main__":
    main()
