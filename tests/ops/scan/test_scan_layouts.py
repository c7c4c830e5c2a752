"""Each way in which the Triton kernels cut a tensor into tiles gives what the CPU's kernels give."""

import pytest
import torch
from support import run_python

import gradops
from gradops._core.cases import Draw
from gradops._core.tolerance import TOLERANCES
from gradops.testing.compare import assert_close, results_of, run_with_gradients

# Items x steps x lanes: on a GPU, and with the interpreter's small tiles.
LAYOUTS = {
    "many short rows": ((9001, 13, 1), (9, 5, 1)),
    "rows of a few tiles": ((310, 5000, 1), (7, 68, 1)),
    "a few long rows": ((3, 300_001, 1), (2, 131, 1)),
    "short and narrow": ((3000, 21, 6), (5, 3, 2)),
    "short and wide": ((301, 10, 38), (4, 3, 6)),
    "wide and odd": ((110, 93, 115), (3, 18, 9)),
    "wide and aligned": ((1, 300, 4096), (1, 19, 16)),
    "one long and narrow": ((1, 400_003, 3), (1, 99, 2)),
    "one long and aligned": ((1, 100_001, 16), (1, 70, 4)),
    "a few long and odd": ((2, 5001, 187), (1, 41, 7)),
}


def constant_discount(draw, shape):
    return lambda x: gradops.discounted_cumsum(x, 0.999, 1), [draw.normal(*shape)]


def packed(draw, shape):
    def scan(gates, x, resets, initial):
        return gradops.linear_scan(gates, x, 1, initial=initial, resets=resets, return_state=True)

    resets, initial = draw.flags(*shape, true=2 / shape[1]), draw.normal(shape[0], shape[2])
    return scan, [draw.uniform(*shape, low=0.99), draw.normal(*shape), resets, initial]


def rotations(draw, shape):
    def scan(angles, pairs):
        gates = torch.polar(torch.full_like(angles, 0.9), angles)
        return torch.view_as_real(gradops.linear_scan(gates, torch.view_as_complex(pairs), 1, reverse=True))

    return scan, [draw.uniform(*shape), draw.normal(*shape, 2)]


def masked_gae(draw, shape):
    def estimate(rewards, values, mask):
        return gradops.gae(rewards, values, dim=1, gamma=1.0, mask=mask, last_value=0.5)

    return estimate, [draw.normal(*shape), draw.normal(*shape), draw.flags(*shape)]


def vtrace(draw, shape):
    inputs = [*[draw.normal(*shape) for _ in range(4)], draw.flags(*shape, true=2 / shape[1])]
    return lambda *rollout: gradops.vtrace(*rollout, dim=1), inputs


SCANS, ESTIMATORS = [constant_discount, packed, rotations], [masked_gae, vtrace]


@pytest.mark.parametrize("kernels", ["triton"], indirect=True)
@pytest.mark.parametrize("call", SCANS + ESTIMATORS)
@pytest.mark.parametrize("shapes", LAYOUTS.values(), ids=LAYOUTS)
def test_a_layout_gives_the_cpus_results_with_repeatable_bits(kernels, call, shapes):
    function, inputs = call(Draw("cpu"), shapes[kernels.interpreted])

    def run(device):
        def via_device(*inputs):  # so that both get the same random gradients
            return [out.cpu() for out in results_of(function(*[each.to(device) for each in inputs]))]

        return run_with_gradients(via_device, inputs) if call in SCANS else via_device(*inputs)

    results = run(kernels.device)
    with gradops.backend("numba"):
        expected = run("cpu")
    for ours, right in zip(results, expected, strict=True):
        assert_close(call.__name__, ours, right, TOLERANCES[torch.float32][0])
    if not kernels.interpreted:
        torch.testing.assert_close(run(kernels.device), results, rtol=0, atol=0)


@pytest.mark.parametrize("call", ESTIMATORS)
def test_an_estimator_is_one_launch(gpu, call):
    function, inputs = call(Draw(gpu), (512, 8192))
    function(*inputs)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        function(*inputs)
        torch.cuda.synchronize()
    assert [each.name for each in profile.events() if each.device_type.name == "CUDA"] == ["estimate"]


@pytest.mark.slow
def test_aligned_tensors_are_moved_in_vectors():
    """Triton has to infer this from the indices, and gives up on a small change to them without a word."""
    pytest.importorskip("triton")
    script = r"""
import re, torch, gradops
from gradops._core.backends import Forcing
from gradops._core.private.triton_compiler import compiling

with Forcing("offline"), compiling("sm_90") as built:
    for shape in (400, 1500), (2, 1 << 16), (1, 1 << 16, 8), (64, 100, 200):
        for reverse in False, True:
            gradops.discounted_cumsum(torch.zeros(shape), 0.5, 1, reverse=reverse)
for kernel in built:
    print(*[len(re.findall(rf"(ld|st)\.global\.{width}", kernel.asm["ptx"])) for width in ("v4", "b32")])
"""
    counts = [[int(each) for each in line.split()] for line in run_python(script, TRITON_INTERPRET="0")]
    assert len(counts) == 8
    assert all(vectors >= 16 and scalars <= 1 for vectors, scalars in counts)  # `anchored` has one
