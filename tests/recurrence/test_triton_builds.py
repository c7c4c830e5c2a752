"""The generated kernels compile for every architecture, and changing shapes compile few of them."""

import os

import pytest
from support import ROOT, run_python

SHARED_KIB = pytest.importorskip("gradops._core.private.triton_compiler").SHARED_KIB
NEWEST_TRITON = ROOT / ".newest-triton"

ON_META = """
    import random, torch, triton
    from unittest import mock
    from gradops._core.backends import Forcing
    from gradops._core.private.triton_compiler import compiling
    from gradops._core.variants import stand_in
    from support.steps import cell, leaves, neuron, returns, smooth

    def train(recurrence, initial, *shapes, dim, dtype=torch.float32):
        tensors = [torch.empty(each, dtype=dtype, device="meta", requires_grad=True) for each in shapes]
        flags = [tensors[0] > 0] * (recurrence is returns)
        with Forcing("offline"), mock.patch("gradops._core.private.torch.is_plain_tensor", return_value=True):
            results = leaves(recurrence(initial, *tensors, *flags, dim=dim))
            torch.autograd.backward(results, [torch.empty_like(each) for each in results])
"""


def run_on_meta(script, *search_path):
    paths = [*search_path, ROOT / "tests", *filter(None, [os.environ.get("PYTHONPATH")])]
    return run_python(ON_META + script, TRITON_INTERPRET="0", PYTHONPATH=os.pathsep.join(map(str, paths)))


@pytest.mark.slow
@pytest.mark.parametrize("build", [*SHARED_KIB, "sm_90 newest", "gfx942 newest"])
def test_every_kind_of_kernel_compiles(build):
    architecture, *newest = build.split()
    if newest and not NEWEST_TRITON.exists():
        pytest.skip("`make test-all` installs the newest Triton")
    script = f"""
    with compiling({architecture!r}) as built:
        train(cell, 0.0, (9000, 1024), (9000, 1), dim=1, dtype=torch.bfloat16)
        train(neuron, (0.0, 0.0), (300, 3), (1, 3), dim=0, dtype=torch.float64)
        train(returns, 0.0, (1, 1000), dim=1)
    print(*[each.name for each in built])
    """
    (built,) = run_on_meta(script, *[NEWEST_TRITON] * len(newest))
    assert {"cell_backward", "neuron_backward_summary", "returns_forward_summary", "join"} <= {*built.split()}


def test_changing_shapes_compile_at_most_12_kernels():
    script = """
    def note(kernel, *args, grid, warmup, **keywords):
        *_, bind = kernel.device_caches["sm_90"]
        stand_ins = {name: stand_in(each) for name, each in keywords.items()}
        variants.add((kernel, str(bind(*args, **stand_ins)[1:])))

    for recurrence in cell, smooth:
        for layout in "BT", "TB", "BTF", "TBF", "BFT":
            variants, draw = set(), random.Random(0)
            with compiling("sm_90"), mock.patch.object(triton.JITFunction, "run", note):
                for _ in range(100):
                    sizes = {"B": draw.randint(8, 32), "T": draw.randint(50, 900), "F": 512}
                    shapes = [sizes[each] for each in layout], [512 if each == "F" else 1 for each in layout]
                    train(recurrence, 0.0, *shapes, dim=layout.index("T"))
            print(len(variants))
    """
    counts = [*map(int, run_on_meta(script))]
    assert min(counts) >= 2
    assert max(counts) <= 12, counts
