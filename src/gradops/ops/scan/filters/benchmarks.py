"""Timed calls of the filters. The signal is the first input, and the coefficients get gradients too."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from gradops._core.benchmarks import (
    COPY_KERNEL,
    Benchmark,
    Limit,
    Peer,
    higher_derivatives,
    tiny_call,
    via_cpu,
)
from gradops._core.cases import Draw
from gradops.ops.scan.filters.api import lfilter, sosfilt

ROWS, LENGTH = 64, 480_000
RESONANCE = [1.0, -1.9, 0.98]


def _with_filter(rows: int, length: int, order: int, draw: Draw) -> list[Tensor]:
    """Above order 2, a[0] just outweighs the others together, so the filter is stable."""
    x, b, feedback = draw.normal(rows, length), draw.normal(order + 1), draw.normal(order)
    a = torch.cat([x.new_ones(1), 0.99 * feedback / feedback.abs().sum()])
    return [x, b, x.new_tensor(RESONANCE) if order == 2 else a]


def _with_taps(draw: Draw) -> list[Tensor]:
    return [draw.normal(ROWS, LENGTH // 10), draw.normal(255), draw.uniform(1, low=1, high=2)]


def _with_sections(draw: Draw) -> list[Tensor]:
    x = draw.normal(ROWS, LENGTH)
    denominators = x.new_tensor([[1.0, middle, 0.98] for middle in (-1.9, -1.0, 0.0, 1.0)])
    return [x, torch.cat([draw.normal(4, 3), denominators], -1)]


def _lfilter(x: Tensor, b: Tensor, a: Tensor) -> Tensor:
    return lfilter(b, a, x)


def _sosfilt(x: Tensor, sections: Tensor) -> Tensor:
    return sosfilt(sections, x)


def _torchaudio(x: Tensor, b: Tensor, a: Tensor) -> Tensor:
    from torchaudio import functional

    return functional.lfilter(x, a, b, clamp=False)


def _in_scipy(name: str, x: Tensor, *coefficients: Tensor) -> Callable[[], object]:
    """With float64 coefficients, as its designs have, SciPy's arithmetic is float64 too."""
    from scipy import signal  # type: ignore[import-untyped]

    arrays = [each.detach().double().numpy() for each in coefficients]
    return partial(getattr(signal, name), *arrays, x.detach().numpy())


def _on_the_gpu(case: str, inputs: Callable[[Draw], list[Tensor]], *peers: Peer) -> Benchmark:
    return Benchmark("lfilter", case, _lfilter, inputs, COPY_KERNEL, peers, expected=via_cpu(_lfilter))


def _on_the_cpu(
    name: str, case: str, function: Callable[..., Tensor], inputs: Callable[..., list[Tensor]]
) -> Benchmark:
    return Benchmark(
        name,
        case,
        function,
        inputs,
        Limit(f"scipy.signal.{name}", partial(_in_scipy, name)),
        devices=("cpu",),
    )


_SIZE = f"{ROWS} x {LENGTH:,}"
_BIQUAD, _ORDER_8 = (partial(_with_filter, ROWS, LENGTH, order) for order in (2, 8))
BENCHMARKS = [
    _on_the_gpu(f"biquad, {_SIZE}", _BIQUAD, Peer("torchaudio", _torchaudio, "torchaudio", ("cuda",))),
    _on_the_gpu(f"order 8, {_SIZE}", _ORDER_8),
    _on_the_gpu("order 32, 256 x 16,000", partial(_with_filter, 256, 16_000, 32)),
    _on_the_gpu(f"255 taps, {ROWS} x {LENGTH // 10:,}", _with_taps),
    *higher_derivatives("lfilter", f"biquad, {_SIZE}", _lfilter, _BIQUAD),
    Benchmark(
        "sosfilt", f"4 sections, {_SIZE}", _sosfilt, _with_sections, COPY_KERNEL, expected=via_cpu(_sosfilt)
    ),
    _on_the_cpu("lfilter", f"biquad, {_SIZE}", _lfilter, _BIQUAD),
    _on_the_cpu("lfilter", f"order 8, {_SIZE}", _lfilter, _ORDER_8),
    _on_the_cpu("sosfilt", f"4 sections, {_SIZE}", _sosfilt, _with_sections),
    tiny_call("lfilter", _lfilter, partial(_with_filter, 8, 128, 2)),
]
