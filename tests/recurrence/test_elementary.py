"""The vectorisable elementary functions, against long doubles and mpmath."""

import functools
import re
import shutil
from pathlib import Path

import mpmath
import numpy as np
import pytest
from numba import TypingError
from support import run_python

from gradops._core.cpu import TaskKernel, inlined
from gradops.recurrence.cpu import elementary

UNARY = (
    *("exp", "exp2", "expm1", "sinh", "cosh", "tanh", "log", "log2", "log10", "log1p"),
    *("asinh", "acosh", "atanh", "sin", "cos", "tan", "asin", "acos", "atan", "erf", "erfc"),
)
BINARY = ("atan2", "power")
# The largest errors allowed, in units in the last place. Any other function's is 4.
ULPS = {
    ("power", np.float32): 10,
    ("power", np.float64): 64,
    ("erfc", np.float32): 6,
    ("erfc", np.float64): 6,
}

every_function = pytest.mark.parametrize("name", UNARY + BINARY)
both_types = pytest.mark.parametrize("dtype", [np.float32, np.float64])
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, of overflow and NaN


def kernel_for(function, count):
    def unary(task, out, x):
        for lane in range(len(out)):
            out[lane] = function(x[lane])

    def binary(task, out, x, y):
        for lane in range(len(out)):
            out[lane] = function(x[lane], y[lane])

    return TaskKernel(unary if count == 1 else binary)


@functools.cache
def kernel_of(name):
    return kernel_for(getattr(elementary, name), 1 + (name in BINARY))


def run(kernel, *args):
    out = np.empty_like(args[0])
    kernel(out, *args, tasks=1, work=0)
    return out


def truth(name, *args):
    if name.startswith("erf"):
        with mpmath.workprec(80):
            values = [getattr(mpmath, name)(x) if x == x else x for x in args[0].clip(-40, 40).tolist()]
            exact = np.array([np.longdouble(str(each)) for each in values])
        return np.copysign(exact, args[0]) if name == "erf" else exact
    return getattr(np, re.sub("^a", "arc", name))(*[each.astype(np.longdouble) for each in args])


def ulps(actual, exact):
    """Each error. NaN, infinity and the sign must match, or it is infinite."""
    info, rounded = np.finfo(actual.dtype), exact.astype(actual.dtype)
    exponent = np.frexp(np.maximum(abs(exact), info.tiny))[1]
    error = abs(actual - exact) / np.ldexp(np.longdouble(info.eps), exponent - 1)
    error = np.where(np.isinf(rounded) & (actual == rounded), 0, error)
    error = np.where(np.isnan(error) | (np.signbit(actual) != np.signbit(exact)), np.inf, error)
    return np.where(np.isnan(actual) & np.isnan(exact), 0, error)


def special_values(dtype):
    info = np.finfo(dtype)
    ends = np.array([info.smallest_subnormal, info.tiny, info.max], dtype)
    limits = [*abs(np.log(ends)), *abs(np.log2(ends)), np.log(info.max) + np.log(2)]
    sizes = np.array(
        [0, 0.5, 1, 2, 2.5, 3, 1 / info.eps, 2 / info.eps, np.inf, np.nan, *ends, *limits], dtype
    )
    sizes = np.concatenate([sizes, np.nextafter(sizes, dtype(0)), np.nextafter(sizes, dtype(np.inf))])
    return np.concatenate([sizes, -sizes])


def random_values(random, dtype, count):
    """From every binade, from the ranges where the formulas change, and from near 1."""
    anywhere = np.frombuffer(random.bytes(count * np.dtype(dtype).itemsize), dtype)
    ranges = [random.uniform(0, end, count) for end in (1, 3, 30, 1.1 * np.finfo(dtype).maxexp)]
    small = 2 ** random.uniform(-np.finfo(dtype).nmant - 2, 0, count)
    sizes = np.concatenate([*ranges, small, 1 + small, 1 - small]).astype(dtype)
    return random.permutation(
        np.concatenate([anywhere, sizes * random.choice([-1, 1], len(sizes)).astype(dtype)])
    )


def arguments(name, dtype, count=20_000):
    random, special = np.random.default_rng(0), special_values(dtype)
    x, y = (random_values(random, dtype, count // 50 if name.startswith("erf") else count) for _ in "xy")
    if name in UNARY:
        return [np.concatenate([special, x])]
    # These powers cover the whole range of results, and the whole ones allow negative bases.
    spread = (random.uniform(-1.2, 1.1, len(x)) * np.finfo(dtype).maxexp / np.log2(abs(x))).astype(dtype)
    first, second = (each.ravel() for each in np.meshgrid(special, special))
    return [np.concatenate([first, x, abs(x), x]), np.concatenate([second, y, spread, spread.round()])]


def assert_accurate(name, *args):
    if np.finfo(np.longdouble).nmant < np.finfo(args[0].dtype).nmant + 8:
        pytest.skip("needs a wider long double")
    actual = run(kernel_of(name), *args)
    errors = ulps(actual, truth(name, *args))
    worst = errors.argmax()
    assert errors[worst] <= ULPS.get((name, actual.dtype.type), 4), [each[worst] for each in (*args, actual)]


def assert_same_bits(actual, expected):
    """But for a NaN's sign and payload, which IEEE 754 leaves open."""
    actual, expected = (np.where(np.isnan(each), np.nan, each) for each in (actual, expected))
    assert actual.tobytes() == expected.tobytes()


@both_types
@every_function
def test_the_error_is_small_over_the_whole_range(name, dtype):
    assert_accurate(name, *arguments(name, dtype))


@both_types
@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_the_angles_nearest_to_quarter_turns_keep_their_digits(name, dtype):
    info, angles = np.finfo(dtype), []
    with mpmath.workprec(1400):
        for exponent in range(-info.nmant, info.maxexp - info.nmant):
            # The continued fraction's denominators are the significands that cancel the most.
            rest, before, best = mpmath.frac(mpmath.ldexp(2 / mpmath.pi, exponent)), 0, 1
            while (following := int(rest := 1 / rest) * best + before) < 2 ** (info.nmant + 1):
                rest, before, best = mpmath.frac(rest), best, following
            angles.append(best * 2.0**exponent)
    assert_accurate(name, np.array(angles, dtype))


@both_types
@every_function
def test_the_loop_vectorises(name, dtype):
    kernel, args = kernel_of(name), [np.ones(1, dtype)] * (1 + (name in BINARY))
    run(kernel, *args)
    (signature,) = (each for each in kernel._launch.signatures if np.dtype(dtype).name in str(each))
    assert re.search(r"call <[^>]+> @llvm\.fma\.", kernel._launch.inspect_llvm(signature))


@both_types
@every_function
def test_a_lone_element_gets_the_bits_of_a_vector_lane(name, dtype):
    args = arguments(name, dtype, 100)
    alone = [run(kernel_of(name), *[each[at : at + 1] for each in args]) for at in range(len(args[0]))]
    assert_same_bits(np.concatenate(alone), run(kernel_of(name), *args))


def test_a_callers_fastmath_does_not_reach_inside():
    contracting = kernel_for(inlined(lambda x, y: elementary.power(x, y)), 2)
    args = arguments("power", np.float32)
    assert_same_bits(run(contracting, *args), run(kernel_of("power"), *args))


def test_a_callers_arithmetic_is_not_contracted():
    @TaskKernel
    def step(task, out, x, y):
        for lane in range(len(out)):
            out[lane] = elementary.exp(x[lane] * y[lane] + x[lane]) + y[lane]

    x, y = np.random.default_rng(0).normal(size=(2, 1000)).astype(np.float32)
    assert_same_bits(run(step, x, y), run(kernel_of("exp"), x * y + x) + y)


@both_types
def test_exact_values_are_exact(dtype):
    def values(name, *args):
        return run(kernel_of(name), *[np.array(each, dtype) for each in args])

    info = np.finfo(dtype)
    exponents = np.arange(info.minexp - info.nmant, info.maxexp)
    powers = np.ldexp(1.0, exponents)
    assert (values("exp2", exponents) == powers).all()
    assert (values("log2", powers) == exponents).all()
    assert (values("power", np.full(len(powers), 2), exponents) == powers).all()
    assert (values("power", [1, np.nan, -1, -1], [np.nan, 0, np.inf, 2]) == 1).all()
    assert all(values(name, [0]) == 1 for name in ("exp", "cos", "cosh", "erfc"))
    assert all(values(name, [1]) == 0 for name in ("log", "log10", "acos", "acosh"))
    assert all((values(name, [20, 1e30, np.inf]) == 1).all() for name in ("tanh", "erf"))
    assert all(
        abs(values(name, np.linspace(-25, 25, 10**6))).max() <= 1 for name in ("tanh", "erf", "sin", "cos")
    )


@pytest.mark.parametrize(
    "args", [(np.ones(1, int),) * 2, (np.ones(1), np.ones(1, np.float32)), (np.ones(1),)]
)
def test_other_arguments_are_refused(args):
    with pytest.raises(TypingError):
        run(kernel_for(elementary.power, len(args)), *args)


def test_a_kernel_is_cached_on_disk_until_a_formula_changes(tmp_path):
    copy = shutil.copytree(Path(elementary.__file__).parent, tmp_path / "copied")
    for path in copy.glob("*.py"):
        path.write_text(path.read_text().replace(elementary.__name__, "copied"))
    total = " + ".join(
        [*(f"copied.{name}(x)" for name in UNARY), *(f"copied.{name}(x, x)" for name in BINARY)]
    )
    (tmp_path / "user.py").write_text(
        "import copied\nfrom gradops._core.cpu import TaskKernel\n"
        f"@TaskKernel\ndef kernel(task, out, x):\n    out[0] = {total}\n"
    )
    script = f"""
        import sys
        sys.path.insert(0, {str(tmp_path)!r})
        import numpy, user
        user.kernel(numpy.empty(1), 0.5, tasks=1, work=0)
        print(len(user.kernel._launch.stats.cache_hits))
    """
    hits = functools.partial(run_python, script, NUMBA_CACHE_DIR=str(tmp_path / "cache"))
    assert hits() + hits() == ["0", "1"]
    (copy / "values.py").write_text((copy / "values.py").read_text().replace('"lshr"', '"ashr"'))
    assert hits() == ["0"]
