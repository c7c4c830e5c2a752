"""The activations and their derivatives, as torch's own kernels compute them.

Its decompositions would do for most, but the first of those imports its compiler, which takes seconds.
"""

import math
from collections.abc import Callable

from gradops.recurrence.values import Value, apply, times, where

_GELU_SLOPE, _GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715
_SIXTH = 0.1666666716337204  # torch has float32's in float64 too


def _log_sigmoid(x: Value) -> Value:
    return apply("minimum", x, 0) - apply("log1p", apply("exp", -abs(x)))


def _log_sigmoid_backward(grad: Value, x: Value, workspace: Value) -> Value:
    decay = apply("exp", -abs(x))
    return grad * (where(x < 0, 1, decay) / (1 + decay))


def _logit(x: Value, eps: float | None = None) -> Value:
    if eps is not None and eps >= 0:
        x = where(x < eps, eps, where(x > 1 - eps, 1 - eps, x))
    return apply("log", x / (1 - x))


def _logit_backward(grad: Value, x: Value, eps: float | None = None) -> Value:
    if eps is None or eps < 0:
        return grad / where((x < 0) | (x > 1), math.nan, abs(x * (1 - x)))
    return where((x < eps) | (x > 1 - eps), 0, grad / (x * (1 - x)))


def _softplus(x: Value, beta: float = 1, threshold: float = 20) -> Value:
    scaled = times(x, beta)
    return where(scaled > threshold, x, times(apply("log1p", apply("exp", scaled)), 1 / beta))


def _softplus_backward(grad: Value, x: Value, beta: float, threshold: float) -> Value:
    growth = apply("exp", scaled := times(x, beta))
    return grad * where(scaled > threshold, 1, growth / (growth + 1))


def _elu(x: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Value:
    return where(x < 0, times(apply("expm1", times(x, input_scale)), alpha * scale), times(x, scale))


def _elu_backward(
    grad: Value, alpha: float, scale: float, input_scale: float, is_result: bool, x: Value
) -> Value:
    slope = x + alpha * scale if is_result else times(apply("exp", times(x, input_scale)), alpha * scale)
    return grad * where(x <= 0, times(slope, input_scale), scale)


def _gelu_curve(x: Value, approximate: str) -> Value:
    """It rises from -1 to 1."""
    if approximate == "tanh":
        return apply("tanh", _GELU_SLOPE * (x + _GELU_CUBIC * (x * x * x)))
    return apply("erf", x * math.sqrt(0.5))


def _gelu_backward(grad: Value, x: Value, approximate: str = "none") -> Value:
    curve = _gelu_curve(x, approximate)
    if approximate == "tanh":
        bell = (1 - curve * curve) * (1 + 3 * _GELU_CUBIC * (x * x))
    else:
        bell = apply("exp", -0.5 * (x * x))
    return grad * (0.5 * (1 + curve + _GELU_SLOPE * x * bell))


def _ramp(x: Value) -> Value:
    return apply("minimum", apply("maximum", x + 3, 0), 6)


def _beyond(kept: Value, x: Value, limit: float = 0.5) -> Value:
    return where(abs(x) <= limit, 0, kept)


ACTIVATIONS: dict[str, Callable[..., Value]] = {
    "relu": lambda x: apply("maximum", x, 0),
    "threshold": lambda x, threshold, value: where(x <= threshold, value, x),
    "threshold_backward": lambda grad, x, threshold: where(x <= threshold, 0, grad),
    "leaky_relu": lambda x, slope=0.01: where(x > 0, x, x * slope),
    "leaky_relu_backward": lambda grad, x, slope, is_result: where(x > 0, grad, grad * slope),
    "tanh_backward": lambda grad, y: grad * (1 - y * y),
    "sigmoid": lambda x: 1 / (1 + apply("exp", -x)),
    "sigmoid_backward": lambda grad, y: grad * (1 - y) * y,
    "log_sigmoid_forward": _log_sigmoid,
    "log_sigmoid_backward": _log_sigmoid_backward,
    "logit": _logit,
    "logit_backward": _logit_backward,
    "softplus": _softplus,
    "softplus_backward": _softplus_backward,
    "elu": _elu,
    "celu": lambda x, alpha=1: _elu(x, alpha, 1, 1 / alpha),
    "elu_backward": _elu_backward,
    "silu": lambda x: x / (1 + apply("exp", -x)),
    "mish": lambda x: x * apply("tanh", apply("log1p", apply("exp", x))),
    "gelu": lambda x, approximate="none": 0.5 * x * (1 + _gelu_curve(x, approximate)),
    "gelu_backward": _gelu_backward,
    "hardtanh_backward": lambda grad, x, min, max: where((x <= min) | (x >= max), 0, grad),
    "hardsigmoid": lambda x: _ramp(x) / 6,
    "hardsigmoid_backward": lambda grad, x: where(abs(x) < 3, grad * _SIXTH, 0),
    "hardswish": lambda x: x * _ramp(x) / 6,
    "hardswish_backward": lambda grad, x: where(x <= -3, 0, grad * where(x < 3, x / 3 + 0.5, 1)),
    "hardshrink": lambda x, limit=0.5: _beyond(x, x, limit),
    "softshrink": lambda x, limit=0.5: _beyond(x - apply("copysign", limit, x), x, limit),
    "hardshrink_backward": _beyond,
    "softshrink_backward": _beyond,
}
