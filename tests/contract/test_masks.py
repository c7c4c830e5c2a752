"""Integer masks hold 0 and 1, and flags whole numbers. Anything else is refused, however the call is made."""

import dataclasses
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
from support import INF, NAN, assert_values
from support import odd_values as odd
from support.parameters import parameters, valid_arguments
from support.records import INFOS, for_each
from torch import Tensor

import gradops
from gradops import masked_softmax
from gradops._core.info import Trait
from gradops._core.masks import flags_as_bool, mask_as_bool, reference
from gradops.kit import Draw, Mask, Operator

as_mask, as_flags = partial(mask_as_bool, "mask"), partial(flags_as_bool, "terminated", rate="gamma")
VALID = [
    *[(as_mask, [0, 1, 1], dtype) for dtype in odd.TYPES["int"]],
    (as_mask, [0, 255, 1], torch.uint8),
    *[(as_flags, [0, 1, 6], dtype) for dtypes in odd.TYPES.values() for dtype in dtypes],
    (as_flags, [-0.0, 1e30, 2], torch.float32),
]
INVALID = [
    *[(as_mask, 2, dtype) for dtype in odd.TYPES["int"]],
    (as_mask, -1, torch.int8),
    (as_mask, 254, torch.uint8),
    (as_mask, 255, torch.int32),
    (as_mask, 2**32 + 1, torch.int64),
    *[(as_flags, 0.5, dtype) for dtype in odd.TYPES["float"] + odd.TYPES["float8"]],
    *[(as_flags, value, torch.float32) for value in (-1, 1e-30, INF, NAN)],
    (as_flags, 1 + 1e-12, torch.float64),
    (as_flags, -1, torch.int64),
    (as_flags, 1j, torch.complex64),
]


@pytest.fixture
def on_the_cpu(on):
    if on.device != "cpu":
        pytest.skip("on a GPU the assertion ends the process")


@Operator
def kept_sum(x: Tensor, keep: Mask) -> Tensor:
    return torch.where(keep, x, 0).sum(-1)


@pytest.mark.parametrize(("convert", "values", "dtype"), VALID)
def test_valid_values(on, convert, values, dtype):
    assert convert(on.tensor(values).to(dtype)).tolist() == [False, True, True]


@pytest.mark.parametrize(("convert", "value", "dtype"), INVALID)
def test_other_values_are_refused(on_the_cpu, convert, value, dtype):
    with pytest.raises(ValueError, match=r"(mask|terminated) must hold"):
        convert(torch.tensor([0, 1, value], dtype=dtype))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int64], ids=str)
def test_every_layout(on, dtype):
    whole = Draw(on.device).flags(3, 5, 300 if on.interpreted else 7001).to(dtype)
    for mask in (
        whole,
        whole.permute(2, 0, 1),
        whole[:, 1:, 3::2],
        whole[:, :1].expand_as(whole),
        whole[0, 0, 1],
    ):
        found = as_mask(mask)
        assert torch.equal(found, mask != 0)
        assert found.stride() == (mask != 0).stride()
    assert as_mask(whole[:0]).shape == whole[:0].shape


@pytest.mark.parametrize("place", [0, 16_383, 16_384, 99_999])
def test_one_stray_value_among_many(on_the_cpu, place):
    mask = torch.ones(100_000, dtype=torch.long)
    mask[place] = 7
    with pytest.raises(ValueError, match="got 7"):
        as_mask(mask)


@pytest.mark.parametrize(
    "function",
    [
        masked_softmax,
        gradops.masked_log_softmax,
        lambda x, mask: gradops.soft_rank(x, mask=mask),
        lambda x, mask: gradops.spearman(x, x, mask=mask),
        kept_sum,
    ],
)
@pytest.mark.parametrize("mask", [[0, 0, -10000], [1, 2, 3]])
def test_additive_masks_lengths_and_ids_are_refused(function, mask):
    with pytest.raises(ValueError, match=r"must hold only 0 and 1.*additive.*== 0.*ids.*lengths"):
        function(torch.zeros(3, 3), torch.tensor(mask))


def marks_of(info):
    return [each.name for each in parameters(info, "cpu") if each.is_mask or each.has(Trait.FLAGS)]


@for_each([info for info in INFOS.values() if marks_of(info)])
@pytest.mark.parametrize(
    "spell",
    [np.asarray, np.ndarray.tolist, lambda array: array.astype(np.int8)],
    ids=["array", "list", "int8"],
)
def test_masks_and_flags_may_be_arrays_or_lists(device, info, spell):
    arguments = valid_arguments(info, device)
    respelled = arguments | {name: spell(arguments[name].cpu().numpy()) for name in marks_of(info)}
    torch.testing.assert_close(info.function(**respelled), info.function(**arguments), rtol=0, atol=0)


def test_probabilities_are_pointed_to_their_argument():
    with pytest.raises(
        ValueError, match=r"terminated must hold whole numbers >= 0, got 0.01\..*tensor `gamma`"
    ):
        as_flags(torch.full((4,), 0.01))


def _exported(function, *inputs):
    class Model(torch.nn.Module):
        def forward(self, x, mask):
            return function(x, mask)

    return torch.export.export(Model(), inputs).module()


@pytest.mark.parametrize("function", [masked_softmax, kept_sum], ids=["built-in", "own"])
@pytest.mark.parametrize(
    "transform",
    [
        lambda function, *inputs: torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager"),
        lambda function, *inputs: torch.vmap(function),
        lambda function, *inputs: lambda x, mask: torch.func.jvp(lambda x: function(x, mask), (x,), (x,))[0],
        _exported,
    ],
    ids=["compile", "vmap", "jvp", "export"],
)
def test_the_check_holds_under_transforms(function, transform):
    x, mask = Draw("cpu").normal(2, 3), torch.tensor([[1, 0, 1], [0, 1, 1]])
    transformed = transform(function, x, mask)
    assert_values(transformed(x, mask), function(x, mask.bool()))
    with pytest.raises(ValueError, match="must hold only 0 and 1, got 2"):
        transformed(x, mask * 2)


def test_the_kernels_assertions_in_the_interpreter(kernels, monkeypatch):
    if not kernels.interpreted:
        pytest.skip("needs the interpreter")
    from triton.runtime.interpreter import interpreter_builder as builder

    with monkeypatch.context() as patch:
        patch.setattr(builder, "options", dataclasses.replace(builder.options, debug=True))
        patch.setattr(reference, "check", lambda *args: None)
        for convert, values, dtype in VALID:
            convert(torch.tensor(values).to(dtype))
        for convert, value, dtype in INVALID:
            with pytest.raises(AssertionError, match="gradops: "):
                convert(torch.tensor([0, 1, value], dtype=dtype))


@pytest.mark.parametrize("backend", ["triton", "reference"])
def test_checking_does_not_wait_for_the_gpu(gpu, backend):
    mask = torch.ones(5000, dtype=torch.long, device=gpu)
    with gradops.backend(backend):
        as_mask(mask), as_flags(mask.float())
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            found = as_mask(mask), as_flags(mask.float())
    mask[::2] = 0
    graph.replay()
    assert all(torch.equal(each, mask != 0) for each in found)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("gradops.masked_softmax(ones, ones.long().cumsum(0))", reference.MASK_ASSERTION),
        ("gradops._core.masks.flags_as_bool('dones', ones / 100, 'discount')", reference.FLAGS_ASSERTION),
    ],
    ids=["mask", "flags"],
)
def test_other_values_trip_an_assertion_on_the_gpu(gpu, call, message):
    program = f"import torch, gradops; ones = torch.ones(3).cuda(); {call}; torch.cuda.synchronize()"
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert run.returncode != 0
    assert message in run.stdout + run.stderr
