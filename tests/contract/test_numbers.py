"""A real parameter may be a Python number, a NumPy scalar or a 0-d tensor, and may change between calls."""

import inspect
import math
from functools import partial

import numpy as np
import pytest
import torch
from support import INF, NAN, needs_torchscript, run_python
from support.parameters import ITEMS, LENGTH, parameters, valid_arguments
from support.records import INFOS, for_each
from support.wrappers import WRAPPERS
from torch import Tensor
from torch.autograd import forward_ad

import gradops
from gradops._core.cases import Draw
from gradops._core.info import Trait, varied
from gradops.testing.compare import assert_close, results_of, run_with_gradients
from gradops.testing.samples import with_zero_gradients

SPELLINGS = {
    "float": float,
    "numpy": np.float64,
    "tensor": partial(torch.tensor, dtype=torch.float64),
}
# The first counts cells, as `band` does. For a filter's taps, a number stands for a list.
NOT_ANNEALED = {"bandwidth", "a", "b"}


def reals_of(info):
    """Each real parameter's valid value, as a number."""
    return {
        each.name: float(torch.as_tensor(each.valid).flatten()[0])
        for each in parameters(info, "cpu")
        if each.is_real and each.valid is not None and each.name not in NOT_ANNEALED
    }


def sequences_of(info):
    """The tensors that may be given as sequences."""
    given = [each for each in parameters(info, "cpu") if isinstance(each.valid, Tensor)]
    return [each.name for each in given if "int sequence" in each.forms()]


WITH_REALS = [info for info in (*INFOS.values(), *WRAPPERS) if reals_of(info)]


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


class Annealed:
    """The full sample in float64, whose numbers are arguments or, for a module, attributes."""

    def __init__(self, info, device, **options):
        arguments = info.arguments(info.full, Draw(device, torch.float64, 1), items=ITEMS, length=LENGTH)
        self.start = reals_of(info)
        tensors = [
            name for name in arguments if isinstance(arguments[name], Tensor) and name not in self.start
        ]
        self.inputs = [arguments.pop(name) for name in tensors]
        constants = {name: each for name, each in arguments.items() if name not in self.start}
        public, self.module = getattr(info.function, "public", None), None
        is_detached = varied(info.full).is_detached
        if inspect.isclass(public):
            self.module = public(**constants, **self.start)

        def function(*inputs, **numbers):
            given = dict(zip(tensors, inputs, strict=True))
            result = self.module(**given) if self.module else info.function(**constants, **given, **numbers)
            return with_zero_gradients(result, inputs) if is_detached else result

        self.eager, self.compiled = function, torch.compile(function, fullgraph=True, **options)

    def at(self, step, spell=float):
        """float32 cannot hold these."""
        return {name: spell((each or 0.3) * (1 + step / 97)) for name, each in self.start.items()}

    def run(self, function, numbers):
        if self.module:
            vars(self.module).update(numbers)
        return run_with_gradients(partial(function, **{} if self.module else numbers), self.inputs)

    def check(self, numbers):
        expected = self.run(self.eager, {name: float(each) for name, each in numbers.items()})
        assert_agree(self.run(self.compiled, numbers), expected)

    def check_schedule(self, steps, spell=float):
        for place, step in enumerate(steps):
            with torch.compiler.set_stance("default" if place < 2 else "fail_on_recompile"):
                self.check(self.at(step, spell))


def assert_agree(actual, expected):
    for place, (ours, right) in enumerate(zip(actual, expected, strict=True)):
        assert ours.dtype == right.dtype
        assert_close(f"tensor {place}", ours, right.double(), 1e-11 if ours.dtype == torch.float64 else 1e-6)


def outcome(run, *arguments):
    try:
        return run(*arguments)
    except ValueError as error:
        return error


@pytest.mark.slow
@for_each(WITH_REALS)
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_changing_numbers_compile_at_most_twice(device, info, spelling):
    Annealed(info, device, backend="aot_eager").check_schedule(range(1, 6), SPELLINGS[spelling])


@pytest.mark.slow
@for_each(WITH_REALS)
def test_one_graph_takes_the_special_values_and_refuses_the_invalid_ones(device, info):
    call = Annealed(info, device, backend="aot_eager")
    call.check_schedule([1, 2])
    for name in call.start:
        for value in 0.0, 1.0, -1.0, 40.0:
            numbers = call.at(3) | {name: value}
            expected = outcome(call.run, call.eager, numbers)
            with torch.compiler.set_stance("fail_on_recompile"):
                actual = outcome(call.run, call.compiled, numbers)
            if isinstance(expected, ValueError):
                assert repr(actual) == repr(expected)
            else:
                assert_agree(actual, expected)


@pytest.mark.slow
@for_each([info for info in INFOS.values() if reals_of(info)])
def test_inductors_caches_replay_no_old_number(device, info):
    for steps in (1, 2, 3), (1, 4, 5):  # the second schedule finds both graphs on disk
        torch.compiler.reset()
        Annealed(info, device).check_schedule(steps)


@pytest.mark.slow
@pytest.mark.parametrize("spell", [float, np.float64])
def test_no_old_number_is_replayed_where_torch_compiles_it_in(device, spell):
    def function(x, discount):
        return gradops.discounted_cumsum(x, discount).clamp(max=discount)

    x = torch.ones(3, device=device)
    for _ in range(2):
        torch.compiler.reset()
        compiled = torch.compile(function)
        for discount in 0.9, 0.8, 0.7, 0.6:
            torch.testing.assert_close(compiled(x, spell(discount)), function(x, discount))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["masked_log_softmax", "soft_topk_mask", "soft_dtw"])
@pytest.mark.parametrize("spelling", ["float", "numpy"])
def test_a_cuda_graph_replays_no_old_number(gpu, name, spelling):
    call = Annealed(INFOS[name], gpu, mode="reduce-overhead")
    for step in range(1, 7):
        torch.compiler.cudagraph_mark_step_begin()
        call.check(call.at(step, SPELLINGS[spelling]))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["masked_log_softmax", "soft_rank", "soft_topk_mask", "spearman", "gae", "soft_dtw"]
)
def test_a_changing_number_does_not_wait_for_the_gpu(gpu, name):
    call = Annealed(INFOS[name], gpu)
    call.check_schedule([1, 2, 3])
    inputs = [each.detach().requires_grad_(each.is_floating_point()) for each in call.inputs]
    results_of(call.compiled(*inputs, **call.at(4)))[0].sum().backward()
    torch.cuda.set_sync_debug_mode("error")
    try:
        results_of(call.compiled(*inputs, **call.at(5)))[0].sum().backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")


@for_each(WITH_REALS)
@pytest.mark.parametrize(
    "spell", [np.float64, np.array, SPELLINGS["tensor"]], ids=["scalar", "array", "tensor"]
)
def test_eager_calls_read_every_digit(device, info, spell):
    call = Annealed(info, device)
    assert_agree(call.run(call.eager, call.at(1, spell)), call.run(call.eager, call.at(1)))


@for_each(WITH_REALS)
def test_a_number_that_wants_a_gradient_gets_one_or_is_refused(info):
    for name, number in reals_of(info).items():
        learned = torch.tensor(number, requires_grad=True)
        call = partial(info.function, **valid_arguments(info, "cpu") | {name: learned})
        if info.has(name, Trait.NUMBER):
            with pytest.raises(TypeError, match=rf"{name} must not require a gradient.*{name}\.detach\(\)"):
                call()
        elif varied(info.full).is_detached:
            assert not any(each.requires_grad for each in results_of(call()))
        elif not info.has(name, Trait.CONSTANT):
            results_of(call())[0].sum().backward()
            assert learned.grad is not None, name


def _filled_logs(x, fill):
    return gradops.masked_log_softmax(x, causal=True, fill_value=fill).sum().square()


def _dual(function, number):
    with forward_ad.dual_level():
        return function(forward_ad.make_dual(number, torch.ones(())))


@pytest.mark.parametrize(
    "differentiate",
    [
        _dual,
        lambda f, fill: torch.func.grad(f)(fill),
        lambda f, fill: torch.func.jvp(f, (fill,), (fill,)),
        lambda f, fill: torch.func.grad(lambda g: torch.func.grad(lambda z: z * f(g * 2))(fill))(fill),
    ],
    ids=["dual", "grad", "jvp", "outer level"],
)
def test_no_transform_loses_a_numbers_derivative_in_silence(differentiate):
    with pytest.raises(TypeError, match="fill_value must not require a gradient"):
        differentiate(lambda fill: _filled_logs(torch.zeros(2, 3), fill), torch.tensor(0.5))


def test_transforms_read_a_constant_tensor_as_a_number():
    x = Draw("cpu").uniform(2, 3)
    assert torch.equal(*[torch.func.grad(_filled_logs)(x, fill) for fill in (torch.tensor(0.5), 0.5)])
    with pytest.raises(TypeError, match="fill_value must be one number"):
        torch.func.vmap(_filled_logs, (None, 0))(x, torch.ones(2))


def check_values(function, inputs, values, graphs=2, **options):
    compiled = torch.compile(function, fullgraph=True, backend="aot_eager", **options)
    for place, value in enumerate(values):
        with torch.compiler.set_stance("default" if place < graphs else "fail_on_recompile"):
            actual = compiled(*inputs, value)
        torch.testing.assert_close(actual, function(*inputs, value), equal_nan=True)
    return compiled


def test_an_annealed_strength_reaches_zero_in_kl(device):
    def function(x, strength):
        options = {"strength": strength, "regularization": "kl"}
        return (
            gradops.soft_rank(x, **options),
            gradops.soft_sort(x, **options),
            gradops.spearman(x, -x, **options),
        )

    check_values(function, [Draw(device).normal(2, 9).round()], [2.0, 1.0, 0.5, 0.0])


def test_a_numpy_scalar_is_checked_when_the_graph_runs(device):
    x = Draw(device).normal(2, 5)
    compiled = check_values(
        lambda x, s: gradops.soft_sort(x, strength=s), [x], np.float32([0.1, 0, 2]), graphs=1
    )
    for value, rule in (
        (NAN, "be finite, got nan"),
        (INF, "be finite, got inf"),
        (-2, "be at least 0, got -2"),
    ):
        with pytest.raises(ValueError, match=f"strength must {rule}"):
            compiled(x, np.float32(value))


@pytest.mark.slow
@pytest.mark.parametrize("spell", [int, np.int64])
def test_whole_numbers_change_too_and_keep_their_digits(device, spell):
    def function(x, table, k):
        return gradops.soft_topk_mask(x, k), gradops.gather(table, [0, -1], fill_value=2**62 + k)

    inputs = Draw(device).normal(2, 9), torch.arange(3, device=device)
    check_values(function, inputs, [*map(spell, [5, 4, 3, 1, 0])])


@pytest.mark.slow
def test_a_late_fill_must_fit_the_type(device):
    table = torch.arange(3, dtype=torch.uint8, device=device)
    compiled = check_values(
        lambda x, fill: gradops.gather(x, [0, 7], fill_value=fill), [table], [7.0, 8.0, 255.0]
    )
    for fill in 0.5, 256.0:
        with pytest.raises(ValueError, match=r"fill_value must be a value of torch\.uint8"):
            compiled(table, fill)


@pytest.mark.slow
@pytest.mark.parametrize(("spell", "last"), [(float, -1e9), (np.float64, -INF)])
def test_late_numbers_beside_integers(device, spell, last):
    def function(x, fill, low):
        return gradops.masked_log_softmax(x, lengths=[2], fill_value=fill), gradops.soft_histogram(
            x, 5, low, low + 4
        )

    x = 2**40 + torch.tensor([[0, 1, 3]], device=device)
    numbers = [(spell(fill), spell(2**40 - step)) for step, fill in enumerate([-1, -2, last])]
    check_values(lambda x, pair: function(x, *pair), [x], numbers)


@pytest.mark.slow
def test_a_late_fill_may_be_nan(device):
    def function(x, fill):
        return gradops.masked_log_softmax(x, lengths=[2], fill_value=fill)

    x, compiled = Draw(device).normal(1, 3), torch.compile(function, fullgraph=True, backend="aot_eager")
    outcomes = [run_with_gradients(partial(compiled, fill=np.float32(NAN)), [x])]
    assert_agree(*outcomes, run_with_gradients(partial(function, fill=NAN), [x]))


@pytest.mark.slow
def test_one_end_of_a_range_may_be_late(device):
    x = Draw(device).normal(2, 9)
    check_values(lambda x, high: gradops.histogram_loss(x[0], x[1], high=high), [x], [3.0, 2.0, 0.5, -1.5])


@pytest.mark.slow
def test_a_number_that_follows_from_a_size(device):
    def function(x):
        return gradops.masked_softmax(x, scale=x.shape[-1] ** -0.5)

    compiled = torch.compile(function, fullgraph=True, dynamic=True)
    for length in 5, 6, 7:
        x = Draw(device, torch.float64).normal(2, length)
        with torch.compiler.set_stance("default" if length == 5 else "fail_on_recompile"):
            assert_agree([compiled(x)], [function(x)])


@pytest.mark.slow
def test_numbers_change_under_vmap(device):
    def function(x, scale):
        return torch.func.vmap(lambda row: gradops.masked_softmax(row, scale=scale))(x)

    check_values(function, [Draw(device).normal(3, 5)], [1.0, 0.9, 0.8])


def test_defaults_stay_constant_under_dynamic_shapes():
    called = []

    def backend(graph, inputs):
        called.extend(str(node.target) for node in graph.graph.nodes if "gradops" in str(node.target))
        return graph

    torch.compile(gradops.masked_softmax, backend=backend, fullgraph=True, dynamic=True)(torch.zeros(2, 3))
    assert called == ["gradops.softmax.default"]


@pytest.mark.filterwarnings("ignore:.*torch.jit.* is (deprecated|not supported)")
@pytest.mark.parametrize("how", ["export", pytest.param("trace", marks=needs_torchscript)])
def test_a_saved_program_takes_its_number_as_an_input(device, how, tmp_path):
    class Model(torch.nn.Module):
        def forward(self, x, high):
            logs = gradops.masked_log_softmax(x, causal=True, fill_value=high)  # which reads it as a number
            return gradops.soft_histogram(x, 4, -1.0, high).square().sum() + logs.sum().square()

    x = Draw(device, torch.float64).uniform(2, 3)
    example = x, torch.tensor(1.0)
    if how == "export":
        torch.export.save(torch.export.export(Model(), example), tmp_path / "model.pt2")
        program = torch.export.load(tmp_path / "model.pt2").module()
    else:
        program = torch.jit.trace(Model(), example)
    hessian = torch.autograd.functional.hessian
    actual = hessian(lambda x: program(x, torch.tensor(0.25)), x)
    assert_agree([actual], [hessian(lambda x: Model()(x, 0.25), x)])
    if how == "export" and device == "cuda":  # the end is a tensor there, which no kernel waits to check
        assert program(x, torch.tensor(INF)).isnan()
        return
    refusal = "high must be above low, by a finite amount" if how == "export" else "high must be finite"
    with pytest.raises((ValueError, RuntimeError), match=refusal):
        program(x, torch.tensor(INF))


@pytest.mark.slow
def test_numbers_beside_dtensors():
    printed = run_python("""
        import numpy as np, torch, gradops
        import torch.distributed as dist
        from torch.distributed.tensor import Shard, distribute_tensor

        def function(x, scale, high):
            logs = gradops.masked_log_softmax(x, scale=scale)
            return gradops.histogram_loss(logs, x, low=-3, high=high) + gradops.soft_quantile(x, [0.2, 0.7])

        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        x = torch.linspace(-2, 1, 10).view(2, 5)
        sharded = distribute_tensor(x, dist.init_device_mesh("cpu", (1,)), [Shard(0)])
        for each in function, torch.compile(function, fullgraph=True, backend="aot_eager"):
            for number in 0.5, 0.25:
                result = each(sharded, np.float32(number), torch.tensor(number)).full_tensor()
                print(torch.allclose(result, function(x, number, number)))
    """)
    assert printed == ["True"] * 4


def test_a_late_number_may_leave_its_graph():
    """As it does where the compiler gives up on a function, but not on those that it calls."""
    x = Draw("cpu").normal(2, 5)
    function = torch.compiler.disable(partial(gradops.ops.softmax.operator.softmax, x, None, None, None))
    assert torch.equal(*[function(scale, False, -1, None) for scale in (torch.tensor(0.5), 0.5)])


@pytest.mark.slow
@for_each([info for info in INFOS.values() if sequences_of(info)])
@pytest.mark.parametrize("spell", [Tensor.tolist, Tensor.numpy], ids=["list", "array"])
def test_lists_and_arrays_compile(device, info, spell):
    arguments = info.arguments(info.full, Draw(device, seed=1), items=ITEMS, length=LENGTH)
    arguments |= {name: arguments[name].reshape(arguments[name].shape or 1) for name in sequences_of(info)}
    respelled = arguments | {name: spell(arguments[name].cpu()) for name in sequences_of(info)}
    compiled = torch.compile(info.function, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(**respelled), info.function(**arguments))


@pytest.mark.parametrize("spell", [list, tuple, np.array, lambda q: np.array(q[::-1])[::-1]])
def test_levels_may_be_a_sequence(device, spell):
    x, levels = Draw(device, torch.float64).normal(2, 9), [0, 0.1, math.pi / 4]
    expected = torch.stack([gradops.soft_quantile(x, each) for each in levels])
    assert_agree([gradops.soft_quantile(x, spell(levels))], [expected])
    with pytest.raises(ValueError, match=r"q must be in \[0, 1\], got 1.5"):
        gradops.soft_quantile(x, spell([0.5, 1.5]))


@pytest.mark.slow
@pytest.mark.parametrize("spell", [list, np.array, torch.tensor])
def test_changing_levels_compile_at_most_twice(device, spell):
    x = Draw(device).normal(2, 9)
    compiled = check_values(gradops.soft_quantile, [x], [spell([0.5, q]) for q in (0.1, 0.2, 0.3)])
    with pytest.raises(ValueError, match=r"q must be in \[0, 1\], got 1.5"):
        compiled(x, spell([0.5, 1.5]))
