"""Draw how soft ranks and soft sorted values move from hard to flat as the strength grows."""

import argparse
from pathlib import Path

import torch
from matplotlib.figure import Figure

import gradops

# In ascending order, so that one colour is one value in every panel.
VALUES = (-2.0, 0.0, 0.2, 1.0, 4.0)
DEFAULT_OUTPUT = Path(__file__).resolve().parents[1] / "docs" / "images" / "ranks_against_strength.png"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=DEFAULT_OUTPUT, help="where to save the picture")
    output = parser.parse_args().output
    output.parent.mkdir(parents=True, exist_ok=True)

    # A tensor gives each row its own strength, so one call draws a whole panel.
    strength = torch.logspace(-2, 2, 401).unsqueeze(-1)
    x = torch.tensor(VALUES).expand(len(strength), -1)
    panels = (
        ("soft_rank, l2", "rank", gradops.soft_rank(x, strength=strength)),
        ("soft_rank, kl", "rank", gradops.soft_rank(x, strength=strength, regularization="kl")),
        ("soft_sort, l2", "sorted value", gradops.soft_sort(x, strength=strength)),
    )

    figure = Figure(figsize=(10, 3.5), layout="constrained")  # without pyplot, no display is needed
    for axes, (title, quantity, curves) in zip(figure.subplots(1, len(panels)), panels, strict=True):
        lines = axes.semilogx(strength.numpy(), curves.numpy())
        axes.set(title=title, xlabel="strength", ylabel=quantity, xmargin=0)
        axes.locator_params(axis="y", integer=True)
        axes.grid(alpha=0.3)
        for row in (0, -1):
            values = " ".join(f"{value:5.2f}" for value in curves[row].tolist())
            print(f"{title} at strength {strength[row].item():>4g}: {values}")
    # Reversed, to read in the order in which the curves are stacked.
    figure.legend(lines, [f"{x:g}" for x in VALUES], title="input", loc="outside right center", reverse=True)
    figure.savefig(output, dpi=110)
    print(f"Saved {output}")


if __name__ == "__main__":
    main()
