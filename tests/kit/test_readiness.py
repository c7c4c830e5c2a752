"""A card or a machine on which Triton cannot run gets the reference, and one warning that says why."""

import contextlib
import functools
import sysconfig
import warnings
from types import SimpleNamespace

import pytest
import torch
from support import run_python, runner_of

import gradops
from gradops._core import backends, masks
from gradops.ops.scan.operator import scan
from gradops.testing.targets import targets_of

triton = pytest.importorskip("triton")
pytest.importorskip("triton.compiler.code_generator")  # it cannot load once TRITON_INTERPRET has changed

from triton.backends.compiler import GPUTarget  # noqa: E402

from gradops._core import readiness  # noqa: E402
from gradops._core.private import triton_build  # noqa: E402

CAPABILITIES = {"P100": (6, 0), "V100": (7, 0), "T4": (7, 5), "H100": (9, 0), "Future": (19, 0)}


@pytest.fixture
def install(monkeypatch, tmp_path):
    """Makes up a machine with these cards, on which Triton really compiles."""
    cards, selected = [], [0]

    @contextlib.contextmanager
    def select(index):
        selected.append(index)
        yield
        selected.pop()

    def target():
        major, minor = CAPABILITIES[cards[selected[-1]]]
        return GPUTarget("cuda", 10 * major + minor, 32)

    driver = SimpleNamespace(
        get_current_target=target, get_current_device=lambda: selected[-1], get_current_stream=lambda _: 0
    )
    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(cards))
    monkeypatch.setattr(torch.cuda, "device", select)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: selected[-1])
    monkeypatch.setattr(torch.cuda, "get_device_name", cards.__getitem__)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: CAPABILITIES[cards[index]])
    monkeypatch.setattr(torch.version, "hip", None)
    monkeypatch.setenv("TRITON_INTERPRET", "0")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(readiness, "_nothing", triton.jit(readiness._nothing.fn))
    monkeypatch.setattr(readiness, "_problem", functools.cache(readiness._problem.__wrapped__))
    warning_anew = functools.cache(backends.warn_of_the_reference.__wrapped__)
    monkeypatch.setattr(backends, "warn_of_the_reference", warning_anew)
    monkeypatch.setattr(triton_build, "BUILDS_EACH_LAUNCHER", True)
    return lambda *names: cards.extend(names)


def choices(*devices):
    """Each device's backend, and the warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return [gradops.active_backend(each) for each in devices], [str(each.message) for each in caught]


def assert_refused(reason, devices=("cuda", "cuda:0", "cuda:1")):
    chosen, (warned,) = choices(*devices)
    assert set(chosen) == {"reference"}
    assert reason in warned
    with gradops.backend("triton"), pytest.raises(RuntimeError, match="'triton' cannot run") as refusal:
        gradops.active_backend(devices[0])
    assert reason in str(refusal.value)


def test_a_healthy_machine_gets_triton_in_silence(install):
    install("V100", "T4", "H100")
    assert choices("cuda", "cuda:0", "cuda:1", "cuda:2") == (["triton"] * 4, [])


@pytest.mark.parametrize(
    ("card", "reason"),
    [
        ("P100", "the P100 has compute capability 6.0, and the kernels need 7.0"),
        ("Future", "'sm_190a' is not defined"),
    ],
)
def test_a_card_that_is_too_old_or_too_new(card, reason, install):
    install(card, card)
    assert_refused(reason)


def test_no_card(install):
    assert_refused("there is no GPU")


def test_each_card_of_a_machine_has_its_own_choice(install):
    install("H100", "P100")
    assert_refused("P100", ["cuda:1"])
    assert choices("cuda", "cuda:0", "cuda:1") == (["triton", "triton", "reference"], [])
    with torch.cuda.device(1):
        assert gradops.active_backend("cuda") == "reference"


@pytest.mark.parametrize("runner", [runner_of(scan), masks.to_bool], ids=["scan", "masks"])
def test_kernels_follow_the_choice(runner, install, monkeypatch):
    install("H100", "P100")
    monkeypatch.setitem(runner.definition.loaders, "triton", lambda: "the kernel")
    with pytest.warns(RuntimeWarning, match="P100"):
        kernels = [runner._load_kernel(None, torch.device("cuda", index)) for index in range(2)]
    assert kernels == ["the kernel", None]


def test_the_checker_does_not_take_the_reference_for_tritons_kernels(install):
    install("P100")
    obstacles = {each.name: each.obstacle for each in targets_of("mine", {"triton"}, None)}
    assert "compute capability 6.0" in obstacles["triton"]
    assert obstacles["interpreter"] is obstacles["sm_90"] is None


@pytest.mark.parametrize(
    ("compiler", "reason"),
    [(None, "Failed to find C compiler"), ("absent-cc", "there is no absent-cc"), ("/bin/false", "status 1")],
)
def test_a_compiler_that_is_lost_after_the_cache_was_filled(compiler, reason, install, monkeypatch, tmp_path):
    install("H100", "H100")
    assert choices("cuda") == (["triton"], [])
    readiness._problem.cache_clear()
    if find_compiler := getattr(triton.runtime.build, "_find_compiler", None):
        monkeypatch.setattr(triton.runtime.build, "_find_compiler", find_compiler.__wrapped__)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    if compiler:
        monkeypatch.setenv("CC", compiler)
    assert_refused(reason)


def test_no_python_header(install, monkeypatch, tmp_path):
    install("H100", "H100")
    monkeypatch.setattr(sysconfig, "get_paths", lambda scheme: {"include": str(tmp_path)})
    assert_refused("Python.h is missing")


def test_a_real_gpu_with_no_compiler(gpu, tmp_path):
    script = """
        import warnings, torch, gradops

        warnings.simplefilter("ignore")
        warnings.filterwarnings("always", "gradops")
        warnings.showwarning = lambda message, *rest: print(message)
        x = torch.zeros(3, device="cuda", requires_grad=True)
        kept = gradops.masked_softmax(x, torch.tensor([1, 0, 1], device="cuda"))
        gradops.discounted_cumsum(kept, 0.5).sum().backward()
        print(gradops.active_backend("cuda"), kept.tolist())
    """
    healthy = {"TRITON_CACHE_DIR": str(tmp_path)}
    broken = healthy | {"CC": "absent-cc"}
    warned, result = run_python(script, **broken)
    assert "there is no absent-cc" in warned
    assert result == "reference [0.5, 0.0, 0.5]"

    start_the_driver = "import gradops; print(gradops.active_backend('cuda'))"
    assert run_python(start_the_driver, **healthy) == ["triton"]
    with_the_driver_cached = (
        [warned, result] if triton_build.BUILDS_EACH_LAUNCHER else ["triton [0.5, 0.0, 0.5]"]
    )
    assert run_python(script, **broken) == with_the_driver_cached
