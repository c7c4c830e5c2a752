"""A recurrence among the rest of PyTorch: checks, compilation, saving, and changes to what it reads."""

import collections
import copy
import importlib
import io
import pickle
import re
import threading
import types
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from support import ROOT, assert_values, needs_torchscript, run_python, step
from support.steps import cell, envelope, leaves, neuron, smooth
from torch._dynamo.testing import CompileCounterWithBackend

import gradops
from gradops._core.cases import Draw
from gradops.bench import bench_operator
from gradops.cli import main
from gradops.testing import check_operator

STORED = ROOT / "tests/recurrence/stored.pt2"
SETTINGS = types.SimpleNamespace(gain=2.0)
Pair = collections.namedtuple("Pair", ["before", "is_positive"])
offset = 0.0


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


@gradops.recurrence
def two_states(state, x, gain, keep):
    fast, slow = state
    fast = torch.where(keep, torch.tanh(gain * slow + x), fast)
    return (fast, 0.5 * (slow + fast)), (fast * slow, keep)


@two_states.sample
def inputs(draw, steps=4, lanes=2):
    tensors = {"x": draw.normal(steps, lanes), "gain": draw.uniform(1, lanes), "keep": draw.flags(steps, 1)}
    return {"state": (draw.normal(lanes), 0.5), **tensors, "dim": 0, "reverse": True}


@pytest.mark.slow
@pytest.mark.parametrize("cases", ["/[a-e]*", "/f*", "/[g-m]*", "/[n-z]*", ",steps=*", ",lanes=*"])
def test_it_passes_every_check(cases, device):
    report = check_operator(two_states, only=f"{gradops.active_backend(device)}/inputs{cases}", device=device)
    assert report.passed
    assert not report.skipped


def test_the_checker_finds_a_backward_pass_that_depends_on_more_than_its_arguments():
    class Noisy(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, grad: grad * (2 if threading.current_thread() is here else 1))

    here = threading.current_thread()
    with pytest.raises(AssertionError, match="the gradient of x"):
        check_operator(gradops.recurrence(lambda h, x: (Noisy.apply(h + x), h)), only="numba/default/float32")


def test_the_commands_need_no_sample(tmp_path, capsys):
    file = tmp_path / "total.py"
    file.write_text(
        "import gradops\n@gradops.recurrence\ndef total(s, x):\n    return (s[0] + x, s[0]), s[1]\n"
    )
    assert main(["check", str(file), "--only", "numba/default/float32"]) == 0
    assert "1 passed, 0 failed" in capsys.readouterr().out
    file.write_text(file.read_text() + "masked = gradops.recurrence(lambda h, keep: (h.where(keep, 0), h))")
    assert main(["check", str(file), "--only", "numba/default/float32"]) == 1
    assert re.search(r"(?s)ok, 1 passed.*needs example arguments", capsys.readouterr().out)


@pytest.mark.slow
def test_it_can_be_timed(capsys):
    bench_operator(gradops.recurrence(cell.step), device="cpu")
    assert "reference" in capsys.readouterr().out


def test_the_source_has_the_users_names():
    fresh = gradops.recurrence(envelope.step)
    for backend, line in ("numba", "size = abs(x)"), ("triton", "size = tl.abs(x)"):
        pytest.importorskip(backend)
        text = fresh.source(backend)
        assert all(
            each in text for each in (line, "def envelope_forward(", "def envelope_backward(", "attack_steps")
        )
        assert "attack_steps" not in fresh.source(backend, 0.0, torch.ones(3), 0.5, 0.1)
        assert "voltage" in gradops.recurrence(neuron.step).source(backend)
    fresh(0.0, torch.ones(3), 0.5, 0.1)
    assert "attack_steps" not in fresh.source("numba")


def test_a_changing_number_or_length_compiles_twice(device):
    def run(x, alpha):
        return smooth(0, x, alpha)[1]

    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(run, fullgraph=True, backend=counter)
    for number in range(1, 6):
        x = Draw(device, torch.float64).normal(3, 9 * number).requires_grad_()
        ours, right = [step(partial(each, alpha=0.1 * number), [x]) for each in (compiled, run)]
        torch.testing.assert_close(ours, right, rtol=0, atol=0)
    assert counter.frame_count == 2
    assert torch.equal(compiled(x, np.float32(0.5)), run(x, 0.5))


@pytest.mark.slow
def test_inductor(device):
    def run(x, decay):
        return leaves(neuron((0.0, 0.0), x * 2, decay.sigmoid(), dim=1))

    inputs = [Draw(device).normal(*shape).requires_grad_() for shape in [(2, 40, 3), (1, 1, 3)]]
    torch.testing.assert_close(step(torch.compile(run, fullgraph=True), inputs), step(run, inputs))


def test_the_compiler_tells_recurrences_apart():
    def scaling(factor):
        return gradops.recurrence(lambda h, x: (h + factor * x, h))

    compiled = torch.compile(
        lambda a, b, x: (a(0.0, x)[0], b(0.0, x)[0]), fullgraph=True, backend="aot_eager"
    )
    once, twice, x = scaling(1), scaling(2), torch.ones(3)
    assert (compiled(once, twice, x), compiled(twice, once, x)) == ((3, 6), (6, 3))


def test_calls_with_different_types_in_one_graph():
    fresh = gradops.recurrence(lambda h, x: (h + x, Pair(h, x > 0)))

    def run(x):
        return fresh(0.0, x)[1].before, fresh(0, x.long())[1].is_positive

    x = torch.tensor([-1.0, 2.0])
    torch.testing.assert_close(torch.compile(run, fullgraph=True, backend="aot_eager")(x), run(x))


def shifted(x):
    return x + offset


@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_change_to_what_the_step_reads_is_followed(is_compiled, monkeypatch):
    scale, activation = 1.0, torch.nn.LeakyReLU(0.5)

    @gradops.recurrence
    def reads(h, x):
        return scale * SETTINGS.gain * shifted(activation(x)), h

    def run():
        return reads(0.0, -torch.ones(2))[0]

    run = torch.compile(run, fullgraph=True, backend="aot_eager") if is_compiled else run
    with gradops.backend("numba"):
        assert run() == -1
        scale = 2.0
        assert run() == -2
        monkeypatch.setattr(SETTINGS, "gain", 3.0)
        assert run() == -3
        monkeypatch.setitem(globals(), "offset", 1.0)
        assert run() == 3
        activation.negative_slope = 0.25
        assert run() == 4.5
        for scale in 4.0, 8.0:
            assert run() == 2.25 * scale


@pytest.mark.parametrize("is_compiled", [False, True])
def test_so_is_a_change_to_an_array_a_class_default_or_a_layer(is_compiled):
    class Filter(torch.nn.Module):
        gain = 1.0

        def __init__(self):
            super().__init__()
            self.taps, self.options, self.activation = (
                np.ones(2),
                {},
                torch.nn.Sequential(torch.nn.Identity()),
            )
            self.run = gradops.recurrence(self.step)

        @property
        def scale(self):
            return self.gain * self.options.get("boost", 1)

        def step(self, h, x):
            return self.scale * float(self.taps[1]) * self.activation(x), h

        def forward(self):
            return self.run(0.0, -torch.ones(2))[0]

    module = Filter()
    run = torch.compile(module, fullgraph=True, backend="aot_eager") if is_compiled else module
    results = [run()]
    for change in (
        partial(setattr, module, "gain", 2.0),
        partial(module.taps.fill, 3),
        partial(module.options.update, boost=2),
        partial(module.activation.append, torch.nn.LeakyReLU(0.5)),
        partial(setattr, module, "activation", torch.nn.LeakyReLU(-1.0)),
    ):
        change()
        results.append(run())
    assert results == [-1, -2, -6, -12, -6, 12]


@pytest.mark.parametrize("is_compiled", [False, True])
def test_so_is_a_change_to_a_tensor_that_it_reads_as_a_list_or_by_its_size(is_compiled):
    taps, window = (torch.tensor([2.0, torch.nan]),), torch.ones(2)
    listed = gradops.recurrence(lambda h, x: (taps[0].tolist()[0] * x, h))
    measured = gradops.recurrence(lambda h, x: (len(window) * x, h))

    def run():
        return listed(0.0, torch.ones(2))[0], measured(0.0, torch.ones(2))[0]

    run = torch.compile(run, fullgraph=True, backend="aot_eager") if is_compiled else run
    assert run() == (2, 2)
    taps[0][0] = 3
    assert run() == (3, 2)
    window = torch.ones(3)
    assert run() == (3, 3)


def test_a_change_to_what_the_step_does_not_read_traces_nothing():
    class Stateful(torch.nn.Module):
        calls, state = 0, 0.0

        def step(self, h, x):
            traces.append(None)
            return h + x, h

        def forward(self, x):
            self.state, self.calls = run(self.state, x)[0], self.calls + 1

    traces = collections.deque()
    module = Stateful()
    run = gradops.recurrence(module.step)
    counts = [(module(torch.ones(2, 3)), len(traces))[1] for _ in range(4)]
    assert counts[1] == counts[3]


def test_first_calls_from_several_threads():
    fresh = gradops.recurrence(lambda h, x: (0.25 * h + x, h))

    def job(value):
        return step(lambda x: fresh(0.0, x)[0], [torch.full((2,), value, requires_grad=True)])[0][0].item()

    with ThreadPoolExecutor(4) as pool:
        assert [*pool.map(job, [4.0, 8.0, 12.0, 16.0])] == [5, 10, 15, 20]


def test_a_value_that_keeps_changing_draws_a_warning():
    rate = 0.0
    reads = gradops.recurrence(lambda h, x: (h + rate * x, h))
    with gradops.backend("reference"), pytest.warns(RuntimeWarning, match="Pass it as an argument") as caught:  # noqa: PT031
        for rate in map(float, range(12)):
            assert reads(0.0, torch.ones(2))[0] == 2 * rate
    assert len(caught) == 1


class Layer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.threshold, self.decay = 1.0, torch.nn.Parameter(torch.full((1, 1), 0.75))
        self.run = gradops.recurrence(self.step)

    def step(self, v, x, decay):
        v = decay * v + x
        return torch.where(v > self.threshold, 0.0, v), v

    def forward(self, x):
        return self.run(0.0, x, self.decay)[1] + neuron((0.0, 0.0), x, self.decay, reverse=True)[1][0]


def test_copies_and_pickles():
    assert pickle.loads(pickle.dumps(cell)) is copy.deepcopy(cell) is cell
    layer, x = Layer(), torch.full((1, 4), 0.6)
    for twin in copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)):
        assert torch.equal(twin(x), layer(x))
        twin.threshold = 9.0
        assert not torch.equal(twin(x), layer(x))


def exported():
    """`torch.export.save(exported(), STORED)` wrote that file. It stands for users' files, so leave it be."""
    sizes = dict.fromkeys([0, 1], torch.export.Dim.DYNAMIC)
    return torch.export.export(Layer(), (torch.ones(2, 5),), dynamic_shapes=[sizes])


@pytest.mark.parametrize("is_new", [True, False])
def test_a_saved_program_needs_none_of_the_users_code(is_new, tmp_path):
    x = Draw("cpu").normal(3, 21).requires_grad_()
    torch.save((x, step(lambda x: Layer()(x), [x])), tmp_path / "expected.pt")
    path = tmp_path / "program.pt2" if is_new else STORED
    if is_new:
        torch.export.save(exported(), path)
    script = f"""
        import torch, gradops
        program = torch.export.load({str(path)!r}).module()
        x, ([out], [grad]) = torch.load({str(tmp_path / "expected.pt")!r})
        for name in "numba", "reference":
            with gradops.backend(name):
                ours = program(x)
            torch.testing.assert_close([ours, *torch.autograd.grad(ours, x, out.cos())], [out, grad])
        try:
            torch.autograd.grad(torch.autograd.grad(program(x).sum(), x, create_graph=True)[0].sum(), x)
        except RuntimeError as error:
            print(error)
    """
    assert "call the recurrence once" in run_python(script)[0]


@needs_torchscript
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "error::torch.jit.TracerWarning")
def test_a_jit_trace_is_right_at_any_size():
    def run(x, w):
        return cell(0.0, x, w)[1]

    file = io.BytesIO()
    torch.jit.save(torch.jit.trace(run, (torch.ones(2, 1), torch.ones(2, 1))), file)
    traced, draw = torch.jit.load(io.BytesIO(file.getvalue())), Draw("cpu")
    x, w = draw.normal(5, 19), draw.normal(5, 1)
    assert torch.equal(traced(x, w), run(x, w))
    with pytest.raises(RuntimeError, match="sizes equal or 1"):
        traced(x, w[:3])


@pytest.mark.slow
def test_onnx_is_refused():
    with pytest.raises(Exception, match="the recurrence step has no ONNX form"):
        torch.onnx.export(Layer().eval(), (torch.ones(2, 3),), dynamo=True, verbose=False)


def test_a_first_call_under_any_mode_traces_the_same_step():
    x = Draw("cpu").normal(2, 5).requires_grad_()
    expected = step(lambda x: cell(0.0, x, 0.5), [x])
    for mode in (
        torch.inference_mode(),
        torch.autocast("cpu"),
        torch.device("meta"),
        torch.autograd.set_detect_anomaly(True),
    ):
        fresh = gradops.recurrence(cell.step)
        with mode:
            fresh(0.0, x, 0.5)
        torch.testing.assert_close(step(lambda x: fresh(0.0, x, 0.5), [x]), expected, rtol=0, atol=0)  # noqa: B023


def test_the_backward_pass_keeps_the_backend(monkeypatch):
    monkeypatch.setattr(importlib.import_module("gradops.recurrence.cpu"), "run", None)
    x = torch.ones(3, requires_grad=True)
    with gradops.backend("reference"):
        last, _ = smooth(0.0, x, 0.5)
    assert_values(torch.autograd.grad(last, x)[0], [0.125, 0.25, 0.5])
    with pytest.raises(TypeError, match="not callable"):
        smooth(0.0, x, 0.5)


def test_the_bits_do_not_depend_on_the_threads():
    inputs, before = (
        [Draw("cpu").normal(*shape).requires_grad_() for shape in [(75, 600), (75, 1)]],
        torch.get_num_threads(),
    )
    results = []
    for count in 1, 3, before:
        torch.set_num_threads(count)
        results.append(step(lambda x, w: cell(0.0, x, w), inputs))
    torch.testing.assert_close(results[0], results[1], rtol=0, atol=0)


NO_FILE = """
    import sys, torch, gradops
    from numba.core.event import install_recorder

    exec("def total(h, x): return torch.tanh(h + x), h")
    with install_recorder("numba:compile") as compiles:
        last = gradops.recurrence(total)(0.0, torch.zeros(3, requires_grad=True))[0]
        last.backward()
    print(last.item(), bool(compiles.buffer), "torch._dynamo" in sys.modules)
"""


def test_a_step_with_no_file_is_cached_by_its_content(tmp_path):
    cache = {"XDG_CACHE_HOME": str(tmp_path)}
    assert run_python(NO_FILE, **cache) == ["0.0 True False"]
    assert len([*tmp_path.glob("gradops/*.py")]) == 2
    assert run_python(NO_FILE, **cache) == ["0.0 False False"]


def test_it_runs_with_nowhere_to_write(tmp_path):
    (tmp_path / "file").touch()
    assert run_python(NO_FILE, XDG_CACHE_HOME=str(tmp_path / "file")) == ["0.0 True False"]


@pytest.mark.slow
def test_it_runs_under_tritons_own_switch_for_the_interpreter():
    pytest.importorskip("triton")
    script = """
        import torch, gradops
        cell, x = gradops.recurrence(lambda h, x: (torch.tanh(h + x), h.exp())), torch.ones(2, 3)
        with gradops.backend("triton"):
            print(torch.allclose(cell(0.0, x)[1], cell.reference(0.0, x)[1]))
    """
    assert run_python(script, TRITON_INTERPRET="1") == ["True"]


@pytest.mark.parametrize("steps", [50, 5000])
def test_both_passes_fit_in_a_cuda_graph(steps, gpu):
    def train():
        return step(lambda x, alpha: smooth(0.0, x, alpha), inputs)

    draw = Draw(gpu)
    inputs = [draw.normal(7, steps).requires_grad_(), draw.uniform(7, 1).requires_grad_()]
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        train()
    with torch.cuda.graph(graph, stream=side):
        captured = train()
    inputs[0].detach().copy_(draw.normal(7, steps))
    graph.replay()
    torch.testing.assert_close(captured, train(), rtol=0, atol=0)
