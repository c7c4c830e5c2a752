"""Every built-in sample goes through the checker that users get."""

import pytest
from support.records import INFOS, for_every_function, is_declared_refusal

from gradops._core.info import varied
from gradops.testing.checker import Run
from gradops.testing.samples import awkward, built_in_sample, declared_samples
from gradops.testing.targets import targets_of

# These take a second or more each.
TRACING = {"compile", "compile_dynamic", "compile_jvp", "export", "opcheck"}

SAMPLES = [(info, sample) for info in INFOS.values() for sample in declared_samples(info)]


def for_samples(is_wanted):
    wanted = [pytest.param(*each, id=each[1].name) for each in SAMPLES if is_wanted(*each)]
    return pytest.mark.parametrize(("info", "sample"), wanted)


def is_sample(info, drawn, sample):
    return sample.name == f"{info.name}-{varied(drawn).name}"


def checked(on, info, samples, is_wanted):
    """Fails on a fault, or if nothing was checked. Returns what was skipped."""
    name = "interpreter" if on.interpreted else on.backend
    target = next(each for each in targets_of(info.name, ("numba", "triton"), None) if each.name == name)
    run = Run(samples)
    cases = {case: each for case, each in run.cases_of(target).items() if is_wanted(case.rpartition("/")[2])}
    report = run.check(target, cases)
    assert not report.failed, "\n".join(f"{case}: {fault}" for case, fault in report.failed.items())
    assert report.passed
    assert not [note for note in report.notes if "kernel" in note]
    return report.skipped


@for_samples(lambda info, sample: not sample.large)
def test_a_small_sample(on, info, sample):
    if on.interpreted and not is_sample(info, info.full, sample):
        assert not checked(on, info, [sample], lambda check: check == "float32")
    else:
        skipped = checked(on, info, [sample], lambda check: check not in TRACING)
        assert list(skipped) == [f"interpreter/{sample.name}/bfloat16"] * on.interpreted


@pytest.mark.slow
@for_samples(lambda info, sample: not sample.large and not is_sample(info, info.usual, sample))
def test_the_slow_checks_of_a_small_sample(kernels, info, sample):
    """test_compile.py traces the usual samples, and test_edges.py interprets them."""
    if not kernels.interpreted:
        assert not checked(kernels, info, [sample], lambda check: check in TRACING)
    elif is_sample(info, info.full, sample):
        pytest.skip("the quick tier has them all")
    else:
        assert not checked(kernels, info, [sample], lambda check: check not in ("float32", "bfloat16"))


@for_samples(lambda info, sample: sample.large)
def test_a_large_sample(kernels, info, sample):
    kernels.skip_if_interpreted()
    assert not checked(kernels, info, [sample], lambda check: True)


@for_every_function
def test_awkward_sizes(kernels, info):
    kernels.skip_if_interpreted("it gets the sizes 0 and 1, and tiles so small that every sample is awkward")
    recipes = awkward(varied(info.full))
    affordable = [
        each for each in recipes if max(each.chosen.values()) <= (info.largest_size or float("inf"))
    ]
    skipped = checked(kernels, info, [built_in_sample(info, each) for each in affordable], lambda check: True)
    assert not {case: why for case, why in skipped.items() if not is_declared_refusal(info, why)}
