"""An ONNX model gives what eager mode does, on new inputs of other sizes, or its export says why not."""

import io
import re

import pytest
import torch
from support import INF, NAN
from support.records import INFOS, for_each, usual
from support.wrappers import WRAPPERS
from torch import Tensor

import gradops
from gradops import kit
from gradops._core.cases import Draw
from gradops._core.info import varied
from gradops._core.onnx_export import EXPORTABLE
from gradops._core.tolerance import TOLERANCES
from gradops.testing.compare import assert_close, results_of
from gradops.testing.samples import built_in_sample, is_complex

pytest.importorskip("onnxscript")
onnxruntime = pytest.importorskip("onnxruntime")

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning"),
]

WITH_FORM = [INFOS[name] for name in EXPORTABLE]
WRAPPERS_WITH_FORM = [each for each in WRAPPERS if re.search("Softmax|cumsum", each.name)]
NO_FORM = f"has no ONNX form.*only {', '.join(EXPORTABLE[:-1])} and {EXPORTABLE[-1]}"


class Model(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def varying(example, other):
    """The dimensions in which two sets of inputs differ."""
    dynamic = torch.export.Dim.DYNAMIC
    return [
        tuple(
            {dim: dynamic for dim in range(one.ndim) if one.shape[dim] != two.shape[dim]}
            for one, two in zip(example, other, strict=True)
        )
    ]


def export(function, example, **options):
    return torch.onnx.export(Model(function).eval(), tuple(example), verbose=False, **options)


def run(program, inputs):
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    feeds = {name.name: each.cpu().numpy() for name, each in zip(session.get_inputs(), inputs, strict=True)}
    return [torch.from_numpy(each) for each in session.run(None, feeds)]


def check_program(program, function, inputs):
    for actual, expected in zip(run(program, inputs), results_of(function(*inputs)), strict=True):
        assert actual.dtype == expected.dtype
        if expected.is_floating_point():
            assert_close("the result", actual, expected.cpu().double(), TOLERANCES[actual.dtype][0])
        else:
            assert torch.equal(actual, expected.cpu())


def check(function, example, *others):
    """Exports at the example, with the sizes free in which the first of the others differs."""
    program = export(function, example, dynamic_shapes=varying(example, others[0]))
    for inputs in others:
        check_program(program, function, inputs)
    return program


@for_each([*WITH_FORM, *WRAPPERS_WITH_FORM])
def test_the_usual_call_at_any_size(device, info):
    sizes = (4, 11), (6, 37), (1, 1), (2, 300), (0, 3)
    check(usual(info).function, *[usual(info, *each).inputs(Draw(device)) for each in sizes])


def test_a_histogram_of_nothing_is_zero():
    def function(x):
        return gradops.soft_histogram(x, 3, 0, 1), gradops.soft_histogram(x, 3, 0, 1, weight=x, dim=1)

    check(function, [torch.rand(4, 5)], [torch.rand(2, 0)], [torch.rand(0, 3)])


@for_each(WITH_FORM)
def test_every_argument_at_any_size_in_float64(info):
    samples = [
        built_in_sample(info, varied(info.full, items=i, length=n)) for i, n in ((3, 5), (6, 37), (1, 2))
    ]
    check(samples[0].function, *[each.inputs(Draw("cpu", torch.float64)) for each in samples])


@for_each(WITH_FORM)
def test_the_other_samples(info):
    """In one model, since each export takes seconds."""
    samples = [built_in_sample(info, each) for each in info.others]
    samples = [each for each in samples if not is_complex(each.names)]
    counts = [len(each.inputs(Draw("cpu"))) for each in samples]

    def function(*inputs):
        waiting = iter(inputs)
        calls = [
            each.function(*[next(waiting) for _ in range(n)]) for each, n in zip(samples, counts, strict=True)
        ]
        return [result for call in calls for result in results_of(call)]

    check(
        function, *[[x for each in samples for x in each.inputs(Draw("cpu", seed=seed))] for seed in (0, 1)]
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.int64])
def test_softmax_rows_that_keep_nothing_or_hold_extremes(dtype):
    def function(x, mask):
        return gradops.masked_softmax(x, mask), *[
            gradops.masked_log_softmax(x, mask, scale=2.0, fill_value=fill) for fill in (-INF, 0.0, NAN)
        ]

    rows = [[1, 2, 3], [1, 2, NAN], [-INF, -INF, -INF], [INF, 0, 1], [NAN, 0, 1], [6e4, -6e4, 0]]
    x = (
        torch.tensor(rows, dtype=dtype)
        if dtype.is_floating_point
        else 2**40 + torch.arange(18).view(6, 3) % 4
    )
    mask = torch.tensor([[0, 0, 0], [1, 1, 0], *[[1, 1, 1]] * 4])
    check(function, (torch.zeros(2, 2, dtype=dtype), mask[:2, :2].clone()), (x, mask))


@pytest.mark.parametrize(
    ("dtype", "fill"), [(torch.int64, 2**62 + 1), (torch.bool, True), (torch.float16, NAN)]
)
def test_strays_get_the_fill_in_any_type(dtype, fill):
    def function(x, index):
        return gradops.gather(x, index, fill_value=fill), gradops.select(x, [1, -1, 9], fill_value=fill)

    x = torch.arange(6).view(3, 2).to(dtype)
    check(function, (x, torch.tensor([0, 1])), (x, torch.tensor([-1, 2, 3, -4, 2**40])))


def test_a_stray_without_a_fill_fails_the_run():
    x = torch.arange(3.0)
    program = check(gradops.gather, (x, torch.tensor([0, 1])), (x, torch.tensor([2, 2, 0])))
    for stray in -1, 3:
        with pytest.raises(Exception, match="invalid index"):
            run(program, (x, torch.tensor([stray])))


def test_scans_under_growing_gates_and_past_a_nan():
    def function(x, dones):
        return (
            gradops.linear_scan(2.0, x),
            gradops.discounted_cumsum(x, 1.5, dones=dones, reverse=True),
            gradops.discounted_cumsum(x, 1.5, dones=dones),
        )

    x, dones = torch.zeros(2, 3000), torch.zeros(2, 3000)
    x[:, -2], x[1, -1], dones[:, -5], dones[1, -2] = 1, NAN, 1, 2
    check(function, (torch.zeros(3, 4), torch.zeros(3, 4)), (x, dones), (x[:, :0], dones[:, :0]))


def test_numbers_near_0_and_1_keep_their_digits():
    def function(x):
        return (
            gradops.discounted_cumsum(x, 0.0),
            gradops.discounted_cumsum(x, 0.999999),
            *gradops.gae(x, x, x, x < 0, dim=0, gamma=0.999999, lam=0.999999),
            gradops.masked_softmax(x, scale=0.999999),
            gradops.soft_histogram(x, 3, 1e-9, 2.000001),
        )

    draw = Draw("cpu", torch.float64)
    check(function, [draw.uniform(5)], [draw.uniform(10_000)])


def test_histograms_of_odd_values_in_a_range_that_is_an_input():
    def function(x, weight, high):
        return gradops.soft_histogram(x, 5, -1, high, weight=weight, dim=1), gradops.soft_histogram(
            x[0], 3, 0, 0.1
        )

    x = torch.tensor([[-INF, INF, 0.05, 2], [NAN, 0, 0, 0], [0, 0, 0, 0]])
    weight = torch.tensor([[1, 2, 3, 4], [1, 1, 1, 1], [INF, 1, 1, 1]])
    check(function, (torch.ones(2, 3), torch.ones(2, 3), torch.tensor(1.0)), (x, weight, torch.tensor(2.0)))


def test_numbers_that_follow_from_a_size_or_are_inputs():
    def function(x, fill):
        logs = gradops.masked_log_softmax(x, causal=True, scale=x.shape[-1] ** -0.5, fill_value=fill)
        return gradops.gather(logs, [0, -1], fill_value=fill)

    draw = Draw("cpu")
    check(function, (draw.normal(3, 4), torch.tensor(0.0)), (draw.normal(5, 7), torch.tensor(-3.0)))


def test_a_program_that_was_exported_before():
    def function(x):
        return gradops.discounted_cumsum(gradops.masked_softmax(x, (x > 0).long()), 0.9)

    example, other = [Draw("cpu").normal(3, 4)], [Draw("cpu").normal(5, 9)]
    program = torch.export.export(Model(function), tuple(example), dynamic_shapes=varying(example, other))
    check_program(torch.onnx.export(program, verbose=False), function, other)
    with pytest.raises(torch.onnx.OnnxExporterError, match=NO_FORM):
        torch.onnx.export(torch.export.export(Model(gradops.soft_sort), tuple(example)), verbose=False)


@for_each([each for each in (*INFOS.values(), *WRAPPERS) if each not in (*WITH_FORM, *WRAPPERS_WITH_FORM)])
def test_the_others_say_that_they_have_no_form(info):
    name = info.name if info.name in INFOS else ""
    with pytest.raises(torch.onnx.OnnxExporterError, match=f"{name} {NO_FORM}"):
        export(usual(info).function, usual(info).inputs(Draw("cpu")))


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@for_each([*INFOS.values(), *WRAPPERS])
def test_the_legacy_exporter_is_refused(info):
    advice = "dynamo=True" if info in (*WITH_FORM, *WRAPPERS_WITH_FORM) else "dynamo=True|has no ONNX form"
    with pytest.raises(NotImplementedError, match=advice):
        export(usual(info).function, usual(info).inputs(Draw("cpu")), f=io.BytesIO(), dynamo=False)


def bend(x: Tensor, mask: kit.Mask, rate: float = 0.5) -> Tensor:
    return torch.where(mask, (x * rate).sin(), 0)


def test_a_users_operator_exports_as_its_reference():
    operator = kit.Operator(bend, output=kit.like_first)

    @kit.shardable(x="a", mask="a", out="a")
    def function(x, mask):
        return operator(x, mask)

    draw = Draw("cpu")
    example, other = ((draw.normal(n), draw.integers(n, high=2)) for n in (3, 8))
    check(function, example, other)
    with pytest.raises(NotImplementedError, match=r"bend needs .*dynamo=True"):
        export(operator, (example[0], example[1].bool()), f=io.BytesIO(), dynamo=False)


def test_a_users_operator_may_have_a_form_of_its_own():
    def total(x: Tensor) -> Tensor:
        return x.new_tensor(sum(x.tolist()))

    operator = kit.Operator(total, output=lambda x: x.new_empty(()), onnx=torch.sum)
    check(operator, [torch.ones(3)], [Draw("cpu").normal(8)])
