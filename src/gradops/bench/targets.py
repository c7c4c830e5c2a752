"""Judges a benchmark's result against its targets."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from gradops.bench.measure import OURS, Result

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
    """By eager calls. None if it cannot be judged, and then `figures` says why."""
    figures: str

    def __str__(self) -> str:
        if self.is_met is None:
            return f"{self.target}: not judged, {self.figures}"
        return f"{self.target}: {'met' if self.is_met else 'MISSED'} ({self.figures})"


def verdicts(result: Result) -> Iterator[Verdict]:
    ours = result.timings[OURS]

    def judge(target: str, figure: Figure, least: float = -math.inf, most: float = math.inf) -> Verdict:
        figures = [f"{figure(*EAGER):.2f}"]
        if ours.forward_graph:
            if figure(*ONE_THREAD) != figure(*EAGER):
                figures.append(f"{figure(*ONE_THREAD):.2f} on one thread")
            figures.append(f"{figure(*GRAPH):.2f} as a CUDA graph")
        return Verdict(target, least <= figure(*EAGER) <= most, ", ".join(figures))

    ratios: dict[str, tuple[float | None, Figure]] = {
        "forward": (result.target, lambda forward, both: result.ratio(OURS, forward)),
        "backward": (
            result.backward_target,
            lambda forward, both: result.ratio(OURS, both) - result.ratio(OURS, forward),
        ),
        "both": (result.training_target, lambda forward, both: result.ratio(OURS, both)),
    }
    for passes, (most, ratio) in ratios.items():
        if most:
            yield judge(f"{passes} target {most:g} x limit", ratio, most=most)
    if lead := result.speedup_target:
        target = f"target {lead:g} x faster than every peer, with backward"
        if peers := [seconds for name in result.peers() if (seconds := result.timings[name].training)]:
            yield judge(target, lambda forward, both: min(peers) / getattr(ours, both), least=lead)
        else:
            yield Verdict(target, None, "no peer ran")
    if result.seconds_target:
        most = 1e3 * result.seconds_target
        target = f"target {most:g} ms with backward"
        yield judge(target, lambda forward, both: 1e3 * getattr(ours, both), most=most)
    if result.memory_target and ours.peak_bytes is not None:
        target = f"memory target {result.memory_target / 2**20:g} MiB"
        yield Verdict(target, ours.peak_bytes <= result.memory_target, f"{ours.peak_bytes / 2**20:.1f}")
