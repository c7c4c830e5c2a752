"""The filters' two primitives. The derivatives of each are made of both, so every order runs on kernels."""

from collections.abc import Mapping
from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from gradops._core.arguments import at_least_float32, widest_float
from gradops._core.definition import like_first
from gradops._core.saved import Saved
from gradops.kit import Operator
from gradops.ops.primitive import primitive
from gradops.ops.scan.filters import reference


def check_denominator(a: Tensor) -> None:
    if not a[..., 0].all():
        raise ValueError(
            "a[0] must not be 0, since the coefficients are divided by it. In sections it is column 3"
        )


def _filtered(x: Tensor, b: Tensor, a: Tensor, reverse: bool, dtype: torch.dtype | None = None) -> Tensor:
    return linear_filter(x, b, a, None, reverse, dtype or widest_float(x.device))[0]


def _one_like(a: Tensor) -> Tensor:
    return a.new_ones([1] * a.ndim)


def _resized(tensor: Tensor, length: int) -> Tensor:
    """Cut, or padded with zeros."""
    return pad(tensor, (0, length - tensor.shape[-1]))


def _output(saved: Saved) -> Tensor:
    """Half precision has too few digits for the derivative by a, so such an output is worked out again."""
    if saved.dtype == at_least_float32(saved.dtype):
        return saved.out
    return linear_filter(saved.x, saved.b, saved.a, saved.initial, saved.reverse, torch.float32)[0]


def _with_state(saved: Saved, grad: Tensor | None, grad_state: Tensor) -> Tensor:
    """A gradient for `order` more outputs, whose steps have no input. It does what the state's would."""
    if grad is None:
        grad = grad_state.new_zeros(saved.shapes["x"])
    return torch.cat(
        [grad.to(grad_state.dtype), _filtered(grad_state, saved.a, _one_like(saved.a), True)], -1
    )


def _by_coefficients(saved: Saved, grad: Tensor) -> dict[str, Tensor]:
    signals = {"b": saved.x} if "b" in saved.wanted else {}
    if "a" in saved.wanted:
        signals["a"] = _output(saved)
    if grad.shape[-1] != saved.shapes["x"][-1]:
        signals = {name: _resized(signal, grad.shape[-1]) for name, signal in signals.items()}

    def products(name: str, other: Tensor | None = None) -> Tensor:
        return lagged_products(grad, signals[name], other, saved.a, saved.shapes[name][-1], saved.reverse)

    if len(signals) == 2 and saved.shapes["b"][-1] == saved.shapes["a"][-1]:  # then one pass serves both
        found = dict(zip(signals, products("b", signals["a"]).unbind(-2), strict=True))
    else:
        found = {name: products(name).squeeze(-2) for name in signals}
    return {name: -each if name == "a" else each for name, each in found.items()}


def _derivative(saved: Saved, grad: Any, grad_state: Tensor | None) -> dict[str, Tensor]:
    if grad_state is not None:
        grad = _with_state(saved, grad, grad_state)
    found, length = _by_coefficients(saved, grad), saved.shapes["x"][-1]
    if "x" in saved.wanted:
        # Not B of the result of 1 / A, which for a high-pass is so large that its rounding would remain.
        by_x = _filtered(grad, saved.b, saved.a, not saved.reverse, saved.x.dtype)
        found["x"] = by_x if grad_state is None else by_x[..., :length]
    if "initial" in saved.wanted:
        by_sum = _filtered(grad, _one_like(saved.a), saved.a, True)
        found["initial"] = _resized(by_sum, saved.shapes["initial"][-1])
    return found


def _tangent(saved: Saved, tangents: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
    """A dy = B dx + d(initial) + dB x - dA y, so each term is a filter with the same a."""
    terms = []
    if "x" in tangents or "initial" in tangents:
        moved = tangents["x"] if "x" in tangents else torch.zeros_like(saved.x)
        terms.append((moved, saved.b, tangents.get("initial")))
    if "b" in tangents:
        terms.append((saved.x, tangents["b"], None))
    if "a" in tangents:
        terms.append((_output(saved), -tangents["a"], None))
    dtype = saved.dtype if len(terms) == 1 else saved.state.dtype
    outs, states = zip(
        *[linear_filter(x, b, saved.a, initial, saved.reverse, dtype) for x, b, initial in terms], strict=True
    )
    return reduce(torch.add, outs), reduce(
        torch.add, [_resized(each, saved.state.shape[-1]) for each in states]
    )


def _products_derivative(saved: Saved, weights: Tensor) -> dict[str, Tensor]:
    """The weighted products are the sum of grad times the signals, each filtered with its weights as b."""
    taps = dict(zip(("x", "y"), weights.unbind(-2), strict=False))
    found = {
        name: _filtered(saved.grad, b, saved.a, not saved.reverse, getattr(saved, name).dtype)
        for name, b in taps.items()
        if name in saved.wanted
    }
    if "grad" in saved.wanted or "a" in saved.wanted:
        terms = [_filtered(getattr(saved, name), b, saved.a, saved.reverse) for name, b in taps.items()]
        found["grad"] = total = reduce(torch.add, terms)
    if "a" in saved.wanted:
        found["a"] = -lagged_products(saved.grad, total, None, saved.a, saved.a.shape[-1], saved.reverse)[
            ..., 0, :
        ]
    return {name: found[name] for name in saved.wanted}


def _products_tangent(saved: Saved, tangents: Mapping[str, Tensor]) -> Tensor:
    terms = []
    if "grad" in tangents:
        terms.append((tangents["grad"], saved.x, saved.y))
    if "a" in tangents:
        terms.append((_filtered(saved.grad, -tangents["a"], saved.a, not saved.reverse), saved.x, saved.y))
    if "x" in tangents or "y" in tangents:
        x, y = (
            tangents.get(name) if name in tangents or signal is None else torch.zeros_like(signal)
            for name, signal in (("x", saved.x), ("y", saved.y))
        )
        terms.append((saved.grad, x, y))
    return reduce(torch.add, [lagged_products(*each, saved.a, saved.lags, saved.reverse) for each in terms])


def _out_of(x: Tensor, b: Tensor, a: Tensor, initial: Any, reverse: bool, dtype: torch.dtype) -> Tensor:
    return x.new_empty(x.shape, dtype=dtype)


def _state_of(x: Tensor, b: Tensor, a: Tensor, *others: Any) -> Tensor:
    order = torch.sym_max(b.shape[-1], a.shape[-1]) - 1
    return x.new_empty((*x.shape[:-1], order), dtype=widest_float(x.device))


def _products_of(grad: Tensor, x: Tensor, y: Tensor | None, a: Tensor, lags: int, reverse: bool) -> Tensor:
    return x.new_empty((*x.shape[:-1], 1 if y is None else 2, lags), dtype=widest_float(x.device))


linear_filter: Operator = primitive(
    reference.linear_filter,
    output={"out": _out_of, "state": _state_of},
    derivative=_derivative,
    saves=lambda call: {"state": False, "out": "a" in call.wanted},
    tangent=_tangent,
    check_values=lambda x, b, a, *others: check_denominator(a),
)

lagged_products: Operator = primitive(
    reference.lagged_products,
    output=_products_of,
    derivative=_products_derivative,
    saves=lambda call: {"out": False},
    tangent=_products_tangent,
)


def filter_sections(x: Tensor, sections: Tensor, initial: Tensor | None) -> tuple[Tensor, Tensor]:
    """One filter after another, with float64 between them, and their last states."""
    y, states, last = x, [], sections.shape[-2] - 1
    for place, section in enumerate(sections.unbind(-2)):
        start = None if initial is None else initial[..., place, :]
        dtype = x.dtype if place == last else widest_float(x.device)
        y, state = linear_filter(y, *section.split(3, -1), start, False, dtype)
        states.append(state)
    return y, torch.stack(states, -2)


def _states_of(x: Tensor, sections: Tensor, initial: Any) -> Tensor:
    return x.new_empty((*x.shape[:-1], sections.shape[-2], 2), dtype=widest_float(x.device))


# The same bits, with nothing in memory between the sections. It serves the CPU when no gradient is wanted.
filter_sections_at_once: Operator = primitive(
    filter_sections,
    output={"out": like_first, "state": _states_of},
    gpu=None,
    check_values=lambda x, sections, initial: check_denominator(sections[..., 3:]),
)
