"""Each argument in turn is replaced with odd things. The call gives the right result or a clear error."""

import importlib
import pkgutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import INF, NAN, assert_values
from support import odd_values as odd
from support.trials import Trial, check_each, moved
from support.valid_calls import CALLS, FUNCTIONS, WRAPPERS, call, name_of, parameters_of
from torch import Tensor

import gradops
from gradops._core.cases import Draw
from gradops._core.dispatch import RUNNERS

pytestmark = pytest.mark.filterwarnings("ignore:.*(nested tensors|quantize_per_tensor)")
everything_public = pytest.mark.parametrize("public", CALLS, ids=name_of)
every_function = pytest.mark.parametrize("public", FUNCTIONS, ids=name_of)

MAY_STAY_ON_THE_HOST = {"lengths", "x_lengths", "y_lengths", "index", "labels", "q"}
# Beside the input, these have shapes of their own. The others stand for a tensor of the valid one's shape.
OF_FREE_SHAPE = {"y", "negative", "index", "q"}


def of_tensors(replacements):
    return lambda valid: replacements(valid) if isinstance(valid, Tensor) else ()


def with_odd_entries(valid):
    numbers = [0.0, -1.0, NAN] if valid.is_floating_point() else [0, -1, 9, *odd.EXTREME_INTEGERS]
    return [odd.with_first_entry(valid, number) for number in numbers]


def with_extreme_entries(valid):
    numbers = [NAN, INF, -INF, *odd.EXTREME_FLOATS] if valid.is_floating_point() else []
    return [odd.with_first_entry(valid, number) for number in numbers]


def written_out(value, valid):
    return (value.squeeze(-1) if value.ndim > valid.ndim else value).expand_as(valid)


def may_have_shape(name, shape, valid):
    """The documented rules, for the valid calls' inputs of shape (3, 4)."""
    if name in ("values", "next_values", "labels"):
        return shape == valid.shape
    if (name, shape) in [("mask", (4,)), ("k", (3, 1)), ("k", (1, 1))] or not shape:
        return True
    return len(shape) == valid.ndim and all(
        size in (1, full) for size, full in zip(shape, valid.shape, strict=True)
    )


def test_the_table_leaves_nothing_out():
    members = [getattr(gradops, name) for name in gradops.__all__]
    assert set(FUNCTIONS) == {
        each for each in members if getattr(each, "__module__", "").startswith("gradops.ops")
    }
    drop_ins = pkgutil.iter_modules(gradops.compat.__path__, "gradops.compat.")
    modules = [gradops.nn, *[importlib.import_module(each.name) for each in drop_ins]]
    wrappers = [getattr(module, name) for module in modules for name in module.__all__]
    assert set(WRAPPERS) == {
        each if hasattr(each, "forward") else getattr(each, "apply", each) for each in wrappers
    }
    for public, arguments in CALLS.items():
        assert arguments.keys() == parameters_of(public).keys() - {"group"}, name_of(public)


@everything_public
def test_the_valid_call_is_right(device, public):
    name, value = next(iter(CALLS[public].items()))
    trial = Trial(public, device, name, value.to(device))
    assert not trial.is_refused()
    trial.check()


@everything_public
def test_other_python_objects(device, public):
    check_each(public, device, lambda valid: [moved(each, device) for each in odd.OBJECTS])


@everything_public
def test_odd_numbers(device, public):
    check_each(public, device, lambda valid: odd.NUMBERS)


@everything_public
def test_extreme_numbers(device, public):
    extremes = odd.EXTREME_FLOATS + odd.EXTREME_INTEGERS + odd.PAST_EVERY_TYPE
    check_each(public, device, lambda valid: extremes, Trial.check_extreme)


@every_function
@pytest.mark.parametrize("types", odd.TYPES.values(), ids=odd.TYPES)
def test_tensors_of_every_type(device, public, types):
    check_each(public, device, of_tensors(lambda valid: [odd.converted(valid, dtype) for dtype in types]))


@everything_public
def test_tensors_that_cannot_be_read_are_refused(device, public):
    def check(trial):
        if not trial.is_refused():
            assert (trial.is_input, trial.value.is_meta) == (True, True), "it must be refused"
            assert call(public, trial.arguments)[0].is_meta

    check_each(public, device, of_tensors(odd.unreadable_forms), check)


@every_function
def test_cpu_tensors_beside_gpu_ones(gpu, public):
    def check(trial):
        if not trial.is_input:
            assert trial.is_refused() == (trial.name not in MAY_STAY_ON_THE_HOST)
        trial.check()

    check_each(public, gpu, of_tensors(lambda valid: [valid.cpu()]), check)


@every_function
def test_odd_entries(device, public):
    check_each(public, device, of_tensors(with_odd_entries))


@every_function
def test_extreme_entries_leave_other_items_alone(device, public):
    check_each(public, device, of_tensors(with_extreme_entries), Trial.check_other_items)


@every_function
def test_hostile_entries_move_no_memory_access(kernels, public, monkeypatch):
    """The interpreter fails any stray access. As on a GPU, no check of values stands before its kernels."""
    if public in (gradops.soft_dtw_divergence, gradops.soft_dtw_pairwise):
        kernels.skip_if_interpreted("slow, and runs the kernels of soft_dtw")
    if kernels.interpreted:
        for runner in RUNNERS:
            monkeypatch.setattr(runner.definition, "check_values", None)
        monkeypatch.setattr("gradops.ops.sort.quantile.is_inspectable", lambda tensor: False)

    def hostile(valid):
        numbers = [NAN, -3e38] if valid.is_floating_point() else [-1, 99, 2**32 + 1]
        return [] if valid.dtype == torch.bool else [odd.with_first_entry(valid, each) for each in numbers]

    check_each(public, kernels.device, of_tensors(hostile), Trial.check_other_items)


@every_function
@given(data=st.data())
def test_odd_shapes(device, public, data):
    tensors = {name: each for name, each in CALLS[public].items() if isinstance(each, Tensor)}
    name = data.draw(st.sampled_from(list(tensors)))
    valid = tensors[name].to(device)
    near_misses = st.tuples(*[st.sampled_from([size, 1, 0, size + 1]) for size in valid.shape])
    shape = data.draw(near_misses | st.lists(st.sampled_from([3, 4, 1, 0]), max_size=4).map(tuple))
    value = valid.flatten()[Draw(device).integers(*shape, high=valid.numel())]
    trial = Trial(public, device, name, value)
    if trial.is_input or name in OF_FREE_SHAPE:
        trial.check()
    elif may_have_shape(name, shape, valid):
        trial.check(meaning=written_out(value, valid))
    else:
        assert trial.is_refused()


@every_function
def test_lower_ranks_are_refused_or_read_as_documented(device, public):
    def check(trial):
        valid = trial.valid[trial.name]
        if trial.is_input or trial.name in OF_FREE_SHAPE or trial.is_refused():
            return
        assert may_have_shape(trial.name, trial.value.shape, valid), "it must be refused"
        trial.check(meaning=written_out(trial.value, valid))

    check_each(
        public,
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
