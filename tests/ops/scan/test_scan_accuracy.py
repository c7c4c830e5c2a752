"""The scans keep their accuracy where products of gates do not: near ±1 on long rows, and out of range."""

import math
from functools import partial

import pytest
import torch
from support import INF, assert_values, assert_within_contract, gradient
from test_scan import by_loop

from gradops import backend, discounted_cumsum, gae, linear_scan
from gradops._core.cases import Draw
from gradops.compat import torch_discounted_cumsum, torch_discounted_cumsum_nd
from gradops.testing.compare import check_against_reference

FLOATS = [torch.float32, torch.float64]


def geometric_sums(discount, length):
    """1, 1 + discount, and so on."""
    powers = torch.arange(1, length + 1, dtype=torch.float64)
    less_one = (powers * math.log(abs(discount))).expm1()
    return torch.where((powers % 2 == 1) & (discount < 0), 2 + less_one, -less_one) / (1 - discount)


def near_one(on):
    """A length, and a discount that remembers about all of it."""
    return (132, 0.995) if on.interpreted else (50_000, 0.99998)


def test_a_discount_is_not_rounded_to_float32(on):
    length = 1200 if on.interpreted else 10**6
    sums = discounted_cumsum(on.tensor(torch.ones(length)), 0.999999)
    assert_values(sums[-1], 1199.281 if on.interpreted else 632_120.7)


@pytest.mark.parametrize("form", ["negative", "0-d", "per row", "per step", "negative per step"])
def test_a_discount_near_one(on, form):
    if form != "negative per step":
        on.skip_if_interpreted()
    length, number = near_one(on)
    discount = number = -number if "negative" in form else number
    if form == "0-d":
        discount = on.tensor(number, torch.float64)
    elif "per" in form:
        discount = on.tensor(torch.full((1, 1 if form == "per row" else length), number))
        number = discount[0, 0].item()
    x, expected = on.tensor(torch.ones(1, length)), geometric_sums(number, length)[None]
    assert_within_contract(discounted_cumsum(x, discount), expected)
    assert_within_contract(gradient(partial(discounted_cumsum, discount=discount), x, x), expected.flip(1))


CANCELLING = {
    "a number": lambda x, gates: linear_scan(0.9999, x),
    "gates": lambda x, gates: linear_scan(gates, x),
    "logarithms": lambda x, gates: linear_scan(gates - 1, x, log_gates=True),
    "complex gates": lambda x, gates: torch.view_as_real(linear_scan(-gates + 0j, x)),
    "gae": lambda x, gates: gae(x, gates, dim=0, gamma=0.9999, lam=1.0, last_value=0)[0],
}


@pytest.mark.parametrize("scan", CANCELLING.values(), ids=CANCELLING)
def test_inputs_that_cancel_under_a_long_memory(kernels, scan):
    """The state stays small, while every stretch of steps makes the same rounding error."""
    x = kernels.tensor([0.9, 0.3, -0.9, -0.3] * (600 if kernels.interpreted else 10_000))
    gates = torch.full_like(x, 0.9999)
    with backend("reference"):
        expected = scan(x.double(), gates.double())
    assert_within_contract(scan(x, gates), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize(("rows", "length"), [(2, 200_000), (80, 100_000), (4096, 10_000)])
def test_every_memory_in_every_layout(gpu, dtype, dim, rows, length):
    """On both sides of each threshold at which the GPU changes its arithmetic."""
    x = torch.full((rows, length) if dim else (length, rows), 2.0**-7, dtype=dtype, device=gpu)
    for number in 0.99, 0.9921, 0.997, 0.9997, 0.99983, 0.99999:
        gates = torch.full_like(x, number)
        for discount, exactly in (number, number), (gates, gates[0, 0].item()):
            expected = geometric_sums(exactly, length) if exactly < 1 else torch.arange(1, length + 1)
            assert_within_contract(discounted_cumsum(x, discount, dim).select(1 - dim, -1), expected / 128)


def test_float64_near_one(on):
    on.skip_if_interpreted()
    x, number = on.tensor(torch.ones(10**6), torch.float64), 1 - 7e-9  # its square is rounded the most
    assert_within_contract(discounted_cumsum(x, number), geometric_sums(number, len(x)))


@pytest.mark.parametrize("lowest", [0.98, 0.9999])
def test_gates_that_vary_near_one(on, lowest):
    length, draw = 132 if on.interpreted else 20_000, Draw(on.device)
    gates = draw.uniform(1, length, low=lowest) * draw.normal(1, length).sign()
    x, dones = draw.normal(1, length), draw.flags(1, length, true=1 / length)
    check_against_reference(partial(discounted_cumsum, dones=dones), [x, gates])


@pytest.mark.parametrize("form", [float, partial(torch.tensor, dtype=torch.float64), torch.tensor])
def test_gae_near_one(on, form):
    on.skip_if_interpreted()
    length, lam = near_one(on)
    gamma, lam = form(1 - (1 - lam) / 3), form(lam)
    ones, zeros = on.tensor(torch.ones(length)), on.tensor(torch.zeros(length))

    def advantages(rewards):
        return gae(rewards, zeros, zeros, zeros, dim=0, gamma=gamma, lam=lam, differentiable=True)[0]

    expected = geometric_sums(float(gamma) * float(lam), length)
    assert_within_contract(advantages(ones), expected.flip(0))
    assert_within_contract(gradient(advantages, ones, ones), expected)


def test_gae_with_the_large_values_of_a_gamma_near_one(on):
    rewards, values = on.tensor(torch.ones(40)), on.tensor(torch.full((40,), 9000.0))
    advantages, _ = gae(rewards, values, values, on.tensor(False), dim=0, gamma=0.9999)
    assert_within_contract(advantages, 0.1 * geometric_sums(0.9999 * 0.95, 40).flip(0))


def test_the_drop_ins_near_one(device):
    x, expected = torch.ones(1, 20_000, device=device), geometric_sums(0.99999, 20_000)[None]
    assert_within_contract(torch_discounted_cumsum.discounted_cumsum_left(x, [0.99999]), expected)
    assert_within_contract(torch_discounted_cumsum_nd.discounted_cumsum(x, gamma=1 / 0.99999), expected)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("reverse", [False, True])
def test_zero_states_under_huge_products(on, dtype, reverse):
    length, number = (20, torch.finfo(dtype).max ** 0.5) if on.interpreted else (3000, 2.0)
    x = on.tensor(torch.zeros(length), dtype)
    x[0 if reverse else -1] = 1
    gates = torch.full_like(x, -number).requires_grad_()
    assert torch.equal(linear_scan(number, x, reverse=reverse), x)
    out = linear_scan(gates, x, reverse=reverse)
    assert torch.equal(out, x)
    assert_values(torch.autograd.grad(out.sum(), gates)[0], [0] * length)
    assert_values(gradient(partial(linear_scan, number, reverse=reverse), x, x.flip(0)), x.flip(0).cpu())


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(
    ("dim", "rows", "is_long", "reverse"),
    [
        (1, 5, False, False),
        (1, 1, True, True),
        (1, 3, True, False),
        (0, 16, False, True),
        (0, 2, True, False),
    ],
)
def test_states_that_cross_the_whole_range(on, dtype, dim, rows, is_long, reverse):
    """They swing between tiny and huge, so products overflow on the way up and underflow on the way down."""
    length = (32 if is_long else 12) if on.interpreted else (72_000 if is_long else 240)
    rows = min(rows, 4) if on.interpreted else rows
    huge = 0.9 * math.log2(torch.finfo(dtype).max)
    steps = torch.arange(length + 1, dtype=torch.float64)
    heights = -huge * (3 * math.pi * steps / length).cos()

    def laid_out(row):
        row = row.flip(0) if reverse else row
        return on.tensor(row.expand(rows, length).movedim(1, dim).contiguous(), dtype)

    gates = laid_out(heights.diff().exp2())
    initial = on.tensor(torch.full((rows,), 2**-huge, dtype=torch.float64), dtype)
    states = linear_scan(gates, torch.zeros_like(gates), dim, initial=initial, reverse=reverse)
    in_order = gates.double().cpu().flip(dim) if reverse else gates.double().cpu()
    expected = torch.cat([initial.double().cpu().unsqueeze(dim), in_order], dim).cumprod(dim)
    expected = expected.narrow(dim, 1, length)
    ratios = (states.cpu().flip(dim) if reverse else states.cpu()) / expected
    assert_within_contract(ratios.to(dtype), torch.ones_like(ratios))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("reverse", [False, True])
def test_growing_gates_with_episodes(on, dtype, reverse):
    if reverse == (dtype == torch.float64):
        on.skip_if_interpreted()
    length, draw = 12 if on.interpreted else 300, Draw(on.device, dtype)
    x, dones = draw.normal(2, length), (torch.arange(length, device=on.device) % 7 == 3)[None]
    for gates in 3 * draw.normal(2, length), 2 + draw.uniform(2, 1):
        check_against_reference(
            partial(discounted_cumsum, reverse=reverse, dones=dones),
            [x, gates],
            lambda x, gates: by_loop(x, gates, 1, reverse, dones),
        )


def test_infinity_outlasts_a_product_that_underflows(on):
    length, discount = (40, 1e-30) if on.interpreted else (70_000, 0.5)
    x = on.tensor(torch.ones(length))
    x[0] = -INF
    for each in discount, 0.99, torch.full_like(x, discount):
        assert (discounted_cumsum(x, each) == -INF).all()


def test_forward_mode_gives_the_same_values(device):
    ones = torch.ones(20_000, device=device)
    for result in torch.func.jvp(partial(discounted_cumsum, discount=0.99999), (ones,), (ones,)):
        assert_within_contract(result, geometric_sums(0.99999, len(ones)))
    x = torch.eye(300, device=device)[-1]
    out, tangent = torch.func.jvp(linear_scan, (2 * ones[:300], x), (ones[:300], x))
    assert torch.equal(out, x)
    assert torch.equal(tangent, x)
