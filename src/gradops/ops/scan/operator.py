"""The scan primitives. Tangents are scans, and adjoints scans the other way, so all run on the kernels."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from gradops._core.definition import like_first
from gradops._core.layout import resized
from gradops._core.saved import Saved
from gradops.kit import Operator
from gradops.ops.primitive import primitive
from gradops.ops.scan import onnx, reference
from gradops.ops.scan.links import Links
from gradops.ops.scan.reference import conjugate, state_type

Tangents = Mapping[str, Tensor]


def _links(saved: Saved) -> Links:
    return Links(saved.dones, saved.dim, saved.reverse, saved.starts)


def _options(saved: Saved) -> tuple[int, bool, bool, bool]:
    return saved.dim, saved.reverse, saved.starts, saved.log_gates


def _widened(tensor: Tensor) -> Tensor:
    return tensor.to(state_type(tensor))


def _times_slope(saved: Saved, values: Tensor, states: Tensor) -> Tensor:
    """The values times each gate's derivative by the argument `gates`, in a type for the states."""
    if not saved.log_gates:
        return values.to(states.dtype)
    return (values * _widened(saved.gates).exp()).to(state_type(states))


def _scan_derivative(saved: Saved, grad: Tensor) -> dict[str, Tensor]:
    gates, dones = saved.gates, saved.dones
    if gates is None:
        found = {
            "x": scan(
                grad, None, dones, None, saved.discount, saved.dim, not saved.reverse, saved.starts, False
            )
        }
    elif "gates" in saved.wanted:
        by_x, by_gates = scan_backward(grad, gates, dones, saved.initial, saved.out, *_options(saved))
        found = {"x": by_x, "gates": by_gates}
    else:
        found = {"x": scan_backward(grad, gates, dones, None, None, *_options(saved))[0]}
    if "initial" in saved.wanted:
        found["initial"] = _initial_gradient(saved, found["x"])
    return found


def _initial_gradient(saved: Saved, by_x: Tensor) -> Tensor:
    links = _links(saved)
    by_first = links.unless_cut_from_initial(_widened(links.first_step(by_x)))
    if saved.gates is None:
        return by_first * saved.discount
    gate = links.unless_cut_from_initial(_widened(links.first_step(saved.gates)))
    return by_first * (gate.exp() if saved.log_gates else gate.conj())


def _with_state_derivative(saved: Saved, grad: Tensor | None, of_state: Tensor | None) -> dict[str, Tensor]:
    if of_state is None:
        return _scan_derivative(saved, grad)  # type: ignore[arg-type]
    links, steps = _links(saved), saved.shapes["x"][saved.dim]
    if steps == 0:
        return {"initial": of_state} if "initial" in saved.wanted else {}
    if grad is None:
        grad = of_state.new_zeros(()).expand(saved.shapes["x"])
    others = grad.narrow(saved.dim, int(saved.reverse), steps - 1)
    return _scan_derivative(saved, links.joined(others, (links.last_step(grad) + of_state).to(grad.dtype)))


def _tangent_arguments(saved: Saved, tangents: Tangents) -> tuple[Any, ...]:
    """Those of the scan that gives the tangent: a change of a gate acts as one more input."""
    inputs = tangents.get("x")
    if "gates" in tangents:
        by_gate = _times_slope(saved, tangents["gates"], saved.out)
        by_gates = _links(saved).times_earlier(by_gate, saved.out, saved.initial)
        inputs = by_gates if inputs is None else inputs + by_gates
    elif inputs is None:
        inputs = torch.zeros_like(saved.out)
    return inputs, saved.gates, saved.dones, tangents.get("initial"), saved.discount, *_options(saved)


def _backward_derivative(saved: Saved, of_x: Tensor | None, of_gates: Tensor | None) -> dict[str, Tensor]:
    """by_x solves a triangular system in the gates, and by_gates is by_x times the earlier states."""
    by_x, links = saved.by_x, _links(saved)
    total, found = of_x, {}
    if of_gates is not None and saved.states is not None:
        of_gates = _times_slope(saved, of_gates, by_x)
        of_by_x = links.times_earlier(of_gates, saved.states, saved.initial)
        total = of_by_x if of_x is None else of_x + of_by_x
        weighted = of_gates.conj() * by_x
        found["states"] = links.later(weighted)
        if saved.initial is not None:
            found["initial"] = links.unless_cut_from_initial(_widened(links.first_step(weighted)))
    elif total is None:
        return {}
    found["grad"] = scan(total, saved.gates, saved.dones, None, 1.0, *_options(saved))
    if "gates" in saved.wanted:
        found["gates"] = links.times_earlier(_times_slope(saved, by_x, by_x), found["grad"].conj())
        if saved.log_gates and "states" in found:  # the slope has a derivative too
            found["gates"] = found["gates"] + links.times_earlier(weighted, saved.states, saved.initial)
    return found


def _backward_tangent(saved: Saved, tangents: Tangents) -> tuple[Tensor, Tensor]:
    by_x, links, states, initial = saved.by_x, _links(saved), saved.states, saved.initial
    grad = tangents["grad"] if "grad" in tangents else torch.zeros_like(by_x)
    if "gates" in tangents:
        weighted = _times_slope(saved, tangents["gates"], by_x).conj() * by_x
        grad = grad + links.later(weighted)
    moved_x, moved_gates = scan_backward(grad, saved.gates, saved.dones, initial, states, *_options(saved))
    if states is None:
        return moved_x, moved_gates
    terms = []
    if "states" in tangents or "initial" in tangents:
        moved_states = tangents["states"] if "states" in tangents else torch.zeros_like(states)
        weights, moved_initial = _times_slope(saved, by_x, by_x), conjugate(tangents.get("initial"))
        terms.append(links.times_earlier(weights, moved_states.conj(), moved_initial))
    if saved.log_gates and "gates" in tangents:
        terms.append(links.times_earlier(weighted, states, initial))
    return moved_x, sum((term.sum_to_size(moved_gates.shape) for term in terms), moved_gates)


def _state(
    x: Tensor, gates: Any, dones: Any, initial: Any, discount: float, dim: int, *others: Any
) -> Tensor:
    return x.new_empty(resized(x.shape, dim, 1), dtype=state_type(x))


def _gate_gradient(
    grad: Tensor, gates: Tensor, dones: Any, initial: Any, states: Tensor | None, dim: int, *others: Any
) -> Tensor:
    steps = 0 if states is None else gates.shape[dim]
    is_final = states is not None and gates.shape == grad.shape  # else autograd has yet to sum it
    return grad.new_empty(resized(grad.shape, dim, steps), dtype=grad.dtype if is_final else state_type(grad))


def _saves(call: Saved) -> dict[str, bool]:
    learns_gates = "gates" in call.wanted
    return {"x": False, "initial": learns_gates, "out": learns_gates}


scan: Operator = primitive(
    reference.scan,
    output=like_first,
    derivative=_scan_derivative,
    tangent=lambda saved, tangents: scan(*_tangent_arguments(saved, tangents)),
    onnx=onnx.scan,
    saves=_saves,
)

scan_with_state: Operator = primitive(
    reference.scan_with_state,
    output={"out": like_first, "state": _state},
    derivative=_with_state_derivative,
    tangent=lambda saved, tangents: scan_with_state(*_tangent_arguments(saved, tangents)),
    onnx=onnx.scan_with_state,
    saves=lambda call: _saves(call) | {"state": False},
)

scan_backward: Operator = primitive(
    reference.scan_backward,
    output={"by_x": like_first, "by_gates": _gate_gradient},
    derivative=_backward_derivative,
    tangent=_backward_tangent,
    saves=lambda call: {"grad": False, "by_gates": False},
)
