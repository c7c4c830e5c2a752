"""Fills the disk caches of Triton and Inductor from several processes, before anything is timed."""

import multiprocessing
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor

import step_timing
import steps
import store
import torch
from peers import with_all_peers

from gradops._core.cases import Draw
from gradops.testing.compare import first_lines, run_with_gradients


def precompile(device: str, family: str, names: Sequence[str], jobs: int) -> None:
    """A failure, such as a GPU too small for all the jobs, only leaves that row to compile later."""
    with ProcessPoolExecutor(min(jobs, len(names)), multiprocessing.get_context("spawn")) as pool:
        for name, job in [(name, pool.submit(run_once, device, family, name)) for name in names]:
            if failure := job.exception():
                print(f"{name}: not compiled ahead, {first_lines(failure, 1)}", flush=True)


def run_once(device: str, family: str, name: str) -> None:
    row, draw = store.timed_rows(device)[family][name], Draw(store.DEVICES[device])
    torch.cuda.empty_cache()  # the last row's memory, which the other jobs need
    if family == steps.FAMILY:
        step_timing.checked_errors(step_timing.variants(row), *step_timing.model_and_batch(row, draw))
        return
    inputs = row.inputs(draw)
    compiled = [
        peer.function
        for peer in with_all_peers(row).peers
        if peer.name == "torch.compile" and draw.device.type in peer.devices
    ]
    for function in row.function, *compiled:
        function(*inputs)
        if not (row.brief or row.is_derivative or row.is_detached):
            run_with_gradients(function, inputs)
