"""Long rows that the CPU's threads share give what one thread gives."""

import pytest
import torch
from support import INF, NAN

from gradops import gae, linear_scan, vtrace
from gradops._core.cases import Draw
from gradops._core.tolerance import TOLERANCES
from gradops.ops.scan.cpu.segments import SHORTEST_SHARED_ROW, segment_count
from gradops.testing.compare import assert_close, run_with_gradients

LENGTH = SHORTEST_SHARED_ROW + 5


@pytest.fixture(params=[4, 7])
def compare(request):
    """Checks a function's results on several threads against those on one."""
    before = torch.get_num_threads()

    def on_threads(function, dim=-1):
        torch.set_num_threads(1)
        expected = function()
        torch.set_num_threads(request.param)
        results = function()
        assert segment_count(results[0], dim) > 1
        for ours, right in zip(results, expected, strict=True):
            assert_close("the result", ours, right, TOLERANCES[ours.dtype][0])

    yield on_threads
    torch.set_num_threads(before)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    ("shape", "gates", "dim"),
    [((1, LENGTH), (1, LENGTH), 1), ((2, LENGTH), (2, 1), 1), ((LENGTH, 2), (LENGTH, 2), 0)],
)
@pytest.mark.parametrize("memory", [10, LENGTH])
def test_both_passes(compare, reverse, shape, gates, dim, memory):
    draw = Draw("cpu", torch.float64)
    inputs = draw.uniform(*gates, low=1 - 2 / memory), draw.normal(*shape), draw.normal(shape[1 - dim])
    resets = draw.flags(*shape, true=1 / LENGTH)

    def scan(gates, x, initial):
        return linear_scan(gates, x, dim, initial=initial, resets=resets, reverse=reverse)

    compare(lambda: run_with_gradients(scan, inputs), dim)


@pytest.mark.parametrize(("gate", "first"), [(0.5, NAN), (0.5, INF), (0.997, 1e300), (2.0, 0.0)])
def test_states_that_an_estimate_misses(compare, gate, first):
    x = torch.zeros(LENGTH, dtype=torch.float64)
    x[0], x[-3] = first, 1
    compare(lambda: [linear_scan(gate, x).log()])


def test_the_estimators(compare):
    draw, never = Draw("cpu"), torch.tensor(False)
    rewards, values, next_values = draw.normal(3, LENGTH)
    mask, options = draw.flags(LENGTH), {"dim": 0, "gamma": 0.9999, "lam": 1.0}
    mask[LENGTH // 5 : 4 * LENGTH // 5] = False
    compare(lambda: gae(rewards, values, mask=mask, last_value=3, **options))
    compare(lambda: vtrace(rewards, values, next_values, rewards / 1e4, never, **options))
