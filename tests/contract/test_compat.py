"""The drop-ins keep the conventions of the projects that they replace."""

import pytest
import torch
from support import assert_values

from gradops._core.cases import Draw
from gradops.compat.gpucodeforces import ModelNew
from gradops.compat.tcop import MaskedSoftmax
from gradops.compat.torch_discounted_cumsum import discounted_cumsum_left, discounted_cumsum_right
from gradops.compat.torch_discounted_cumsum_nd import discounted_cumsum
from gradops.testing.compare import check_against_reference


@pytest.mark.parametrize("shape", [(1, 1), (2, 1), (1, 2), (2, 2)])
def test_tcop_lengths_are_by_item_and_query(device, shape):
    x = (
        torch.arange(24.0, device=device).sin().view(2, 2, 2, 3)
    )  # sizes agree, so a misread would go unrefused
    lengths = torch.tensor([[2, 1], [3, 2]], dtype=torch.int32, device=device)[: shape[0], : shape[1]]
    dropped = torch.arange(3, device=device) >= lengths[:, None, :, None]
    expected = (0.5 * x).masked_fill(dropped, -torch.inf).softmax(-1)
    torch.testing.assert_close(MaskedSoftmax.apply(x, lengths, 0.5), expected)


def test_the_nd_gamma_is_the_inverse_of_the_discount(device):
    x = torch.tensor([[1.0, 2, 3, 4]], device=device)
    assert_values(discounted_cumsum(x), [[1, 2.5, 4.25, 6.125]])
    assert_values(discounted_cumsum(x.t(), 0, gamma=4).t(), [[1, 2.25, 3.5625, 4.890625]])


@pytest.mark.parametrize("gamma", [0.5, [0.5], torch.tensor(0.5), torch.full((2,), 0.5, dtype=torch.float64)])
def test_left_and_right(device, gamma):
    x = torch.ones(2, 3, dtype=torch.float16, device=device)
    gamma = gamma.to(device) if isinstance(gamma, torch.Tensor) else gamma
    left, right = discounted_cumsum_left(x, gamma), discounted_cumsum_right(x, gamma)
    assert left.dtype == right.dtype == x.dtype
    assert_values(left, [[1, 1.5, 1.75]] * 2)
    assert_values(right, [[1.75, 1.5, 1]] * 2)


def test_a_gamma_for_each_row_is_learned(device):
    gamma = torch.tensor([0.5, 1.0, 0.0], device=device, requires_grad=True)
    discounted_cumsum_right(torch.ones(3, 3, device=device), gamma)[:, 0].sum().backward()
    assert_values(gamma.grad, [2, 3, 1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: discounted_cumsum(x, gamma=0.99), "gamma must be at least 1"),
        (lambda x: discounted_cumsum(x, gamma=float("nan")), "gamma must be at least 1"),
        (lambda x: discounted_cumsum_left(x[0], 0.5), r"input must have shape \(B, N\)"),
        (lambda x: discounted_cumsum_left(x, x[0]), r"gamma must be a number or have shape \(2,\)"),
        (lambda x: MaskedSoftmax.apply(x, x.int(), 1.0), r"input must have shape \(B, H, Q, K\)"),
        (lambda x: ModelNew(0), "num_bins must be from 1"),
        (lambda x: ModelNew(10, 1.0, 1.0), "max_val must be above min_val"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call(torch.ones(2, 3))


def test_a_list_of_gammas_is_not_rounded_to_the_inputs_type(device):
    x = torch.ones(1, 2000, dtype=torch.bfloat16, device=device)
    assert discounted_cumsum_right(x, [0.999])[0, 0] == 864


def test_a_static_gamma_compiles_beside_a_dynamic_input():
    compiled = torch.compile(
        lambda x: discounted_cumsum_left(x, [0.5, 1.0]), fullgraph=True, dynamic=True, backend="aot_eager"
    )
    assert_values(compiled(torch.ones(2, 3)), [[1, 1.5, 1.75], [1, 2, 3]])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.float64], ids=str)
@pytest.mark.parametrize("options", [(), (1,), (7, -0.5, 2.0)], ids=str)
def test_gpucodeforces_has_nodes_at_the_centres_and_does_not_clamp(device, options, dtype):
    count, low, high = options + (10, 0.0, 1.0)[len(options) :]
    width = (high - low) / count
    centres = low + width * (torch.arange(count, device=device, dtype=torch.float64) + 0.5)

    def by_triangles(*sides):
        p, q = ((1 - (side.reshape(-1, 1) - centres).abs() / width).clamp(min=0).sum(0) for side in sides)
        return (q / (q.sum() + 1e-8)) @ (p / (p.sum() + 1e-8)).cumsum(0)

    draw = Draw(device, dtype)
    inputs = draw.normal(40) + 0.5, draw.normal(6, 9)
    assert check_against_reference(ModelNew(*options), inputs, by_triangles)[0].dtype == dtype
    assert_values(ModelNew(*options)(inputs[0] + 100, inputs[1]), 0)
