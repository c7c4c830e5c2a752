"""Changing shapes compile few kernels, and which kernel a shape gets never changes its result."""

import pytest
import torch
from support import ROOT, run_python
from support.records import INFOS, for_each, usual

import gradops
from gradops._core import repeats
from gradops._core.cases import Draw
from gradops.testing.compare import TOLERANCES, assert_close, differentiable, results_of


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
    inputs = differentiable(inputs)
    outs, wanted = results_of(function(*inputs)), [each for each in inputs if each.requires_grad]
    values = [out.detach() for out in outs]
    return *values, *torch.autograd.grad(
        outs, wanted, [each.cos() for each in values], materialize_grads=True
    )


@for_each([info for info in INFOS.values() if info.largest_size is None and "loss" not in info.name])
@pytest.mark.parametrize("length", [250, 256])
def test_many_rows_give_what_few_of_them_do(gpu, info, length):
    """The samples are nearly all small, and so miss the kernels that are fitted to a shape."""
    sample = usual(info, 320, length)
    inputs = sample.inputs(Draw(gpu))
    many, few = both_passes(sample.function, inputs), both_passes(sample.function, [x[-8:] for x in inputs])
    for ours, expected in zip(many, few, strict=True):
        assert_close(info.name, ours[-8:], expected, TOLERANCES[torch.float32][1])


SOFTMAXES = {
    "causal": lambda x, mask, scale: gradops.masked_softmax(x, causal=True),
    "logarithms": lambda x, mask, scale: gradops.masked_log_softmax(x, mask, scale=scale, fill_value=0),
}


@pytest.mark.parametrize("softmax", SOFTMAXES.values(), ids=SOFTMAXES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("length", [57, 64, 101, 197, 198, 300, 384, 401, 577])
def test_a_softmax_keeps_its_bits_when_its_shape_earns_a_kernel(gpu, monkeypatch, softmax, dtype, length):
    kernels, draw = [], Draw(gpu, dtype)
    monkeypatch.setattr(repeats, "_newest", {})
    monkeypatch.setattr(repeats, "LASTING_CALLS", 2)
    call = repeats.IfLasting.__call__
    monkeypatch.setattr(
        repeats.IfLasting, "__call__", lambda self, *args: call(self, *args) or kernels.append(self._launch)
    )

    def inputs(items):
        return (
            3 * draw.normal(items, 4, length, length),
            draw.flags(items, 1, 1, length),
            draw.uniform(1, 4, 1, 1, low=0.5),
        )

    both_passes(softmax, inputs(7))  # which uses up the trust
    kernels.clear()
    given = inputs(8)
    shared, own = both_passes(softmax, given), both_passes(softmax, given)
    assert len(set(kernels)) == 4
    torch.testing.assert_close(own, shared, rtol=0, atol=0)
