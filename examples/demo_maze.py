"""The demo's maze, whose way is learned by policy gradients, with the moves into walls masked out.

`masked_log_prob` gives the log-probability of each move among the legal ones, and `gae` the advantages of
episodes that differ in length. Every step costs 1, and nothing else tells the policy where the goal is.
"""

from typing import NamedTuple

import networkx as nx
import torch
from matplotlib.axes import Axes
from torch import Tensor

import gradops

PLAN = [
    "....#....",
    ".##.#.##.",
    ".#.....#.",
    ".#.###.#.",
    "...#G#...",
    ".###.#.#.",
    ".....#.#.",
    ".#.###.#.",
    ".#.......",
]
MOVES = [(-1, 0), (1, 0), (0, -1), (0, 1)]  # in rows and columns
HORIZON, UPDATES, EPISODES_A_CELL = 40, 80, 4


class Maze:
    """The open cells are numbered. `after[cell, move]` is where a move leads, or -1 if into a wall."""

    def __init__(self, device: torch.device) -> None:
        self.cells = [(i, j) for i, row in enumerate(PLAN) for j, mark in enumerate(row) if mark != "#"]
        numbers = {cell: number for number, cell in enumerate(self.cells)}
        after = [[numbers.get((i + down, j + right), -1) for down, right in MOVES] for i, j in self.cells]
        self.after = torch.tensor(after, device=device)
        self.legal = self.after >= 0
        (self.goal,) = (numbers[i, j] for i, j in self.cells if PLAN[i][j] == "G")

    def mean_shortest_path(self) -> float:
        corridors = nx.grid_2d_graph(len(PLAN), len(PLAN[0])).subgraph(self.cells)
        return sum(nx.shortest_path_length(corridors, self.cells[self.goal]).values()) / len(self.cells)


class Episodes(NamedTuple):
    """Each tensor is (time, episode)."""

    cells: Tensor
    moves: Tensor
    next_cells: Tensor


def play(maze: Maze, logits: Tensor, episodes_a_cell: int) -> Episodes:
    """Episodes start from every cell. One that has reached the goal stays there."""
    policy = gradops.masked_softmax(logits.detach(), maze.legal)
    cells, steps = torch.arange(len(logits), device=logits.device).repeat(episodes_a_cell), []
    for _ in range(HORIZON):
        moves = torch.multinomial(policy[cells], 1).squeeze(1)
        next_cells = maze.after[cells, moves].where(cells != maze.goal, maze.goal)
        steps.append((cells, moves, next_cells))
        cells = next_cells
    return Episodes(*map(torch.stack, zip(*steps, strict=True)))


def train(maze: Maze) -> Tensor:
    """An actor and a critic, each a table with a row for each cell. Returns the actor's logits."""
    logits = torch.zeros(maze.after.shape, device=maze.after.device, requires_grad=True)
    values = logits.new_zeros(len(logits), requires_grad=True)
    optimizer = torch.optim.Adam([{"params": [logits], "lr": 0.2}, {"params": [values], "lr": 0.5}])
    for _ in range(UPDATES):
        cells, moves, next_cells = play(maze, logits, EPISODES_A_CELL)
        is_playing, arrives = cells != maze.goal, next_cells == maze.goal
        rewards = -is_playing.float()
        advantages, returns = gradops.gae(
            rewards, values[cells], values[next_cells], arrives, dim=0, lam=0.8, mask=is_playing
        )
        log_probs = gradops.masked_log_prob(logits[cells], moves, maze.legal[cells])
        losses = (values[cells] - returns).square() - advantages * log_probs
        optimizer.zero_grad()
        losses[is_playing].mean().backward()
        optimizer.step()
    return logits.detach()


def mean_steps(maze: Maze, logits: Tensor) -> float:
    return (play(maze, logits, episodes_a_cell=50).cells != maze.goal).sum(0).float().mean().item()


def draw(axes: Axes, maze: Maze, logits: Tensor) -> None:
    likeliest = logits.masked_fill(~maze.legal, -torch.inf).argmax(1).tolist()
    arrows = [(j, i, *MOVES[move][::-1]) for (i, j), move in zip(maze.cells, likeliest, strict=True)]
    goal_x, goal_y, *_ = arrows.pop(maze.goal)
    axes.imshow([[mark == "#" for mark in row] for row in PLAN], cmap="Greys", vmax=1.5)
    axes.quiver(*zip(*arrows, strict=True), angles="xy", pivot="middle", scale=16, color="tab:blue")
    axes.plot(goal_x, goal_y, "*", color="tab:orange", markersize=20)
    axes.set(xticks=[], yticks=[], xlabel="the likeliest move from each cell")
