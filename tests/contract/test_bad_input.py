"""Each argument in turn is replaced with odd things. The call gives the right result or a clear error."""

import functools
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import INF, NAN, assert_values
from support import odd_values as odd
from support.parameters import ITEMS, LENGTH, parameters, respellings
from support.records import INFOS, for_each, for_every_function
from support.trials import Trial, check_each, moved
from support.wrappers import WRAPPERS
from torch import Tensor

import gradops
from gradops._core.cases import Draw
from gradops._core.dispatch import RUNNERS
from gradops.testing.compare import results_of

pytestmark = pytest.mark.filterwarnings("ignore:.*(nested tensors|quantize_per_tensor)")
everything_public = for_each([*INFOS.values(), *WRAPPERS])


def of_tensors(replacements):
    return lambda parameter: replacements(parameter.valid) if isinstance(parameter.valid, Tensor) else ()


def with_odd_entries(valid):
    numbers = [0.0, -1.0, NAN] if valid.is_floating_point() else [0, -1, 9, *odd.EXTREME_INTEGERS]
    return [odd.with_first_entry(valid, number) for number in numbers]


def with_extreme_entries(valid):
    numbers = [NAN, INF, -INF, *odd.EXTREME_FLOATS] if valid.is_floating_point() else []
    return [odd.with_first_entry(valid, number) for number in numbers]


def written_out(value, valid):
    return (value.squeeze(-1) if value.ndim > valid.ndim else value).expand_as(valid)


def in_types(types):
    return of_tensors(lambda valid: [odd.converted(valid, dtype) for dtype in types])


@pytest.mark.parametrize(
    ("info", "refusal"),
    [
        pytest.param(info, each, id=f"{info.name}-{each.message}")
        for info in INFOS.values()
        for each in info.refusals
    ],
)
def test_declared_refusals(info, refusal):
    valid = info.arguments(info.usual, Draw("cpu"), items=ITEMS, length=LENGTH)
    info.function(**valid)
    with pytest.raises(refusal.error, match=refusal.message):
        info.function(**{name: each for name, each in (valid | refusal.changes).items() if each is not ...})


@everything_public
def test_the_valid_call_is_right(device, info):
    first = parameters(info, device)[0]
    assert first.must_accept(first.valid)
    Trial(first, first.valid).check()


@everything_public
def test_other_ways_to_write_a_valid_value(device, info):
    check_each(info, device, respellings)


@pytest.mark.parametrize(
    ("name", "is_refused", "replacements"),
    [
        ("dim", lambda value: isinstance(value, np.integer), respellings),
        ("scale", lambda value: isinstance(value, np.float32), respellings),
        ("lengths", lambda value: isinstance(value, list), respellings),
        ("mask", lambda value: value is None, respellings),
        ("mask", lambda value: value is not None and value.ndim == 0, respellings),
        ("mask", lambda value: value.dtype == torch.uint8, in_types(odd.TYPES["int"])),
        ("lengths", lambda value: value.dtype == torch.int16, in_types(odd.TYPES["int"])),
        ("x", lambda value: value.dtype == torch.bfloat16, in_types(odd.TYPES["float"])),
    ],
)
def test_a_refusal_of_valid_input_would_be_noticed(name, is_refused, replacements):
    @functools.wraps(gradops.masked_softmax)
    def picky(**arguments):
        if is_refused(arguments[name]):
            raise TypeError(f"{name} must be something else")
        return gradops.masked_softmax(**arguments)

    with pytest.raises(AssertionError, match=f"{name} = .*it must be accepted"):
        check_each(replace(INFOS["masked_softmax"], function=picky), "cpu", replacements)


@everything_public
def test_other_python_objects(device, info):
    check_each(info, device, lambda _: [moved(each, device) for each in odd.OBJECTS])


@everything_public
def test_odd_numbers(device, info):
    check_each(info, device, lambda _: odd.NUMBERS)


@everything_public
def test_extreme_numbers(device, info):
    extremes = odd.EXTREME_FLOATS + odd.EXTREME_INTEGERS + odd.PAST_EVERY_TYPE
    check_each(info, device, lambda _: extremes, Trial.check_extreme)


@for_every_function
@pytest.mark.parametrize("types", odd.TYPES.values(), ids=odd.TYPES)
def test_tensors_of_every_type(device, info, types):
    check_each(info, device, in_types(types))


@everything_public
def test_tensors_that_cannot_be_read_are_refused(device, info):
    def check(trial):
        if not trial.is_refused():
            assert (trial.parameter.is_input, trial.value.is_meta) == (True, True), "it must be refused"
            assert results_of(info.function(**trial.arguments))[0].is_meta

    check_each(info, device, of_tensors(odd.unreadable_forms), check)


@for_every_function
def test_cpu_tensors_beside_gpu_ones(gpu, info):
    def check(trial):
        if not trial.parameter.is_input:
            assert trial.is_refused() != trial.parameter.may_stay_on_the_host
        trial.check()

    check_each(info, gpu, of_tensors(lambda valid: [valid.cpu()]), check)


@for_every_function
def test_odd_entries(device, info):
    check_each(info, device, of_tensors(with_odd_entries))


@for_every_function
def test_extreme_entries_leave_other_items_alone(device, info):
    check_each(info, device, of_tensors(with_extreme_entries), Trial.check_other_items)


@pytest.mark.slow
@for_every_function
def test_hostile_entries_move_no_memory_access(kernels, info, monkeypatch):
    """The interpreter fails any stray access. As on a GPU, no check of values stands before its kernels."""
    if info.borrows_kernels:
        kernels.skip_if_interpreted("slow, and runs the kernels of another function")
    if kernels.interpreted:
        for runner in RUNNERS:
            monkeypatch.setattr(runner.definition, "check_values", None)
        monkeypatch.setattr("gradops.ops.sort.quantile.is_inspectable", lambda tensor: False)

    def hostile(valid):
        numbers = [NAN, -3e38] if valid.is_floating_point() else [-1, 99, 2**32 + 1]
        return [] if valid.dtype == torch.bool else [odd.with_first_entry(valid, each) for each in numbers]

    check_each(info, kernels.device, of_tensors(hostile), Trial.check_other_items)


@for_every_function
@given(data=st.data())
def test_odd_shapes(device, info, data):
    tensors = {each.name: each for each in parameters(info, device) if isinstance(each.valid, Tensor)}
    parameter = tensors[data.draw(st.sampled_from(list(tensors)))]
    valid = parameter.valid
    near_misses = st.tuples(*[st.sampled_from([size, 1, 0, size + 1]) for size in valid.shape])
    shape = data.draw(near_misses | st.lists(st.sampled_from([3, 4, 1, 0]), max_size=4).map(tuple))
    value = valid.flatten()[Draw(device).integers(*shape, high=valid.numel())]
    trial = Trial(parameter, value)
    if parameter.has_own_shape:
        trial.check()
    elif parameter.may_have_shape(shape):
        trial.check(meaning=written_out(value, valid))
    else:
        assert trial.is_refused()


@for_every_function
def test_lower_ranks_are_refused_or_read_as_documented(device, info):
    def check(trial):
        if trial.parameter.has_own_shape or trial.is_refused():
            return
        assert trial.parameter.may_have_shape(trial.value.shape), "it must be refused"
        trial.check(meaning=written_out(trial.value, trial.parameter.valid))

    check_each(
        info,
        device,
        of_tensors(lambda valid: [valid.select(dim, 1 % valid.shape[dim]) for dim in range(valid.ndim)]),
        check,
    )


@pytest.mark.parametrize("convert", [torch.from_numpy, np.asarray], ids=["tensor", "array"])
def test_uint64_past_int64_keeps_its_meaning(device, convert):
    huge = moved(convert(np.array([2**63, 2**64 - 1, 2**63], np.uint64)), device)
    x = Draw(device).normal(3, 4)
    assert torch.equal(gradops.masked_softmax(x, lengths=huge), gradops.masked_softmax(x, lengths=[4] * 3))
    assert_values(gradops.select(x, huge, fill_value=7), [7, 7, 7])
    assert gradops.embedding_histogram_loss(x, huge) == gradops.embedding_histogram_loss(x, [0, 1, 0]) != 0
