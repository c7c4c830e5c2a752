"""Soft-DTW against a sum over all paths, tslearn, and values worked out by hand."""

import pkgutil
from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import INF, NAN, assert_values, assert_within_contract, gradient, seeds
from support.alignments import costs_of, over_all_paths

import gradops
from gradops import soft_dtw, soft_dtw_alignment, soft_dtw_divergence, soft_dtw_from_cost, soft_dtw_pairwise
from gradops._core.cases import Draw
from gradops.compat.soft_dtw_cuda import SoftDTW
from gradops.ops.dtw import reference
from gradops.testing.compare import assert_close, check_against_reference, check_call, run_with_gradients

METRICS = "sqeuclidean", "manhattan", "cosine"


def series(on, *values):
    return on.tensor(values, torch.float32).view(1, -1, 1)


sizes, bands = st.integers(1, 5), st.sampled_from([None, 0, 1, 2])


@given(sizes, sizes, bands, st.sampled_from([0.0, 0.05, 1.0, 30.0]), st.sampled_from(METRICS), seeds)
def test_it_is_a_sum_over_all_paths(on, n, m, band, gamma, metric, seed):
    draw = Draw(on.device, torch.float64, seed)
    check_against_reference(
        partial(soft_dtw, gamma=gamma, metric=metric, band=band),
        [draw.normal(1, n, 3), draw.normal(1, m, 3)],
        lambda x, y: over_all_paths(costs_of(x, y, metric), gamma, band),
    )


def test_the_alignment_is_the_gradient_by_the_costs(on):
    draw = Draw(on.device, torch.float64)
    x, y = draw.normal(2, 5, 2), draw.normal(2, 6, 2)
    expected = gradient(partial(over_all_paths, band=1), costs_of(x, y), [1, 1])
    assert_within_contract(soft_dtw_alignment(x, y, band=1), expected)
    assert_within_contract(gradient(partial(soft_dtw_from_cost, band=1), costs_of(x, y), [1, 1]), expected)


@pytest.mark.parametrize("gamma", [0.0, 0.01, 1.0])
@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (2, 1), (7, 4), (6, 9)])
def test_the_gradient_of_the_alignment_agrees_with_forward_mode(rows, columns, gamma):
    draw = Draw("cpu", torch.float64)
    series = draw.normal(3, rows, 2), draw.normal(1, columns, 2)
    align = partial(soft_dtw_alignment, gamma=gamma, band=2, x_lengths=[rows, 1, max(rows - 1, 1)])
    jacobians = [transform(align, (0, 1))(*series) for transform in (torch.func.jacrev, torch.func.jacfwd)]
    torch.testing.assert_close(*jacobians)


@pytest.mark.slow
def test_agreement_with_tslearn(on):
    metrics = pytest.importorskip("tslearn.metrics")
    draw = Draw(on.device, torch.float64)
    x, y = draw.normal(2, 11, 3), draw.normal(2, 8, 3)
    xs, ys = x.cpu().numpy(), y.cpu().numpy()
    alignment, value = metrics.soft_dtw_alignment(xs[0], ys[0], gamma=0.5)
    assert_values(soft_dtw(x, y, gamma=0.5)[0], value, 1e-10)
    assert_values(soft_dtw_alignment(x, y, gamma=0.5)[0], alignment, 1e-10)
    assert_values(soft_dtw_pairwise(x, y, divergence=True), metrics.cdist_soft_dtw_normalized(xs, ys), 1e-10)
    hard = metrics.dtw(xs[0], ys[0], global_constraint="sakoe_chiba", sakoe_chiba_radius=1)
    assert_values(soft_dtw(x, y, gamma=0, band=1)[0], hard**2, 1e-10)


def test_unequal_lengths(on):
    a, b = series(on, 0, 1, 2, 3, 4), series(on, 0, 2, 4)
    assert_values(soft_dtw(a, b), [0.236562])
    assert_values(soft_dtw(a, b, band=0), [0.251838])
    assert_values(soft_dtw(a, a), [-2.488408])
    assert_values(soft_dtw_divergence(a, b), [1.517054])


def test_offset_data(on):
    a, b = series(on, 0, 1, 2, 3, 4), series(on, 0, 2, 4)
    assert_values(soft_dtw(a + 1e4, b + 1e4), [0.236562])
    torch.testing.assert_close(
        run_with_gradients(soft_dtw, [a + 1e4, b + 1e4]), run_with_gradients(soft_dtw, [a, b])
    )


def test_a_banded_divergence_is_not_negative(on):
    on.skip_if_interpreted()
    x, y = (torch.zeros(1, length, 1, device=on.device) for length in (100, 80))
    value = soft_dtw_divergence(x, y, band=5)
    assert value >= 0
    x, y = x.double(), y.double()
    assert_within_contract(
        value, soft_dtw(x, y, band=5) - (soft_dtw(x, x, band=25) + soft_dtw(y, y, band=25)) / 2
    )


@pytest.mark.parametrize(
    ("cost", "gamma"), [(1e8, 1e-3), (1e37, 1e-30), (-1e8, 1.0), (1.0, 1e-320), (1.0, 1e30)]
)
def test_no_finite_cost_passes_for_infinity(on, cost, gamma):
    costs = torch.full((1, 1, 3), cost, device=on.device)
    assert_values(soft_dtw_from_cost(costs, gamma=gamma), [3 * cost])
    assert_values(gradient(partial(soft_dtw_from_cost, gamma=gamma), costs, [1]), [[[1, 1, 1]]])


def test_hard_ties_share_equally(on):
    costs = torch.zeros(1, 2, 3, device=on.device)
    assert_values(gradient(partial(soft_dtw_from_cost, gamma=0), costs, [9]), [[[9, 7, 3], [1, 3, 9]]])


@pytest.mark.parametrize("gamma", [0.0, 1.0])
def test_infinite_costs_forbid_cells(on, gamma):
    costs = on.tensor([[[1, 2, INF], [INF, INF, 3], [INF, 0, 4]], [[1, 1, 1], [INF, INF, INF], [1, 1, 1]]])
    function = partial(soft_dtw_from_cost, gamma=gamma)
    assert_values(function(costs), [10, INF])
    assert gradient(function, costs, [1, 1]).tolist() == [[[1, 1, 0], [0, 0, 1], [0, 0, 1]], [[0] * 3] * 3]


def test_higher_derivatives_are_finite_beside_forbidden_cells(device):
    costs = Draw(device, torch.float64).uniform(2, 3, 3)
    costs[0, 0, 1] = costs[1, 1] = INF
    hessian = torch.func.hessian(lambda costs: soft_dtw_from_cost(costs).sum())(costs)
    expected = torch.func.hessian(lambda costs: over_all_paths(costs[:1])[0])(costs)
    torch.testing.assert_close(hessian, expected)


def test_an_infinite_frame_leaves_no_path(on):
    value, by_x, by_y = run_with_gradients(soft_dtw, [series(on, 0, INF, 2), series(on, 0, 1)])
    assert (value.item(), by_x.abs().sum().item(), by_y.abs().sum().item()) == (INF, 0, 0)


def test_a_zero_vector_has_cosine_zero(on):
    x, y = on.tensor([[[0.0, 0], [3, 0]]]), on.tensor([[[0.0, 0], [0, 0], [1e-30, 1e-30]]])
    function = partial(soft_dtw, metric="cosine")
    assert_values(function(x, y), over_all_paths(torch.tensor([[[1, 1, 1], [1, 1, 1 - 0.5**0.5]]])))
    assert gradient(lambda x: function(x, y), x, [1])[0, 0].tolist() == [0, 0]


def test_nearly_parallel_frames_keep_their_digits(kernels):
    x = kernels.tensor([[[1.0, 1e-4], [1.0, 3e-4]]])
    assert_values(1e8 * soft_dtw(x, x[:, :1], gamma=0, metric="cosine"), [2], 1e-5)


@pytest.mark.parametrize(
    ("function", "metric", "band"),
    [(soft_dtw, "sqeuclidean", None), (soft_dtw, "cosine", 0), (soft_dtw_divergence, "manhattan", 1)],
)
def test_each_item_equals_itself_run_alone(on, function, metric, band):
    draw, x_lengths, y_lengths = Draw(on.device), [9, 1, 4], [2, 6, 4]
    x, y = draw.normal(3, 9, 2), draw.normal(3, 6, 2)
    for item, (n, m) in enumerate(zip(x_lengths, y_lengths, strict=True)):
        x[item, n:], y[item, m:] = NAN, INF
    function = partial(function, metric=metric, band=band)

    def alone(x, y):
        pairs = zip(x, y, x_lengths, y_lengths, strict=True)
        return torch.cat([function(a[None, :n], b[None, :m]) for a, b, n, m in pairs])

    lengths = {"x_lengths": x_lengths, "y_lengths": on.tensor(y_lengths, torch.uint8)}
    torch.testing.assert_close(
        run_with_gradients(partial(function, **lengths), [x, y]), run_with_gradients(alone, [x, y])
    )


def test_costs_outside_the_band_and_the_lengths_are_ignored(on):
    costs = Draw(on.device).uniform(1, 7, 7)
    spoiled = costs.clone()
    spoiled[0, 0, 2:] = spoiled[0, 4:, 0] = spoiled[0, 5:] = spoiled[0, :, 5:] = NAN
    ragged = partial(soft_dtw_from_cost, band=1, x_lengths=[5], y_lengths=[5])
    expected = run_with_gradients(lambda costs: over_all_paths(costs[:, :5, :5], band=1), [costs])
    torch.testing.assert_close(run_with_gradients(ragged, [spoiled]), expected)


@pytest.mark.parametrize("gamma", [0.0, 1.0])
@pytest.mark.parametrize("bad", [NAN, -INF])
def test_a_nan_spoils_its_own_pair_alone(on, gamma, bad):
    costs = Draw(on.device).uniform(2, 6, 5)
    function = partial(soft_dtw_from_cost, gamma=gamma)
    clean = run_with_gradients(function, [costs])
    costs[0, 0, 4] = bad
    for spoiled, expected in zip(run_with_gradients(function, [costs]), clean, strict=True):
        assert spoiled[0].isnan().all()
        assert torch.equal(spoiled[1], expected[1])


@pytest.mark.parametrize("bad", [0, -3, 41, 2**32 + 1, -(2**63)])
@pytest.mark.parametrize("backend", ["triton", "reference"])
def test_a_bad_length_on_the_gpu_gives_nan(gpu, backend, bad):
    x, y = Draw(gpu).normal(2, 2, 40, 3)
    function = partial(soft_dtw_divergence, band=2)
    with gradops.backend(backend):
        value, by_x, _ = run_with_gradients(
            partial(function, x_lengths=torch.tensor([bad, 40]).cuda()), [x, y]
        )
    assert value[0].isnan()
    assert by_x[0].isnan().all()
    torch.testing.assert_close(value[1:], function(x[1:], y[1:]))
    with pytest.raises(ValueError, match="x_lengths must be from 1"):
        function(x, y, x_lengths=[bad, 40])


@pytest.mark.parametrize("divergence", [False, True])
@pytest.mark.parametrize("cells", [1, 200, 10**6])
def test_the_pairwise_matrix_in_blocks(kernels, divergence, cells, monkeypatch):
    monkeypatch.setattr("gradops.ops.dtw.kernels.CELLS_A_BLOCK", cells)
    monkeypatch.setattr("gradops.ops.dtw.cpu.PAIRS_A_BLOCK", cells // 100)
    if kernels.backend == "triton":
        monkeypatch.setattr("gradops.ops.dtw.gpu.launch.MOST_SCRATCH", cells)
        uncached = pkgutil.resolve_name("gradops.ops.dtw.gpu.run:plan_sweep").__wrapped__
        monkeypatch.setattr("gradops.ops.dtw.gpu.run.plan_sweep", uncached)
    draw, function = Draw(kernels.device), soft_dtw_divergence if divergence else soft_dtw

    def one_by_one(x, y):
        rows = [
            function(a[None], y, band=0, x_lengths=[n], y_lengths=[3, 1, 2])
            for a, n in zip(x, (4, 2), strict=True)
        ]
        return torch.stack(rows)

    pairwise = partial(
        soft_dtw_pairwise, divergence=divergence, band=0, x_lengths=[4, 2], y_lengths=[3, 1, 2]
    )
    inputs = draw.normal(2, 4, 2), draw.normal(3, 3, 2)
    with gradops.backend("reference"):
        expected = run_with_gradients(one_by_one, inputs)
    torch.testing.assert_close(run_with_gradients(pairwise, inputs), expected)


@pytest.mark.parametrize("function", [soft_dtw, soft_dtw_divergence, soft_dtw_alignment, soft_dtw_pairwise])
@pytest.mark.parametrize(
    "shapes", ["0 3 2, 0 2 2", "1 3 2, 0 2 2", "0 3 2, 1 2 2", "2 3 0, 2 2 0", "1 1 1, 2 1 1"]
)
def test_sizes_zero_and_one(kernels, function, shapes):
    draw = Draw(kernels.device)
    check_call(function, [draw.normal(*map(int, shape.split())) for shape in shapes.split(",")])


@pytest.mark.parametrize(
    ("n", "m", "band"), [(3, 4, None), (2, 3, 0), (4, 4, 0), (5, 5, 1), (5, 2, 1), (1, 5, None)]
)
@pytest.mark.parametrize("spare", [-1, 0, 1])
def test_sizes_and_bands_at_the_edges_of_tiles(kernels, n, m, band, spare):
    size, draw = 4 if kernels.interpreted else 32, Draw(kernels.device)
    inputs = draw.normal(1, n * size + spare, 1), draw.normal(1, m * size + spare, 1)
    band = None if band is None else max(band * size + spare, 0)
    check_against_reference(partial(soft_dtw, gamma=5.0, band=band), inputs)


def test_types(on):
    half, whole = torch.ones(1, 2, 1, dtype=torch.float16, device=on.device), on.tensor([[[300], [0]]])
    assert_values(soft_dtw(300 * half, 0 * half, gamma=0), [180_000])
    for function in soft_dtw, soft_dtw_alignment, soft_dtw_pairwise:
        assert function(half, half).dtype == function(whole, whole).dtype == torch.float32
        assert function(half, half.double()).dtype == torch.float64
    assert soft_dtw_from_cost(half).dtype == torch.float32


@pytest.mark.parametrize("gamma", [0.01, 1.0])
def test_float32_gradients_of_long_series(kernels, gamma):
    """Totals reach 80,000 here, where a float32 step is as large as the smaller gamma."""
    kernels.skip_if_interpreted()
    draw = Draw(kernels.device)
    inputs = draw.normal(4, 512, 80), draw.normal(4, 512, 80)
    function = partial(soft_dtw, gamma=gamma)
    actual = run_with_gradients(function, inputs)
    expected = run_with_gradients(function, [each.double() for each in inputs])
    for ours, right, tolerance in zip(actual, expected, (1e-5, 5e-3, 5e-3), strict=True):
        assert_close("a result", ours, right, tolerance)


@pytest.mark.parametrize(("scale", "gamma"), [(1.0, 100.0), (0.1, 1.0)])
def test_the_divergence_keeps_its_digits_beside_large_terms(kernels, scale, gamma):
    kernels.skip_if_interpreted()
    x, y = scale * Draw(kernels.device).normal(2, 4, 1000, 1)
    expected = soft_dtw_divergence(x.double(), y.double(), gamma=gamma)
    assert_within_contract(soft_dtw_divergence(x, y, gamma=gamma), expected)


def test_the_reference_takes_its_room_from_the_shorter_series():
    x, y = Draw("cpu").normal(1, 300, 1).requires_grad_(), Draw("cpu").normal(1, 2, 1)
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(lambda each: sizes.append(each.numel()) or each, id):
        reference.dtw_alignment(x, y, None, 300, 2, 1.0, False)
    assert max(sizes) < 2 * 300 * 2


def test_the_gpu_refuses_a_series_too_long_to_index(kernels):
    if kernels.backend != "triton":
        pytest.skip("the CPU has no limit")
    frame = torch.zeros(1, 1, 1, device=kernels.device)
    with pytest.raises(ValueError, match="at most 536870912 frames"):
        soft_dtw(frame.expand(1, 2**29 + 1, 1), frame)


def test_export_with_any_lengths():
    draw, loss = Draw("cpu"), gradops.nn.SoftDTWLoss(band=2)
    lengths = {1: torch.export.Dim("N")}, {1: torch.export.Dim("M")}
    program = torch.export.export(loss, (draw.normal(2, 5, 3), draw.normal(2, 7, 3)), dynamic_shapes=lengths)
    others = draw.normal(2, 19, 3), draw.normal(2, 4, 3)
    assert program.module()(*others) == loss(*others)


def test_a_narrow_band_makes_a_very_long_pair_cheap(kernels):
    kernels.skip_if_interpreted()
    x = Draw(kernels.device).normal(1, 300_000, 2)
    diagonal = lambda x, y: (x - y).square().sum((1, 2))  # noqa: E731
    check_against_reference(partial(soft_dtw, band=0), [x, x.flip(1)], diagonal)


def test_lengths_on_the_gpu_narrow_a_long_band_except_in_a_graph(gpu, monkeypatch):
    monkeypatch.setattr("gradops.ops.dtw.gpu.MOST_CELLS_UNREAD", 0)
    x, y = Draw(gpu).normal(2, 2, 300, 2)
    lengths, graph = torch.tensor([300, 290], device=gpu), torch.cuda.CUDAGraph()
    align = partial(soft_dtw_alignment, x, y, band=3)
    assert torch.equal(align(x_lengths=lengths), align(x_lengths=[300, 290]))
    with torch.cuda.graph(graph):
        captured = align(x_lengths=lengths)
    lengths[1] = 40
    graph.replay()
    assert torch.equal(captured, align(x_lengths=[300, 40]))
    lengths[1] = 0
    assert soft_dtw(
        x.requires_grad_(), y[:, :100], band=3, x_lengths=lengths, y_lengths=[1]
    ).isnan().tolist() == [False, True]


def test_a_long_series_that_many_pairs_share_is_kept_once(device):
    x, y = Draw(device).normal(1, 50, 8).requires_grad_(), Draw(device).normal(30, 2, 8).requires_grad_()
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(lambda each: sizes.append(each.numel()) or each, id):
        soft_dtw(x, y)
        soft_dtw_divergence(y, x)
    assert max(sizes) == y.numel()
    check_against_reference(soft_dtw, [x.detach(), y.detach()])


def test_long_pairs_agree_with_the_cpu(gpu):
    x, y = Draw("cpu").normal(2, 2, 9001, 3).cumsum(2) / 30
    expected = run_with_gradients(soft_dtw, [x.double(), y.double()])
    with torch.no_grad():
        assert_within_contract(soft_dtw(x.cuda(), y.cuda()).cpu(), expected[0])
    weights = [0.5, -2.0]
    by_x = gradient(lambda x: soft_dtw(x, y.cuda()), x.cuda(), weights)
    assert_close(
        "the gradient", by_x.cpu(), gradient(lambda x: soft_dtw(x, y.double()), x.double(), weights), 5e-3
    )


def test_a_pair_of_more_than_two_to_the_31_cells(gpu):
    if torch.cuda.mem_get_info()[0] < 40 * 2**30:
        pytest.skip("needs 40 GiB of free GPU memory")
    x = torch.arange(47_000.0, device=gpu).view(1, -1, 1)
    value, by_x, by_y = run_with_gradients(partial(soft_dtw, gamma=0), [x, x + 0.25])
    assert value.item() == 47_000 / 16
    assert by_x[0, 0] != 0
    assert (by_x == by_x[0, 0]).all()
    assert torch.equal(by_y, -by_x)
    torch.cuda.empty_cache()


def test_nothing_quadratic_is_kept_for_the_backward_pass(device):
    x, y = (each.requires_grad_() for each in Draw(device).normal(2, 3, 50, 2).unbind())
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda each: sizes.append(each.numel()) or each, lambda each: each
    ):
        soft_dtw_divergence(x, y)
        soft_dtw_pairwise(x, y)
    assert max(sizes) == x.numel()


def test_a_compiled_function_serves_every_length(device):
    torch.compiler.reset()
    function, draw = partial(soft_dtw_divergence, band=3), Draw(device)
    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager")
    for n, m, stance in (9, 7, "default"), (5, 40, "fail_on_recompile"), (70, 2, "fail_on_recompile"):
        inputs = draw.normal(4, n, 3), draw.normal(4, m, 3)
        with torch.compiler.set_stance(stance):
            torch.testing.assert_close(
                run_with_gradients(compiled, inputs), run_with_gradients(function, inputs)
            )


def test_backward_through_vmap(device):
    x, y = Draw(device).normal(2, 3, 2, 4, 2)
    expected = run_with_gradients(lambda x, y: soft_dtw(x.flatten(0, 1), y.flatten(0, 1)).view(3, 2), [x, y])
    torch.testing.assert_close(run_with_gradients(torch.vmap(soft_dtw), [x, y]), expected)


def test_the_loss_module(device):
    x, y = Draw(device).normal(2, 3, 5, 2)
    options = {"gamma": 0.3, "metric": "manhattan", "band": 1}
    each = soft_dtw_divergence(x, y, x_lengths=[5, 2, 3], y_lengths=[1, 5, 4], **options)
    for reduction, expected in ("none", each), ("sum", each.sum()), ("mean", each.mean()):
        loss = gradops.nn.SoftDTWLoss(reduction=reduction, **options)
        assert torch.equal(loss(x, y, [5, 2, 3], [1, 5, 4]), expected)
    assert torch.equal(gradops.nn.SoftDTWLoss(divergence=False)(x, y), soft_dtw(x, y).mean())
    with pytest.raises(ValueError, match="reduction must be"):
        gradops.nn.SoftDTWLoss(reduction="max")


@pytest.mark.parametrize("bandwidth", [None, 0, 1, 2.5])
@pytest.mark.parametrize("metric", [None, "manhattan"])
@pytest.mark.parametrize("normalize", [False, True])
def test_the_drop_in_has_a_symmetric_band(device, bandwidth, metric, normalize):
    def by_paths(x, y):
        costs = costs_of(x, y, metric or "sqeuclidean")
        i, j = (torch.arange(size, device=device) for size in costs.shape[1:])
        return over_all_paths(costs.masked_fill((i[:, None] - j).abs() > (bandwidth or INF), INF), 0.5)

    def expected(x, y):
        return by_paths(x, y) - normalize * (by_paths(x, x) + by_paths(y, y)) / 2

    module = SoftDTW(device == "cpu", 0.5, normalize, bandwidth, metric and partial(costs_of, metric=metric))
    draw = Draw(device)
    check_against_reference(module, [draw.normal(2, 5, 2), draw.normal(2, 4, 2)], expected)


def test_the_drop_in_keeps_the_type_and_refuses_a_band_with_no_path():
    x = torch.ones(1, 5, 1, dtype=torch.float16)
    assert SoftDTW(use_cuda=False)(x, x).dtype == torch.float16
    with pytest.raises(ValueError, match="no path is left"):
        SoftDTW(False, bandwidth=2)(x, x[:, :2])


def test_a_gamma_whose_totals_outgrow_float32(kernels):
    """All three paths then weigh the same."""
    x = kernels.tensor([[[0.0], [1.0]]])
    for gamma in 3e38, 1e300:
        assert_values(gradops.soft_dtw_alignment(x, x + 1, gamma=gamma), [[[1, 1 / 3], [1 / 3, 1]]])
    draw = Draw(kernels.device)
    check_call(partial(gradops.soft_dtw_divergence, gamma=3e38), [draw.normal(2, 4, 2), draw.normal(2, 5, 2)])
