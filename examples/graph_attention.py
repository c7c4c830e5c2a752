"""A graph attention network on Zachary's karate club, beside the same network on PyG's `GATConv`.

The graph ships with PyTorch Geometric: 34 members and their 78 friendships (Zachary, 1977). Both networks
start from the same weights and learn four communities from one member of each. Then a training step is timed,
on the club and on a batch of many copies of it.
"""

import argparse
import copy
import time
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.data import Batch, Data
from torch_geometric.datasets import KarateClub
from torch_geometric.nn import GATConv
from torch_geometric.transforms import AddSelfLoops

import gradops

HEADS, WIDTH, COMMUNITIES = 8, 16, 4
STEPS, LEARNING_RATE = 100, 0.5


def attend(layer: GATConv, x: Tensor, sources: gradops.Segments, targets: gradops.Segments) -> Tensor:
    """What the layer computes, from its own weights."""
    h = layer.lin(x).unflatten(1, (layer.heads, -1))
    as_source, as_target = (h * layer.att_src).sum(-1), (h * layer.att_dst).sum(-1)
    scores = gradops.gather(as_source, sources) + gradops.gather(as_target, targets)
    attention = gradops.segment_softmax(F.leaky_relu(scores, layer.negative_slope), targets)
    return gradops.gather_reduce(h, sources, targets, weight=attention).flatten(1) + layer.bias


def trainer(layers: nn.ModuleList, graph: Data, with_gradops: bool) -> Callable[[], Tensor]:
    """A function that takes one step, and returns the logits from before it."""
    optimizer = torch.optim.SGD(layers.parameters(), LEARNING_RATE)
    sides = [gradops.Segments(ids, graph.num_nodes) for ids in graph.edge_index]  # sorted once for all steps
    labels = graph.y.masked_fill(~graph.train_mask, -1)

    def apply(layer: GATConv, x: Tensor) -> Tensor:
        return attend(layer, x, *sides) if with_gradops else layer(x, graph.edge_index)

    def step() -> Tensor:
        optimizer.zero_grad()
        logits = apply(layers[1], F.elu(apply(layers[0], graph.x)))
        F.cross_entropy(logits, labels, ignore_index=-1).backward()
        optimizer.step()
        return logits.detach()

    return step


def milliseconds(step: Callable[[], Tensor], repeats: int = 7) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        step()[0, 0].item()  # which waits for a GPU
        times.append(1e3 * (time.perf_counter() - start))
    return sorted(times)[repeats // 2]


def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--copies", type=int, default=8192 if device == "cuda" else 512)
    copies = parser.parse_args().copies

    torch.manual_seed(0)
    club = AddSelfLoops()(KarateClub()[0]).to(device)
    first = GATConv(club.num_features, WIDTH, HEADS, add_self_loops=False)
    layers = nn.ModuleList([first, GATConv(HEADS * WIDTH, COMMUNITIES, add_self_loops=False)]).to(device)

    def both(graph: Data) -> list[Callable[[], Tensor]]:
        return [trainer(copy.deepcopy(layers), graph, with_gradops) for with_gradops in (True, False)]

    ours, theirs = (torch.stack([step() for _ in range(STEPS)]) for step in both(club))
    print(f"largest difference of the logits in {STEPS} steps: {(ours - theirs).abs().max():.7f}")
    for name, logits in ("gradops", ours), ("PyG", theirs):
        is_right = (logits[-1].argmax(1) == club.y)[~club.train_mask]
        print(f"held-out accuracy with {name}: {is_right.float().mean():.3f}")
    for graph in club, Batch.from_data_list([club] * copies):
        own, peer = map(milliseconds, both(graph))
        print(f"step on {graph.num_edges:,} edges: gradops {own:.2f} ms, PyG {peer:.2f} ms")


if __name__ == "__main__":
    main()
