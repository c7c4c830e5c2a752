"""DTensors and `group=` on a GPU. One rank is all that a single GPU allows."""

from functools import partial

import torch
import torch.distributed as dist
from support.ranks import Checks, run_on_ranks
from support.records import INFOS, sharded_calls
from support.wrappers import WRAPPERS
from test_dtensor import compare
from torch.distributed.tensor import DeviceMesh, Shard

import gradops
from gradops._core.cases import Draw
from gradops.testing.compare import run_with_gradients

CHECKS = Checks()


@CHECKS
def every_call_on_dtensors():
    mesh = DeviceMesh("cuda", [0])
    for call in sharded_calls([*INFOS.values(), *WRAPPERS], "cuda").values():
        compare(call, mesh, [[Shard(0)] if each.ndim else None for each in call.inputs])


@CHECKS
def the_embedding_loss_with_labels_from_the_host():
    x, labels = Draw("cuda", torch.bfloat16).normal(9, 3), [0, 1, 2] * 3
    losses = [gradops.nn.HistogramLoss(group=group) for group in (dist.group.WORLD, None)]
    torch.testing.assert_close(*[run_with_gradients(partial(loss, labels=labels), [x]) for loss in losses])


@CHECKS
def the_histogram_loss_never_waits():
    draw = Draw("cuda")
    for count in 5, 0:
        sides = [draw.uniform(count).requires_grad_(), draw.uniform(7).requires_grad_()]
        found = []
        # The first call with the group starts NCCL and compiles.
        for group, mode in (None, "default"), (dist.group.WORLD, "default"), (dist.group.WORLD, "error"):
            torch.cuda.set_sync_debug_mode(mode)
            loss = gradops.histogram_loss(*sides, group=group)
            found.append([loss, *torch.autograd.grad(loss, sides)])
        torch.cuda.set_sync_debug_mode("default")
        torch.testing.assert_close(found[-1], found[0])


def test_on_one_nccl_rank(gpu, tmp_path):
    run_on_ranks(__name__, 1, tmp_path, backend="nccl")
