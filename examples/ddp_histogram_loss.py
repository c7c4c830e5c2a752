"""Train the digits embedding on several processes, each of which holds a part of every batch.

    torchrun --standalone --nproc-per-node 2 examples/ddp_histogram_loss.py

With `group=`, the histogram loss also counts the pairs whose images are on different ranks, so the
gradients are those of one process on the whole batch.
"""

import copy
import os

import torch
import torch.distributed as dist
from digits_embedding import EMBEDDING_SIZE, cosine_similarities, load_images, report
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from training import Split, batches, perceptron

import gradops

STEPS, BATCH_SIZE = 600, 128


def join_group() -> torch.device:
    """A GPU for each process if this machine has enough, and otherwise the CPU."""
    if torch.cuda.device_count() < int(os.environ["LOCAL_WORLD_SIZE"]):
        dist.init_process_group("gloo")
        return torch.device("cpu")
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    dist.init_process_group("nccl")
    return device


def backward(model: nn.Module, data: Split, rows: Tensor, group: dist.ProcessGroup | None) -> None:
    """Every rank draws the same rows, and takes its own part of them. The parts need not be equal."""
    if group is not None:
        rows = rows.tensor_split(group.size())[group.rank()]
    model.zero_grad()
    gradops.embedding_histogram_loss(model(data.train_x[rows]), data.train_y[rows], group=group).backward()


def gradient_difference(model: DistributedDataParallel, data: Split, rows: Tensor) -> float:
    """How far the ranks' gradient is from that of one process, relative to its length."""
    alone = copy.deepcopy(model.module)
    backward(model, data, rows, dist.group.WORLD)
    backward(alone, data, rows, None)
    ours, truth = (torch.cat([each.grad.flatten() for each in net.parameters()]) for net in (model, alone))
    return ((ours - truth).norm() / truth.norm()).item()


def main() -> None:
    device = join_group()
    data = load_images(device)
    network = perceptron(data.train_x.shape[1], 128, EMBEDDING_SIZE, device)
    model, steps = DistributedDataParallel(network), batches(data, STEPS, BATCH_SIZE)
    before = cosine_similarities(network(data.test_x).detach())
    difference = gradient_difference(model, data, steps[0])

    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    for rows in steps:
        backward(model, data, rows, dist.group.WORLD)
        optimizer.step()

    if dist.get_rank() == 0:
        print(f"{dist.get_world_size()} ranks on {dist.get_backend()} share batches of {BATCH_SIZE} digits")
        print(f"  first gradient's relative difference from one process: {difference:.8f}")
        report("before training", before, data.test_y)
        report("after training", cosine_similarities(network(data.test_x).detach()), data.test_y)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
