"""A tour of gradops: nine small jobs, each of which learns something through its gradients.

Every job prints its result beside a baseline or the known answer, and draws one panel of a picture.
Nothing is downloaded. The jobs themselves are in demo_jobs.py.
"""

import argparse
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from demo_jobs import JOBS
from matplotlib.figure import Figure

import gradops


def show(status: str) -> None:
    """The next line overwrites it. Only a terminal can do that, so a pipe or a file gets none."""
    if sys.stdout.isatty():
        print(f"{status:<40}", end="\r", flush=True)


@contextmanager
def running_clock() -> Iterator[None]:
    """Counts the seconds from another thread, since compiling a kernel holds up this one."""
    start, finished = time.monotonic(), threading.Event()

    def tick() -> None:
        while not finished.wait(0.5):
            show(f"      compiling and training: {time.monotonic() - start:.0f} s")
        show("")

    clock = threading.Thread(target=tick)
    clock.start()
    try:
        yield
    finally:
        finished.set()
        clock.join()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("demo.png"), help="where to save the picture")
    output = parser.parse_args().output
    output.parent.mkdir(parents=True, exist_ok=True)

    torch.set_num_threads(1)  # with tensors this small, more threads mostly wait for each other
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    print(f"Device: {device}. Backend: {gradops.active_backend(device)}.")
    print("The first run spends most of its time compiling kernels, which are then cached.")

    figure = Figure(figsize=(13, 11.5), layout="constrained")  # without pyplot, no display is needed
    panels = figure.subplots(3, 3, gridspec_kw={"hspace": 0.06, "wspace": 0.04}).flat
    for number, (job, axes) in enumerate(zip(JOBS, panels, strict=True), 1):
        print(f"\n[{number}/{len(JOBS)}] {job.title}, with {job.functions}", flush=True)
        torch.manual_seed(0)
        with running_clock():
            result = job.run(device, axes)
        print(f"      {result.measure}")
        for name, value in result.values.items():
            print(f"      {value:10.3f}  {name}")
        axes.set_title(f"{job.title}\n{job.functions}", fontsize=11)
    figure.savefig(output, dpi=100)
    print(f"\nSaved {output}. For a job of your own, start from the table in README.md.")


if __name__ == "__main__":
    main()
