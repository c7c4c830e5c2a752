"""Checks one benchmark's results, then times all its contenders in one run."""

import importlib.util
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor

from gradops._core.benchmarks import Benchmark, Peer
from gradops._core.cases import Draw, Function
from gradops._core.faults import Skip
from gradops.bench.timing import Call, as_graph, backward_as_graph, median_seconds, peak_bytes
from gradops.testing.compare import (
    assert_close,
    check_against_reference,
    differentiable,
    first_lines,
    relative_error,
    results_of,
)
from gradops.testing.samples import with_zero_gradients

OURS = "gradops"


@dataclass
class Timing:
    """One contender's seconds a call. `training` is forward and backward together."""

    forward: float | None = None
    training: float | None = None
    training_one_thread: float | None = None
    forward_graph: float | None = None
    training_graph: float | None = None
    peak_bytes: int | None = None
    error: float | None = None
    """A peer's relative distance from our checked result."""
    backward: float | None = None
    backward_one_thread: float | None = None
    backward_graph: float | None = None


@dataclass
class Result:
    name: str
    case: str
    limit: str
    timings: dict[str, Timing] = field(default_factory=dict)
    absent: dict[str, str] = field(default_factory=dict)
    """Why each peer that has no timing could not run."""

    def ratio(self, contender: str = OURS, kind: str = "forward", peer: str | None = None) -> float:
        """The contender's time over the limit's or a peer's: over one of the same kind, if it has one."""
        other = self.timings[peer or self.limit]
        plain = other.training if peer and kind.startswith("training") else other.forward
        if not peer and kind.endswith("graph"):
            plain = other.forward_graph or plain
        return getattr(self.timings[contender], kind) / (getattr(other, kind) or plain)

    def peers(self) -> list[str]:
        return [name for name in self.timings if name not in (OURS, self.limit)]


def measure(benchmark: Benchmark, device: torch.device) -> Result:
    """Raises `Mismatch`, before timing anything, if our result is wrong."""
    inputs = benchmark.inputs(Draw(device))
    out = _checked_result(benchmark, inputs)
    grad = _output_gradients(benchmark.function, inputs)
    result = Result(benchmark.name, benchmark.case, benchmark.limit.name)

    contenders = {OURS: _passes(benchmark.function, inputs, grad)}
    result.timings[OURS] = Timing()
    has_graphs = device.type == "cuda" and not benchmark.notes
    if benchmark.brief:
        contenders[OURS].pop("training")
    if has_graphs and (benchmark.limit.as_graph or not benchmark.brief):
        contenders[OURS] |= _with_less_host_time(contenders[OURS])
    if benchmark.backward_alone:
        forward = partial(_backward_of, benchmark.function, inputs, grad)
        contenders[OURS]["backward"] = backward = forward()
        if has_graphs:
            contenders[OURS]["backward_one_thread"] = partial(_on_this_thread, backward)
            contenders[OURS]["backward_graph"] = backward_as_graph(forward)
    for peer in benchmark.peers:
        if device.type in peer.devices and (passes := _try_peer(peer, inputs, out, grad, result)):
            passes = {"forward": passes["forward"]} if benchmark.brief else passes
            contenders[peer.name] = passes | (
                _with_less_host_time(passes) if has_graphs and peer.as_graph else {}
            )
    contenders[result.limit] = {"forward": benchmark.limit.prepare(*inputs)}
    result.timings[result.limit] = Timing()
    if trained := benchmark.limit.trained:
        passes = _passes(trained, inputs[:1], _output_gradients(trained, inputs[:1]))
        contenders[result.limit] = passes | contenders[result.limit]
    if has_graphs and (trained or benchmark.limit.as_graph):
        contenders[result.limit] |= _with_less_host_time(contenders[result.limit])

    calls = {(name, kind): call for name, passes in contenders.items() for kind, call in passes.items()}
    for (name, kind), seconds in median_seconds(calls, device).items():
        setattr(result.timings[name], kind, seconds)
    for name, passes in contenders.items():
        result.timings[name].peak_bytes = peak_bytes(passes.get("training", passes["forward"]), device)
    return result


def _checked_result(benchmark: Benchmark, inputs: Sequence[Tensor]) -> Tensor:
    function, expected, tolerance = benchmark.function, benchmark.expected, benchmark.tolerance
    if benchmark.is_detached:
        function = partial(_with_zero_gradients, function)
    if not (benchmark.is_derivative and expected):
        return check_against_reference(function, inputs, expected, (), tolerance)[0]
    out, right = function(*inputs), expected(*[x.double() if x.is_floating_point() else x for x in inputs])
    assert_close("the derivative", out, right, tolerance.bound(out.dtype, of_gradient=True))
    return out


def _with_zero_gradients(function: Function, *inputs: Tensor) -> Sequence[Tensor]:
    return with_zero_gradients(results_of(function(*inputs)), inputs)


def _passes(function: Function, inputs: Sequence[Tensor], grad: Sequence[Tensor]) -> dict[str, Call]:
    leaves = differentiable(inputs)
    wanted = [each for each in leaves if each.requires_grad]
    passes: dict[str, Call] = {"forward": partial(function, *inputs)}
    if any(each.requires_grad for each in _floating(function(*leaves))):
        passes["training"] = lambda: torch.autograd.grad(
            _floating(function(*leaves)), wanted, grad, allow_unused=True
        )
    return passes


def _backward_of(function: Function, inputs: Sequence[Tensor], grad: Sequence[Tensor]) -> Call:
    """Runs the forward pass once. Its leaves are its own, since a graph that lives ties them to a stream."""
    leaves = differentiable(inputs)
    outs, wanted = _floating(function(*leaves)), [each for each in leaves if each.requires_grad]
    return partial(torch.autograd.grad, outs, wanted, grad, retain_graph=True, allow_unused=True)


def _floating(result: Tensor | Sequence[Tensor]) -> list[Tensor]:
    return [each for each in results_of(result) if each.is_floating_point()]


def _output_gradients(function: Function, inputs: Sequence[Tensor]) -> list[Tensor]:
    return [Draw(out.device, out.dtype, seed=1).normal(*out.shape) for out in _floating(function(*inputs))]


def _with_less_host_time(passes: dict[str, Call]) -> dict[str, Call]:
    graphs = {f"{kind}_graph": as_graph(call) for kind, call in passes.items()}
    if "training" not in passes:
        return graphs
    return graphs | {"training_one_thread": partial(_on_this_thread, passes["training"])}


def _on_this_thread(call: Call) -> None:
    """Without the hand-over to autograd's GPU thread, which a model pays once for all its operators."""
    with torch.autograd.set_multithreading_enabled(False):
        call()


def not_installed(peer: Peer) -> str:
    return f"{peer.package} is not installed"


def _try_peer(
    peer: Peer, inputs: Sequence[Tensor], out: Tensor, grad: Sequence[Tensor], result: Result
) -> dict[str, Call]:
    if importlib.util.find_spec(peer.package) is None:
        result.absent[peer.name] = not_installed(peer)
        return {}
    try:
        passes = _passes(peer.function, inputs, grad)
        for call in passes.values():
            call()
        error = relative_error(results_of(peer.function(*inputs))[0], out) if peer.same_result else None
    except Exception as failure:  # many peers compile on first use, and fail in many ways
        result.absent[peer.name] = str(failure) if isinstance(failure, Skip) else first_lines(failure, 1)
        return {}
    result.timings[peer.name] = Timing(error=error)
    return passes
