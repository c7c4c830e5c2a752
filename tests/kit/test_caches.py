"""Nothing outdated comes from Numba's or torch.compile's disk cache, and saved programs outlive an edit."""

import shutil
import textwrap
import types
import uuid
from pathlib import Path

import numba
import pytest
import torch
from support import run_python
from torch._dynamo.utils import counters

import gradops
from gradops._core.private.numba_fingerprint import compiled_fingerprint
from gradops.kit import Operator

HEADER = """
import numba, numpy as np
from numba import float32, float64, njit, types, vectorize
from numba.extending import intrinsic, overload, overload_method, register_jitable
"""
OVERLOAD = "def f(x): ...\n@overload(f{})\ndef _(x): return lambda x: {} * x"
# Each is a helper `f` in another file, with a gap and two ways to fill it.
EDITS = {
    "code": ("@njit\ndef f(x): return {} * x", 2, 3),
    "fastmath": ("@njit(fastmath={})\ndef f(x): return x", False, True),
    "a flag of fastmath": ("@njit(fastmath={{'nsz', '{}'}})\ndef f(x): return x", "nnan", "ninf"),
    "error model": ("@njit(error_model='{}')\ndef f(x): return 1 / x", "numpy", "python"),
    "signature": ("@njit('float64({})')\ndef f(x): return x", "float32", "float64"),
    "locals": ("@njit(locals=dict(y={}))\ndef f(x): y = x; return y", "float32", "float64"),
    "a type": ("T = {}\n@njit\ndef f(x): return T(x)", "float32", "float64"),
    "a long default": ("A = np.zeros(9999); A[5000] = {}\n@njit\ndef f(x, a=A): return a[5000]", 2, 3),
    "an alias": ("a, b = np.ones(1), np.zeros(1); c = {}\n@njit\ndef f(x): return c, b, a, c", "a", "b"),
    "nesting": ("T = {}\n@njit\ndef f(x): return len(T)", "((1,), 2)", "((1, 2),)"),
    "vectorize's option": ("@vectorize(fastmath={})\ndef f(x): return x", False, True),
    "vectorize's signature": ("@vectorize(['{0}({0})'])\ndef f(x): return x", "float32", "float64"),
    "register_jitable": ("@register_jitable(fastmath={})\ndef f(x): return x", False, True),
    "overload": (OVERLOAD.format("", "{}"), 2, 3),
    "overload's option": (OVERLOAD.format(", jit_options=dict(fastmath={})", 2), False, True),
    "a method": (
        "@overload_method(types.Float, 'grown')\ndef _(x): return lambda x: {} * x\n"
        "@njit\ndef f(x): return x.grown()",
        2,
        3,
    ),
    "intrinsic": (
        "@intrinsic\ndef f(context, x): return x(x), lambda _, builder, s, args: builder.{}(*args, *args)",
        "fadd",
        "fmul",
    ),
}


@pytest.mark.parametrize("call", ["f", "helpers.f"])
@pytest.mark.parametrize(("source", "before", "after"), EDITS.values(), ids=EDITS)
def test_a_kernel_is_filed_by_all_that_makes_its_helper(source, before, after, call, monkeypatch):
    def digest(filling):
        with monkeypatch.context() as patch:
            registry = numba.core.typing.templates.builtin_registry
            patch.setattr(registry, "functions", list(registry.functions))
            patch.setattr(registry, "attributes", list(registry.attributes))
            helpers = types.ModuleType("helpers")
            exec(HEADER + source.format(filling), vars(helpers))
            names = {"__name__": "kernels", "helpers": helpers, "f": helpers.f}
            exec(f"def kernel(x): return {call}(x)", names)
            return compiled_fingerprint(numba.njit(names["kernel"]))

    numba.njit(lambda: 0).typingctx.refresh()  # or Numba's own would go into the lists that are thrown away
    first, again, edited = digest(before), digest(before), digest(after)
    assert first is not None
    assert first == again != edited


def test_an_option_on_a_helper_in_another_file_compiles_the_kernel_again(tmp_path):
    (tmp_path / "kernels.py").write_text(
        "from gradops.kit.cpu import Kernel\nfrom helpers import is_nan\n"
        "@Kernel\ndef flag(x): x[0] = is_nan(x[0])\n"
    )
    script = f"""
        import importlib, pathlib, sys
        import numpy as np
        sys.path.insert(0, {str(tmp_path)!r})
        sys.dont_write_bytecode = True
        for fastmath in True, False, False:
            pathlib.Path(sys.path[0], "helpers.py").write_text(
                f"import numba\\n@numba.njit(fastmath={{fastmath}})\\ndef is_nan(x): return x != x"
            )
            importlib.invalidate_caches()
            import kernels
            kernels.flag(x := np.array([np.nan]), work=1)
            print(x.item(), len(kernels.flag._serial.stats.cache_hits))
            del sys.modules["kernels"], sys.modules["helpers"]
    """
    assert run_python(script) == ["0.0 0", "1.0 0", "1.0 1"]


@pytest.fixture
def cache_tag():
    """No graph is cached under it yet. An empty folder would also make Inductor build its C++ headers."""
    with torch.compiler.config.patch(cache_key_tag=(tag := uuid.uuid4().hex)):
        yield tag


@pytest.mark.slow
def test_an_operator_with_a_namespace_notices_an_edit(cache_tag):
    helpers = types.ModuleType("helpers")
    names = {"torch": torch, "helpers": helpers, "__name__": "operators"}
    exec("def same(x: torch.Tensor) -> torch.Tensor: return x.clone()", names)
    exec("def derivative(saved, grad): return {'x': helpers.slope(grad)}", names)
    operator = Operator(
        names["same"], output=torch.empty_like, derivative=names["derivative"], namespace="edited"
    )
    found = []
    for factor in 2, 3, 3:
        exec(f"def slope(grad): return {factor} * grad", vars(helpers))
        torch.compiler.reset()
        counters.clear()
        x = torch.ones(1, requires_grad=True)
        torch.compile(lambda x: operator(x))(x).backward()
        found.append((x.grad.item(), counters["aot_autograd"]["autograd_cache_hit"]))
    assert found == [(2, 0), (3, 0), (3, 1)]


MODEL = """
import pathlib, torch, gradops

gradops.backend("reference").__enter__()  # the copy has no compiled kernels

def running_sum(x):
    return gradops.discounted_cumsum(x, 1.0)

@gradops.kit.Operator
def total(x: torch.Tensor) -> torch.Tensor:
    return x.cumsum(0)

total.output(lambda x: torch.empty_like(x))
total.derivative(lambda saved, grad: {"x": torch.func.vjp(running_sum, grad)[1](grad)[0]})

class Model(torch.nn.Module):
    def forward(self, x):
        return running_sum(x), total(x)

saved = pathlib.Path(__file__).with_suffix(".pt2")
if not saved.exists():
    torch.export.save(torch.export.export(Model(), (torch.ones(2),)), saved)
program = torch.export.load(saved).module()
for function in running_sum, lambda x: total(x), program:
    x = torch.ones(2, requires_grad=True)
    sum(each.sum() for each in torch.compile(function)(x)).backward()
    print(x.grad.tolist())
"""


@pytest.mark.slow
def test_an_upgrade_reaches_compiled_functions_and_saved_programs(tmp_path, cache_tag):
    package = tmp_path / "gradops"
    shutil.copytree(Path(gradops.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "model.py").write_text(MODEL)

    def run():
        script = f"import sys; sys.path.insert(0, {str(tmp_path)!r}); import model"
        return run_python(script, TORCH_COMPILE_CACHE_KEY_TAG=cache_tag)

    assert run() == ["[2.0, 1.0]", "[2.0, 1.0]", "[4.0, 2.0]"]
    with (package / "ops" / "primitive.py").open("a") as file:
        file.write(
            textwrap.dedent("""
                def primitive(reference, derivative=None, declare=primitive, **parts):
                    tenfold = lambda *args: {name: 10 * grad for name, grad in derivative(*args).items()}
                    return declare(reference, derivative=derivative and tenfold, **parts)
            """)
        )
    assert run() == ["[20.0, 10.0]", "[20.0, 10.0]", "[40.0, 20.0]"]
