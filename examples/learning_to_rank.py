"""Does training on NDCG put the right people at the top of a list more often than mean squared error does?

The data is the first year of the RAND Health Insurance Experiment. It is in the public domain, and ships with
statsmodels in the form that Cameron and Trivedi use in "Microeconometrics" (2005). Each list is the people
who had one insurance plan at one site, so the lists differ in length and nobody is in two. The task is to
rank them, from their baseline health and circumstances, by how often they will see a doctor. The five grades
of relevance are this example's own cuts of the recorded visits.

Each loss trains the same network from the same weights, over several random splits of whole lists. Each picks
its learning rate and stopping step from the same grid, on validation lists taken from the training data.
"""

from dataclasses import dataclass
from importlib.resources import files

import numpy as np
import pandas as pd
import torch
from comparison import standard_error, three_way_split, verdict
from sklearn.metrics import ndcg_score
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

import gradops

FEATURES = ["xage", "female", "child", "fchild", "linc", "lfam"]  # age, sex, income and family size
FEATURES += ["disea", "physlm", "mhi", "xghindx", "hlthg", "hlthf", "hlthp"]  # health
LEAST_VISITS = (1, 3, 6, 12)  # for the grades 1 to 4
K = 10
SPLITS = 10
LEARNING_RATES = (3e-3, 3e-2)
STEPS = 60
VALIDATE_EVERY = 10


@dataclass(frozen=True)
class Lists:
    """Padded to the longest. `mask` is True for the people, and False for the padding."""

    features: Tensor
    relevance: Tensor
    mask: Tensor

    def __getitem__(self, chosen: np.ndarray) -> "Lists":
        return Lists(self.features[chosen], self.relevance[chosen], self.mask[chosen])


class SquaredError(nn.Module):
    """The baseline regresses on the grades."""

    def forward(self, scores: Tensor, relevance: Tensor, mask: Tensor) -> Tensor:
        return (scores - relevance)[mask].square().mean()


LOSSES = {
    "MSE": SquaredError(),
    "NDCGLoss()": gradops.nn.NDCGLoss(),
    f"NDCGLoss(k={K})": gradops.nn.NDCGLoss(k=K),
}


def load_lists(device: torch.device) -> Lists:
    people = pd.read_csv(files("statsmodels.datasets.randhie") / "src" / "randhie.csv").query("year == 1")
    groups = [group for _, group in people.groupby(["site", "plan"])]

    def padded(arrays: list[np.ndarray]) -> Tensor:
        return pad_sequence([torch.tensor(each) for each in arrays], batch_first=True).to(device)

    return Lists(
        padded([group[FEATURES].to_numpy(np.float32) for group in groups]),
        padded([np.digitize(group["mdvis"], LEAST_VISITS) for group in groups]),
        padded([np.ones(len(group), bool) for group in groups]),
    )


def make_split(lists: Lists, seed: int) -> tuple[Lists, Lists, Lists]:
    """The lists to fit, to validate on and to hold out, standardised by the first."""
    fit, validation, held_out = three_way_split(len(lists.mask), np.random.default_rng(seed))
    seen = lists.features[fit][lists.mask[fit]]
    lists = Lists((lists.features - seen.mean(0)) / seen.std(0), lists.relevance, lists.mask)
    return lists[fit], lists[validation], lists[held_out]


def score(model: nn.Module, lists: Lists) -> Tensor:
    """Only the people go through the network."""
    scores = model(lists.features[lists.mask])
    return scores.new_zeros(lists.mask.shape).masked_scatter(lists.mask, scores)


def judge(scores: Tensor, lists: Lists) -> float:
    """NDCG at K by scikit-learn, so that gradops does not mark its own work. Padding goes last."""
    scores = scores.masked_fill(~lists.mask, -1e9)
    return ndcg_score((2**lists.relevance - 1).cpu().numpy(), scores.cpu().numpy(), k=K)


def held_out_ndcg(loss: nn.Module, seed: int, split: tuple[Lists, Lists, Lists]) -> float:
    """Trains with each learning rate, and judges the one checkpoint that did best in validation."""
    fit, validation, held_out = split
    checkpoints: list[tuple[float, Tensor]] = []
    for learning_rate in LEARNING_RATES:
        torch.manual_seed(seed)
        model = nn.Sequential(nn.Linear(len(FEATURES), 32), nn.ReLU(), nn.Linear(32, 1)).to(fit.mask.device)
        optimizer = torch.optim.Adam(model.parameters(), lr=learning_rate)
        for step in range(1, STEPS + 1):
            optimizer.zero_grad()
            loss(score(model, fit), fit.relevance, fit.mask).backward()
            optimizer.step()
            if step % VALIDATE_EVERY == 0:
                with torch.no_grad():
                    checkpoints.append((judge(score(model, validation), validation), score(model, held_out)))
    _, scores = max(checkpoints, key=lambda checkpoint: checkpoint[0])
    return judge(scores, held_out)


def report_difference(name: str, differences: np.ndarray) -> None:
    mean, error, ahead = differences.mean(), standard_error(differences), (differences > 0).sum()
    print(f"\n{name} less MSE: {mean:+.3f}, standard error {error:.3f} (paired)")
    print(f"  ahead on {ahead} of {SPLITS} splits; verdict: {verdict(differences, name, 'MSE')}")


def main() -> None:
    torch.set_num_threads(1)  # with tensors this small, more threads mostly wait for each other
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    lists = load_lists(device)
    lengths, splits = lists.mask.sum(1), [make_split(lists, seed) for seed in range(SPLITS)]
    print(f"Device: {device}. Backend: {gradops.active_backend(device)}.")
    print(f"{lengths.sum()} people in {len(lengths)} lists, of {lengths.min()} to {lengths.max()} each.")
    print(f"Held-out NDCG@{K} over {SPLITS} random splits, with standard errors corrected for their overlap:")
    # scikit-learn averages over the orders of tied scores.
    results = {"random order": [judge(torch.zeros_like(each.features[..., 0]), each) for *_, each in splits]}
    for name, loss in LOSSES.items():
        results[name] = [held_out_ndcg(loss, seed, split) for seed, split in enumerate(splits)]
    for name, values in results.items():
        print(
            f"  {name:<14} mean {np.mean(values):.3f}, standard error {standard_error(np.array(values)):.3f}"
        )
    for name in [*LOSSES][1:]:
        report_difference(name, np.subtract(results[name], results["MSE"]))


if __name__ == "__main__":
    main()
