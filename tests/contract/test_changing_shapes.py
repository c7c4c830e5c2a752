"""Changing shapes compile few kernels, and which kernel a shape gets never changes its result."""

import pytest
import torch
from support import ROOT, run_python, step
from support.records import INFOS, for_each, usual

import gradops
from gradops._core import repeats
from gradops._core.cases import Draw
from gradops._core.tolerance import TOLERANCES
from gradops.testing.compare import assert_close, differentiable


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_ragged_training_compiles_at_most_twelve_kernels(dtype):
    pytest.importorskip("triton")
    path = str(ROOT / "tests/support/count_variants.py")
    script = f"import runpy, sys; sys.argv[1:] = [{dtype!r}]; runpy.run_path({path!r}, run_name='__main__')"
    counts = {name: int(count) for name, count in map(str.split, run_python(script, TRITON_INTERPRET="0"))}
    assert counts.keys() == INFOS.keys()
    assert {name: count for name, count in counts.items() if not 0 < count <= 12} == {}


def both_passes(function, inputs):
    values, gradients = step(function, differentiable(inputs))
    return *values, *gradients


@for_each(
    [info for info in INFOS.values() if not (info.largest_size or info.mixes_items or "loss" in info.name)]
)
@pytest.mark.parametrize("length", [250, 256])
def test_many_rows_give_what_few_of_them_do(gpu, info, length):
    """The samples are nearly all small, and so miss the kernels that are fitted to a shape."""
    sample = usual(info, 320, length)
    inputs = sample.inputs(Draw(gpu))
    last = [x[-8:] if len(x) == 320 else x for x in inputs]
    many, few = both_passes(sample.function, inputs), both_passes(sample.function, last)
    for ours, expected in zip(many, few, strict=True):
        assert_close(info.name, ours[-8:], expected, TOLERANCES[torch.float32][1])


def assert_the_bits_stay(monkeypatch, function, inputs):
    """When a shape leaves the shared kernels for its own, in both passes."""
    kernels, call = set(), repeats.IfLasting.__call__

    def noting(launch, *operands):
        call(launch, *operands)
        kernels.add(launch._launch)

    monkeypatch.setattr(repeats, "_newest", {})
    both_passes(function, [each if len(each) == 1 else each[1:] for each in inputs])  # taken on trust
    monkeypatch.setattr(repeats, "LASTING_CALLS", 2)
    monkeypatch.setattr(repeats.IfLasting, "__call__", noting)
    shared, own = both_passes(function, inputs), both_passes(function, inputs)
    assert len(kernels) == 4
    torch.testing.assert_close(own, shared, rtol=0, atol=0)


SOFTMAXES = {
    "causal": lambda x, mask, scale: gradops.masked_softmax(x, causal=True),
    "logarithms": lambda x, mask, scale: gradops.masked_log_softmax(x, mask, scale=scale, fill_value=0),
    "entmax": lambda x, mask, scale: gradops.masked_entmax(x, causal=True),
    "entropy": lambda x, mask, scale: gradops.masked_entropy(x, mask),
}


@pytest.mark.parametrize("softmax", SOFTMAXES.values(), ids=SOFTMAXES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("length", [37, 101, 198, 384, 577])
def test_a_softmax_keeps_its_bits_when_its_shape_lasts(gpu, monkeypatch, softmax, dtype, length):
    draw = Draw(gpu, dtype)
    x, mask = 3 * draw.normal(7, 4, length, length), draw.flags(7, 1, 1, length)
    assert_the_bits_stay(monkeypatch, softmax, [x, mask, draw.uniform(1, 4, 1, 1, low=0.5)])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("shape", [(9000, 11, 1), (70, 4559, 1), (30, 103, 37), (30, 300, 6)], ids=str)
def test_a_softmax_keeps_its_bits_when_its_tile_is_trimmed(gpu, monkeypatch, dtype, shape):
    x = 3 * Draw(gpu, dtype).normal(*shape)
    assert_the_bits_stay(monkeypatch, lambda x: gradops.masked_softmax(x, dim=1), [x])


@for_each([INFOS[name] for name in ("soft_rank", "soft_sort", "isotonic_regression")])
@pytest.mark.parametrize("length", [112, 512])
def test_a_fit_keeps_its_bits_when_its_shape_lasts(gpu, monkeypatch, info, length):
    sample = usual(info, 1104, length)
    assert_the_bits_stay(monkeypatch, sample.function, sample.inputs(Draw(gpu)))
