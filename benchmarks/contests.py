"""Holds our times against a peer's or a limit's, and explains those that we lose."""

from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple

import store
from step_timing import COUNTERPARTS, PLAIN

from gradops.bench.measure import OURS, Result

# A peer that is nearer than this is level with us.
NOISE = 1.03

_HOST_TIME = "Host time, which a CUDA graph removes"
_NEAR_A_COPY = "Both run at about the speed of memory"
_PAGE_FAULTS = "Page faults: whichever call is handed used memory wins"
# By device, row and pass.
CAUSES = {
    "gpu, isotonic_regression, *": "On long rows, each level of joins leaves most of the GPU idle",
    "gpu, soft_ndcg, 8 x 20,000, forward": "Most entries are relevant, so few pairs are saved",
    "gpu, gather, single elements, *, training": "We sort, for repeatable bits, where the peer uses atomics",
    "gpu, linear_scan, *, last dim, *": _NEAR_A_COPY,
    "gpu, masked_softmax, bias *": _NEAR_A_COPY,
    "gpu, softmax_layouts, * x 1, *": _NEAR_A_COPY,
    "gpu, gather, 10,000 x 16 *, 10,000 Zipf, training": "Atomics on a frequent row wait for each other",
    "gpu, recurrence, tanh cell, *, forward": "Probably the tutorial's shorter tanh",
    "cpu, gather, 65,536 x 32 *": _PAGE_FAULTS,
    "cpu, gather, * x 768 *, forward": _NEAR_A_COPY,
    "cpu, gather, * x 768 *, training": _PAGE_FAULTS,
    "cpu, segment_reduce, *, training": _PAGE_FAULTS,
}


class Contest(NamedTuple):
    """Two times of one row, taken in the same way."""

    result: Result
    rival: str
    passes: str
    """`forward`, or `training` for both passes."""
    as_graph: bool
    own: str = OURS

    def seconds(self, contender: str) -> float | None:
        return getattr(self.result.timings[contender], self.passes + "_graph" * self.as_graph)

    @property
    def ours(self) -> float | None:
        return self.seconds(self.own)

    @property
    def theirs(self) -> float | None:
        return self.seconds(self.rival)


def judged(result: Result, rival: str, passes: str) -> Contest:
    """As CUDA graphs where both sides have one, and else as eager calls."""
    graphs = Contest(result, rival, passes, as_graph=True)
    return graphs._replace(as_graph=bool(graphs.ours and graphs.theirs))


def with_best_peer(result: Result, leaving_out: Collection[str] = ()) -> Contest | None:
    """Both passes, against the peer whose eager call is fastest."""
    peers = [name for name in result.peers() if result.timings[name].training and name not in leaving_out]
    best = min(peers, key=lambda name: result.timings[name].training, default=None)
    return judged(result, best, "training") if best else None


def losses(result: Result) -> Iterator[Contest]:
    """Every pass and way of timing in which a peer is faster."""
    is_step = result.limit == PLAIN
    for own, rival in COUNTERPARTS.items() if is_step else [(OURS, peer) for peer in result.peers()]:
        for passes in "forward", "training":
            for as_graph in True, False:
                contest = Contest(result, rival, passes, as_graph, own)
                if contest.ours and contest.theirs and contest.ours > NOISE * contest.theirs:
                    yield contest


def cause_of(device: str, loss: Contest) -> str:
    name = f"{device}, {store.name_of(loss.result)}, {loss.passes}"
    if _is_host_time(loss):
        return _HOST_TIME
    return next((cause for pattern, cause in CAUSES.items() if fnmatchcase(name, pattern)), "Not known")


def _is_host_time(loss: Contest) -> bool:
    """Whether the host takes most of our call, or a clear share without which we would be ahead."""
    graphs = loss._replace(as_graph=True)
    if not graphs.ours:
        return False
    hosts_share = 1 - graphs.ours / loss.ours
    return hosts_share > 0.5 or (hosts_share > 0.05 and graphs.ours < (graphs.theirs or loss.theirs))
