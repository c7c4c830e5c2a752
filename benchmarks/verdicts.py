"""Judges a result against its targets."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import store
from targets import (
    LAYOUT_PERCENTILES,
    MOST_COMPILES,
    MOST_SECONDS_LOST,
    SECONDS_A_KERNEL,
    SECONDS_A_RECURRENCE,
    Targets,
    targets_of,
)

from gradops._core.benchmarks import SWEEP_LAYOUTS
from gradops.bench.cold import FirstCall
from gradops.bench.measure import OURS, Result
from gradops.bench.ragged import RaggedTraining
from gradops.recurrence import benchmarks as recurrences

# The names of a forward time and of a training time, for each way of calling.
EAGER, ONE_THREAD, GRAPH = (
    ("forward", "training"),
    ("forward", "training_one_thread"),
    ("forward_graph", "training_graph"),
)
Figure = Callable[[str, str], float]


class Verdict(NamedTuple):
    target: str
    is_met: bool | None
    """None if it cannot be judged, and then `figures` says why."""
    figures: str

    def __str__(self) -> str:
        if self.is_met is None:
            return f"{self.target}: not judged, {self.figures}"
        return f"{self.target}: {'met' if self.is_met else 'MISSED'} ({self.figures})"


def row_verdicts(device: str, row: store.Row) -> Iterator[Verdict]:
    if isinstance(row, FirstCall):
        return first_call_verdicts(row)
    if isinstance(row, RaggedTraining):
        return ragged_verdicts(row)
    return verdicts(row, targets_of(device, store.name_of(row)))


def verdicts(result: Result, targets: Targets) -> Iterator[Verdict]:
    ours = result.timings[OURS]

    def judge(target: str, figure: Figure, least: float = -math.inf, most: float = math.inf) -> Verdict:
        figures = [f"{figure(*EAGER):.2f}"]
        if ours.forward_graph:
            if figure(*ONE_THREAD) != figure(*EAGER):
                figures.append(f"{figure(*ONE_THREAD):.2f} on one thread")
            figures.append(f"{figure(*GRAPH):.2f} as a CUDA graph")
        judged = GRAPH if targets.as_graph and ours.forward_graph else EAGER
        return Verdict(target, least <= figure(*judged) <= most, ", ".join(figures))

    def backward_share(forward: str, both: str) -> float:
        return getattr(ours, both.replace("training", "backward")) / getattr(ours, forward)

    def backward(forward: str, both: str) -> float:
        if ours.backward:
            return result.ratio(OURS, both.replace("training", "backward"))
        return result.ratio(OURS, both) - result.ratio(OURS, forward)

    def beside(name: str, most: float, with_backward: bool) -> Verdict:
        target = f"target {most:g} x {name}, {'with backward' if with_backward else 'forward'}"
        if name not in result.timings:
            return Verdict(target, None, "that peer did not run")
        return judge(target, lambda *kinds: result.ratio(OURS, kinds[with_backward], name), most=most)

    ratios: dict[str, tuple[float | None, Figure]] = {
        "forward": (targets.forward, lambda forward, both: result.ratio(OURS, forward)),
        "backward": (targets.backward, backward),
        "both": (targets.both, lambda forward, both: result.ratio(OURS, both)),
    }
    for passes, (most, ratio) in ratios.items():
        if most:
            yield judge(f"{passes} target {most:g} x limit", ratio, most=most)
    if most := targets.backward_share:
        target = f"backward target {most:g} x forward"
        yield judge(target, backward_share, most=most)
    if targets.beside:
        yield beside(*targets.beside, with_backward=True)
    if targets.forward_beside:
        yield beside(*targets.forward_beside, with_backward=False)
    if lead := targets.lead:
        target = f"target {lead:g} x faster than every peer, with backward"
        if peers := [name for name in result.peers() if result.timings[name].training]:
            yield judge(
                target,
                lambda forward, both: min(1 / result.ratio(OURS, both, each) for each in peers),
                least=lead,
            )
        else:
            yield Verdict(target, None, "no peer ran")
    if most := targets.ms:
        target = f"target {most:g} ms with backward"
        yield judge(target, lambda forward, both: 1e3 * getattr(ours, both), most=most)
    if targets.mib and ours.peak_bytes is not None:
        peak = ours.peak_bytes / 2**20
        yield Verdict(f"memory target {targets.mib:g} MiB", peak <= targets.mib, f"{peak:.1f}")
    if targets.memory and ours.peak_bytes and (limit := result.timings[result.limit].peak_bytes):
        share = ours.peak_bytes / limit
        yield Verdict(f"memory target {targets.memory:g} x limit", share <= targets.memory, f"{share:.2f}")


def layout_ratios(sweep: str, results: Iterable[Result]) -> list[float]:
    return [each.ratio(OURS, "forward_graph") for each in results if each.name == sweep]


def layout_verdicts(sweep: str, results: Iterable[Result]) -> Iterator[Verdict]:
    """Only for the whole sweep."""
    if len(ratios := layout_ratios(sweep, results)) == SWEEP_LAYOUTS:
        for share, most in LAYOUT_PERCENTILES[sweep].items():
            ratio = float(np.percentile(ratios, share))
            yield Verdict(f"target {most:g} x limit for {share}% of them", ratio <= most, f"{ratio:.2f}")


def first_call_verdicts(call: FirstCall) -> Iterator[Verdict]:
    kernel, seconds = call.slowest()
    target = f"target {SECONDS_A_KERNEL:g} s a kernel"
    yield Verdict(target, seconds <= SECONDS_A_KERNEL, f"{seconds:.2f}, {kernel}")
    if call.name.startswith(recurrences.NAME):
        target = f"target {SECONDS_A_RECURRENCE:g} s in all"
        yield Verdict(target, call.seconds <= SECONDS_A_RECURRENCE, f"{call.seconds:.2f}")


def ragged_verdicts(run: RaggedTraining) -> Iterator[Verdict]:
    yield Verdict(f"target {MOST_COMPILES} compiles", run.compiles <= MOST_COMPILES, str(run.compiles))
    if most := MOST_SECONDS_LOST.get(run.name):
        yield Verdict(f"target {most:g} s lost", run.seconds_lost <= most, f"{run.seconds_lost:.1f}")
