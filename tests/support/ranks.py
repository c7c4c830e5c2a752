"""Runs a test module's checks on real processes, which start once and meet over loopback."""

import importlib
import os
import subprocess
import sys
import time
import traceback
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
ENVIRONMENT = {"GLOO_SOCKET_IFNAME": LOOPBACK, "NCCL_SOCKET_IFNAME": LOOPBACK, "OMP_NUM_THREADS": "1"}


class Checks(dict):
    """Functions that every rank runs, in order. As a decorator it adds one."""

    def __call__(self, function):
        self[function.__name__] = function
        return function


def run_on_ranks(module, count, folder, backend="gloo", seconds=600):
    """Fails with every one of the module's `CHECKS` that fails on any rank.

    They make one test, since pytest's workers would each start the ranks anew.
    """
    deadline, processes = time.monotonic() + seconds, []
    environment = os.environ | ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(sys.path)}
    try:
        for rank in range(count):
            command = [sys.executable, "-m", __name__, module, backend, str(rank), str(count), folder]
            with (folder / f"{rank}.log").open("w") as log:
                processes.append(subprocess.Popen(command, env=environment, stderr=log))
        for process in processes:
            process.wait(deadline - time.monotonic())
    finally:
        for process in processes:
            process.kill()
    logs = [
        (folder / f"{rank}.log").read_text() for rank, process in enumerate(processes) if process.returncode
    ]
    assert not logs, "\n".join(logs)


def _be_a_rank(module, backend, rank, count, folder):
    checks, failed = importlib.import_module(module).CHECKS, []
    store = dist.FileStore(str(folder / "store"), count)
    if backend == "nccl":
        torch.cuda.set_device(rank)
    dist.init_process_group(backend, store=store, rank=rank, world_size=count, timeout=timedelta(seconds=300))
    for name, check in checks.items():
        try:
            check()
        except BaseException:  # pytest's own failures are no Exception
            failed.append(name)
            print(f"{name} failed on rank {rank}: {traceback.format_exc()}", file=sys.stderr)
    dist.barrier()
    dist.destroy_process_group()
    sys.exit(f"Rank {rank} failed {failed}" if failed else 0)


if __name__ == "__main__":
    module, backend, rank, count, folder = sys.argv[1:]
    _be_a_rank(module, backend, int(rank), int(count), Path(folder))
