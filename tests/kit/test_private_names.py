"""Without a private name of torch, Triton or Numba, a public route takes its place."""

import pytest
import torch
from support import ROOT, run_python

import gradops
from gradops._core.cases import Draw
from gradops._core.private.torch import MISSING


def test_this_torch_has_every_private_name():
    assert not MISSING, f"torch {torch.__version__} lacks {', '.join(MISSING)}"


def test_without_a_private_name_derivatives_are_right_or_raise():
    missing, *lines = run_python("""
        import torch
        from torch.autograd import forward_ad
        from torch.func import grad, hessian, jacfwd, jacrev, jvp, vmap

        hidden = vars(torch.autograd.function).pop("_SingleLevelFunction")
        import gradops
        from gradops._core.private.torch import MISSING

        torch.autograd.function._SingleLevelFunction = hidden  # torch itself still needs it
        print(*MISSING)
        x, ones = torch.tensor([1.0, -2.0, 3.0]), torch.ones(3)

        def backward(f):
            leaf = x.clone().requires_grad_()
            return torch.autograd.grad(f(leaf).sum(), leaf, materialize_grads=True)[0]

        def dual(f):
            with forward_ad.dual_level():
                return forward_ad.unpack_dual(f(forward_ad.make_dual(x, ones))).tangent

        def outer_tangent_only(f):
            return jvp(lambda x: jvp(lambda y: y * f(x), (ones,), (ones,))[1], (x,), (ones,))[1]

        uses = {
            "value": lambda f: f(x),
            "backward": backward,
            "double_backward": lambda f: torch.autograd.functional.hessian(lambda x: f(x).sum(), x),
            "dual": dual,
            "jvp": lambda f: jvp(f, (x,), (ones,))[1],
            "vmap": lambda f: vmap(f)(x[None]),
            "backward_of_vmap": lambda f: backward(lambda x: vmap(f)(x[None])),
            "grad": lambda f: grad(lambda x: f(x).sum())(x),
            "jacrev": lambda f: jacrev(f)(x),
            "jacfwd": lambda f: jacfwd(f)(x),
            "hessian": lambda f: hessian(f)(x),
            "jvp_of_vmap": lambda f: jvp(vmap(f), (x[None],), (ones[None],))[1],
            "jvp_of_grad": lambda f: jvp(lambda x: grad(lambda y: y @ f(x))(ones), (x,), (ones,))[1],
            "outer_tangent_only": outer_tangent_only,
        }
        for name, use in uses.items():
            expected = use(lambda x: x.cumsum(-1).square())
            try:
                actual = use(lambda x: gradops.discounted_cumsum(x, 1.0).square())
            except RuntimeError:
                print(name, "raises")
            else:
                print(name, "right" if torch.equal(actual, expected) else "wrong")
    """)
    outcomes = dict(line.split() for line in lines)
    assert missing == "torch.autograd.function._SingleLevelFunction"
    assert [name for name, outcome in outcomes.items() if outcome == "wrong"] == []
    for name in ("value", "backward", "double_backward", "dual", "jvp", "vmap", "backward_of_vmap"):
        assert outcomes[name] == "right", name


@pytest.mark.parametrize("part", ["cache", "compiler", "tasks"])
def test_without_a_private_part_of_numba_kernels_still_run(part, tmp_path):
    script = f"""
        import sys, torch, gradops
        sys.modules["gradops._core.private.numba_{part}"] = None
        with gradops.backend("numba"):
            print(gradops.discounted_cumsum(torch.ones(2**15, 3), 0.5)[-1].tolist())
    """
    assert run_python(script, NUMBA_CACHE_DIR=str(tmp_path)) == ["[1.0, 1.5, 1.75]"]
    assert any(tmp_path.rglob("*.nbc")) == (part == "tasks")


def test_without_tritons_interpreter_the_checker_says_why_it_skips():
    pytest.importorskip("triton")
    printed = run_python(f"""
        import sys
        from gradops.cli import main
        sys.modules["gradops._core.private.triton_interpreter"] = None
        main(["check", {str(ROOT / "examples/center.py")!r}, "--only", "interpreter/*", "--device", "cpu"])
    """)
    assert "skipped: importing gradops._core.private.triton_interpreter failed" in printed[1]


def test_without_the_direct_launch_a_repeated_call_goes_through_triton(gpu, monkeypatch):
    monkeypatch.setattr("gradops._core.private.triton.HAS_DIRECT_LAUNCH", False)
    x = Draw(gpu).normal(23, 59)  # no other test has planned this shape
    for _ in range(2):
        torch.testing.assert_close(gradops.masked_softmax(x), x.softmax(-1))
