"""Register two images of different contrast with mutual information, and with the squared error.

The images are one photograph's blue channel and its redness (JPEG's Cr), so the true alignment is known.
Their values hardly correlate. On its red and blue channels, which do, the squared error often works too.

The photograph, cropped and recoloured here, is scikit-learn's flower.jpg. It is credited there to
danielbuechele, at https://www.flickr.com/photos/vultilion/6056698931, under CC BY 2.0
(https://creativecommons.org/licenses/by/2.0/).
"""

import argparse
import math
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.datasets import load_sample_image
from torch import Tensor
from torch.nn.functional import affine_grid, avg_pool2d, grid_sample

import gradops

SIZE, SHRINKS, STEPS = 320, (16, 8, 4, 2), 60
MISALIGNMENT = math.radians(10), 20 / (SIZE / 2), -12 / (SIZE / 2)  # a pose: angle, x and y in half-widths

Loss = Callable[[Tensor, Tensor, Tensor], Tensor]


def squared_error(fixed: Tensor, moved: Tensor, overlap: Tensor) -> Tensor:
    return (fixed - moved)[overlap].square().mean()


def negative_information(fixed: Tensor, moved: Tensor, overlap: Tensor) -> Tensor:
    return -gradops.mutual_information(fixed, moved, mask=overlap)


def rigid(pose: Tensor) -> Tensor:
    angle, x, y = pose
    return torch.stack([angle.cos(), -angle.sin(), x, angle.sin(), angle.cos(), y]).view(1, 2, 3)


def positions(pose: Tensor, size: int = SIZE) -> Tensor:
    """Where the pose takes each pixel of a square that spans -1 to 1."""
    return affine_grid(rigid(pose), [1, 1, size, size], align_corners=False)


def sample(image: Tensor, grid: Tensor) -> tuple[Tensor, Tensor]:
    """The image's values on the grid, and which of them lie inside it."""
    values = grid_sample(image, grid, padding_mode="border", align_corners=False)
    return values, (grid.abs() <= 1).all(-1).unsqueeze(1)


def load_images(misalignment: Tensor) -> tuple[Tensor, Tensor]:
    """Two squares cut from the photograph, so that the turned one has no blank corners to align by."""
    red, green, blue = misalignment.new_tensor(load_sample_image("flower.jpg")).unbind(-1)
    redness = red - (0.299 * red + 0.587 * green + 0.114 * blue)
    share = misalignment.new_tensor([SIZE / blue.shape[1], SIZE / blue.shape[0]])
    fixed, _ = sample(blue[None, None], positions(torch.zeros_like(misalignment)) * share)
    moving, _ = sample(redness[None, None], positions(misalignment) * share)
    # Standardised, so that the squared error does not fail for a mere gain or offset.
    return (fixed - fixed.mean()) / fixed.std(), (moving - moving.mean()) / moving.std()


def register(loss: Loss, fixed: Tensor, moving: Tensor, shrinks: Sequence[int] = SHRINKS) -> Tensor:
    """The pose that gradient descent finds. Coarse images come first, since they have fewer local minima."""
    pose = fixed.new_zeros(3, requires_grad=True)
    for shrink in shrinks:
        small_fixed, small_moving = avg_pool2d(fixed, shrink), avg_pool2d(moving, shrink)
        optimizer = torch.optim.Adam([pose], lr=1e-3 * shrink)
        for _ in range(STEPS):
            optimizer.zero_grad()
            loss(small_fixed, *sample(small_moving, positions(pose, SIZE // shrink))).backward()
            optimizer.step()
    return pose.detach()


def distance(pose: Tensor, misalignment: Tensor) -> Tensor:
    """The mean distance of a pixel from its true position. The right pose undoes the misalignment."""
    turn, shift = rigid(misalignment)[0].split(2, dim=1)
    errors = positions(pose) @ turn.T + shift.T - positions(torch.zeros_like(pose))
    return errors.norm(dim=-1).mean() * SIZE / 2


def outline(axes: Axes, redness: Tensor, colour: str = "orange") -> None:
    petals_edge = -0.6  # between the redness of the leaves and of the petals
    axes.contour(redness.squeeze().cpu(), levels=[petals_edge], colors=colour, linestyles="solid")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default="registration.png", help="where to save the picture")
    output = parser.parse_args().output
    output.parent.mkdir(parents=True, exist_ok=True)

    torch.set_num_threads(1)  # with tensors this small, more threads mostly wait for each other
    misalignment = torch.tensor(MISALIGNMENT, device="cuda" if torch.cuda.is_available() else "cpu")
    fixed, moving = load_images(misalignment)
    poses = {
        "Start": torch.zeros_like(misalignment),
        "Squared error": register(squared_error, fixed, moving),
        "Mutual information": register(negative_information, fixed, moving),
    }

    figure = Figure(figsize=(12, 2.9), layout="compressed")  # without pyplot, no display is needed
    panels = figure.subplots(1, 5, subplot_kw={"xticks": [], "yticks": []})
    for axes, image in zip(panels, (fixed, moving, fixed, fixed, fixed), strict=True):
        axes.imshow(image.squeeze().cpu(), cmap="gray")
    panels[0].set_title("Fixed:\nthe blue channel")
    panels[1].set_title("Moving:\nthe redness, outlined")
    outline(panels[1], moving)

    print("| Alignment          | Mean distance (pixels) | Mutual information (nats) |")
    print("|--------------------|-----------------------:|--------------------------:|")
    for axes, (name, pose) in zip(panels[2:], poses.items(), strict=True):
        moved, overlap = sample(moving, positions(pose))
        error, nats = distance(pose, misalignment), gradops.mutual_information(fixed, moved, mask=overlap)
        print(f"| {name:<18} | {error:22.2f} | {nats:25.3f} |")
        outline(axes, moved.where(overlap, torch.nan))
        axes.set_title(f"{name}:\n{error:.1f} pixels off")
    figure.savefig(output, dpi=100)
    print(f"\nSaved {output}")


if __name__ == "__main__":
    main()
