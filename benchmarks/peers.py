"""Peers that the package cannot hold: a private name of torch, a page of the docs, and a part of a step."""

import logging
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path

import torch
from steps import plain_advantages
from torch import Tensor

from gradops._core.benchmarks import Benchmark, Peer, in_pytorch
from gradops._core.cases import Function
from gradops.kit import Operator
from gradops.recurrence.benchmarks import CELL, CHANNELS, NAME, ON_CPU, WIDE, cell
from gradops.testing.files import operators_in

TUTORIAL = Path(__file__).resolve().parents[1] / "examples" / "tutorial.py"


@cache
def _tutorial_operator() -> Operator:
    """Triton and Numba read the file when they first run, so it stays until the process ends."""
    path = Path(_folder().name, "tanh_rnn.py")
    path.write_bytes(subprocess.check_output([sys.executable, "-X", "utf8", TUTORIAL]))
    return next(each for each in operators_in(path) if isinstance(each, Operator))


_folder = cache(tempfile.TemporaryDirectory)


def tutorial_kernels(x: Tensor, w: Tensor) -> Tensor:
    """Its threads share out a batch, so the lanes are given as one."""
    return _tutorial_operator()(x.view(len(x), -1, CHANNELS), w[0, :CHANNELS]).view_as(x)


@cache
def _compiled_scan() -> Function:
    from torch._higher_order_ops.scan import scan

    logging.getLogger("torch._higher_order_ops.partitioner").disabled = True  # it prints every graph

    def outputs(x: Tensor, w: Tensor) -> Tensor:
        def step(h: Tensor, x_t: Tensor) -> tuple[Tensor, Tensor]:
            h, output = cell.step(h, x_t, w)
            return h.clone(), output.clone()  # scan refuses results that share memory, saved ones too

        # In torch 2.11 the gradients are wrong unless the initial state needs one too.
        return scan(step, 0 * w, x)[1]

    return torch.compile(outputs, fullgraph=True, dynamic=False)


def compiled_scan(x: Tensor, w: Tensor) -> Tensor:
    return _compiled_scan()(x, w.squeeze(0))


_OF_THE_CELL = Peer("tutorial", tutorial_kernels), Peer("compiled scan", compiled_scan)
PEERS = {
    **{(NAME, f"{CELL.label(size)}, time first"): _OF_THE_CELL for size in (WIDE, ON_CPU)},
    ("gae", "2,048 steps x 4,096 environments"): in_pytorch(plain_advantages),
}


def with_all_peers(benchmark: Benchmark) -> Benchmark:
    return replace(benchmark, peers=[*benchmark.peers, *PEERS.get((benchmark.name, benchmark.case), ())])
