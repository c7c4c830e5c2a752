"""Does training on Spearman's coefficient rank held-out data better than mean squared error does?

Both losses train the same network from the same weights on scikit-learn's diabetes data, over several
random splits. Each picks its learning rate and stopping step from the same grid, on validation rows
taken from the training data. The comparison is repeated with a few training targets corrupted, with a last
layer that starts at zero, and with heavy-tailed features.
"""

from dataclasses import dataclass

import numpy as np
import torch
from comparison import margin, standard_error, three_way_split, verdict
from scipy import stats
from sklearn.datasets import load_diabetes
from torch import Tensor, nn

import gradops

SPLITS = 10
LEARNING_RATES = (3e-3, 3e-2)
STEPS = 100
VALIDATE_EVERY = 10
OUTLIER_SHARE = 0.05
OUTLIER_FACTOR = 10  # a misplaced decimal point


@dataclass(frozen=True)
class Setting:
    title: str
    outlier_share: float = 0.0
    starts_at_zero: bool = False
    heavy_tails: bool = False


SETTINGS = [
    Setting("The data as it is"),
    Setting(
        f"Outliers: {OUTLIER_SHARE:.0%} of training targets multiplied by {OUTLIER_FACTOR}", OUTLIER_SHARE
    ),
    Setting("A last layer of zeros", starts_at_zero=True),
    Setting("Heavy tails: each standardised feature z becomes sinh(2z)", heavy_tails=True),
]


@dataclass(frozen=True)
class Rows:
    x: Tensor
    y: Tensor


def make_split(seed: int, setting: Setting, device: torch.device) -> tuple[Rows, Rows, Rows]:
    """The rows to fit, to validate on and to hold out. Only the held-out targets are always clean."""
    x, y = load_diabetes(return_X_y=True, scaled=False)
    random = np.random.default_rng(seed)
    fit, validation, held_out = three_way_split(len(y), random)
    train = np.concatenate([validation, fit])
    y[random.choice(train, round(setting.outlier_share * len(train)), replace=False)] *= OUTLIER_FACTOR

    def standardised(values: np.ndarray) -> Tensor:
        values = (values - values[fit].mean(0)) / values[fit].std(0)
        return torch.as_tensor(values, dtype=torch.float32, device=device)

    x, y = standardised(x), standardised(y)
    if setting.heavy_tails:
        x = (2 * x).sinh()
    return Rows(x[fit], y[fit]), Rows(x[validation], y[validation]), Rows(x[held_out], y[held_out])


def judge(prediction: Tensor, target: Tensor) -> float:
    """Spearman's coefficient by SciPy, so that gradops does not mark its own work."""
    return float(stats.spearmanr(prediction.cpu().numpy(), target.cpu().numpy()).statistic)


def held_out_spearman(loss: nn.Module, seed: int, setting: Setting, split: tuple[Rows, Rows, Rows]) -> float:
    """Trains with each learning rate, and judges the one checkpoint that did best in validation."""
    fit, validation, held_out = split
    checkpoints: list[tuple[float, Tensor]] = []
    for learning_rate in LEARNING_RATES:
        torch.manual_seed(seed)
        model = nn.Sequential(nn.Linear(fit.x.shape[1], 32), nn.ReLU(), nn.Linear(32, 1), nn.Flatten(0))
        if setting.starts_at_zero:
            nn.init.zeros_(model[2].weight)
        model.to(fit.x.device)
        optimizer = torch.optim.Adam(model.parameters(), lr=learning_rate)
        for step in range(1, STEPS + 1):
            optimizer.zero_grad()
            loss(model(fit.x), fit.y).backward()
            optimizer.step()
            if step % VALIDATE_EVERY == 0:
                with torch.no_grad():
                    checkpoints.append((judge(model(validation.x), validation.y), model(held_out.x)))
    _, prediction = max(checkpoints, key=lambda checkpoint: checkpoint[0])
    return judge(prediction, held_out.y)


def compare(setting: Setting, device: torch.device) -> None:
    splits = [make_split(seed, setting, device) for seed in range(SPLITS)]
    print(f"\n{setting.title}")
    results = []
    for loss in (gradops.nn.SpearmanLoss(), nn.MSELoss()):
        scores = np.array([held_out_spearman(loss, seed, setting, rows) for seed, rows in enumerate(splits)])
        print(f"  {type(loss).__name__:<13} mean {scores.mean():6.3f}, sd {scores.std(ddof=1):.3f}")
        results.append(scores)
    report_difference(results[0] - results[1])


def report_difference(differences: np.ndarray) -> None:
    mean, error, half_width = differences.mean(), standard_error(differences), margin(differences)
    print(f"  difference    mean {mean:+.3f}, standard error {error:.3f} (paired, corrected for overlap)")
    print(f"  SpearmanLoss is ahead on {(differences > 0).sum()} of {SPLITS} splits")
    interval = f"95% interval {mean - half_width:+.3f} to {mean + half_width:+.3f}"
    print(f"  verdict: {verdict(differences, 'SpearmanLoss', 'MSELoss')} ({interval})")


def main() -> None:
    torch.set_num_threads(1)  # with tensors this small, more threads mostly wait for each other
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    print(f"Device: {device}. Backend: {gradops.active_backend(device)}.")
    print(f"Held-out Spearman on the diabetes data, over {SPLITS} random splits.")
    for setting in SETTINGS:
        compare(setting, device)


if __name__ == "__main__":
    main()
