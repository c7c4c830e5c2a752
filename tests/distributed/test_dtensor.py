"""DTensor arguments, on four gloo processes: three make an uneven line, and all four a square."""

import contextlib
import functools
import itertools
import math
import random
from functools import partial
from typing import NamedTuple

import pytest
import torch
import torch.distributed as dist
from support.ranks import Checks, run_on_ranks
from support.records import INFOS, Call, sharded_calls
from support.wrappers import WRAPPERS
from torch.distributed.tensor import DeviceMesh, DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.debug import CommDebugMode
from torch.distributed.tensor.experimental import local_map
from torch.distributed.tensor.placement_types import _StridedShard
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils.checkpoint import checkpoint

import gradops
from gradops._core.cases import Draw
from gradops._core.tolerance import TOLERANCES
from gradops.compat.gpucodeforces import ModelNew
from gradops.testing.compare import assert_close, differentiable, output_gradient, results_of

CHECKS = Checks()
CALLS = sharded_calls([*INFOS.values(), *WRAPPERS], "cpu")
X = Draw("cpu", torch.float64).normal(6, 2)


@functools.cache
def meshes():
    """Every rank must help to make each."""
    return DeviceMesh("cpu", [0, 1, 2]), DeviceMesh("cpu", [[0, 1], [2, 3]])


def on_the_line(check):
    @functools.wraps(check)
    def run(*arguments):
        if meshes()[0].get_coordinate() is not None:
            check(meshes()[0], *arguments)

    return run


def along(dim):
    return Replicate() if dim is None else Shard(dim)


def place(tensor, mesh, placements):
    """Every rank has the same tensor, so this needs no communication. None leaves it plain."""
    if placements is None:
        return tensor
    if list(placements) == [Partial()]:
        share = mesh.get_local_rank() + 1
        return DTensor.from_local(tensor * share / sum(range(mesh.size() + 1)), mesh, placements)
    return distribute_tensor(tensor, mesh, placements, src_data_rank=None)


def assert_equal(actual, expected):
    whole = actual.full_tensor() if isinstance(actual, DTensor) else actual
    assert (whole.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert_close("the tensor", whole, expected, TOLERANCES[torch.float64][0])


def gradients(outs, inputs, seeds, **options):
    wanted = [each for each in inputs if each.requires_grad]
    if not any(each.requires_grad for each in results_of(outs)):
        return [None] * len(wanted)
    return torch.autograd.grad(outs, wanted, seeds, allow_unused=True, **options)


def compare(call, mesh, placements, function=None, watch=contextlib.nullcontext):
    """Checks both passes against plain tensors. Returns the result, the gradients and each pass's watcher."""
    plain = differentiable(call.inputs)
    truths = results_of(call.function(*plain))
    seeds = [output_gradient(truth, seed) for seed, truth in enumerate(truths)]
    inputs = differentiable(
        [place(each, mesh, where) for each, where in zip(call.inputs, placements, strict=True)]
    )
    with watch() as forward:
        outs = results_of((function or call.function)(*inputs))
    layouts = [[Replicate() if each.is_partial() else each for each in out.placements] for out in outs]
    placed_seeds = [place(seed, mesh, layout) for seed, layout in zip(seeds, layouts, strict=True)]
    with watch() as backward:
        grads = gradients(outs, inputs, placed_seeds)
    for actual, expected in zip([*outs, *grads], [*truths, *gradients(truths, plain, seeds)], strict=True):
        if expected is not None:
            assert_equal(actual, expected)
    return outs[0], grads, (forward, backward)


def assert_stays_sharded(call, mesh, letters, keep=lambda place, dim: True):
    """Each axis of the mesh shards one letter, in the inputs that `keep` picks."""
    *inputs, result = zip(*map(call.dims, letters), strict=True)
    placements = [
        [along(dim if keep(number, dim) else None) for dim in dims] for number, dims in enumerate(inputs)
    ]
    out, grads, passes = compare(call, mesh, placements, watch=CommDebugMode)
    assert [each.get_total_counts() for each in passes] == [0, 0], letters
    assert list(out.placements) == [Partial() if dim is None else Shard(dim) for dim in result]
    floats = [where for where, each in zip(placements, call.inputs, strict=True) if each.is_floating_point()]
    for grad, where in zip(grads, floats, strict=True):
        assert grad is None or list(grad.placements) == [
            Partial() if each == Replicate() else each for each in where
        ]


@on_the_line
def batches_stay_sharded(mesh, call):
    for letter in call.letters:
        assert_stays_sharded(call, mesh, letter)


@on_the_line
def one_input_is_enough(mesh, call):
    """Its every dimension, a sum and a replica, beside plain tensors."""
    for number, tensor in enumerate(call.inputs):
        sums = [Partial()] if tensor.is_floating_point() else []
        for placement in [*map(Shard, range(tensor.ndim)), *sums, Replicate()]:
            compare(call, mesh, [[placement] if each == number else None for each in range(len(call.inputs))])


def two_axes_stay_sharded(call):
    for letters in itertools.islice(itertools.product(call.letters, repeat=2), 4):
        assert_stays_sharded(call, meshes()[1], letters)


def placements_may_clash(call):
    choose = random.Random(0).choice
    for _ in range(3):
        options = [[Replicate(), *map(Shard, range(each.ndim))] for each in call.inputs]
        compare(call, meshes()[1], [[choose(each), choose(each)] for each in options])


for check in batches_stay_sharded, one_input_is_enough, two_axes_stay_sharded, placements_may_clash:
    CHECKS.update({f"{check.__name__}-{name}": partial(check, call) for name, call in CALLS.items()})


@CHECKS
@on_the_line
def replicas_are_cut_without_communication(mesh):
    for name in "soft_rank", "gae", "soft_dtw":
        assert_stays_sharded(CALLS[name], mesh, "a", keep=lambda number, dim: number == 1)


@CHECKS
@on_the_line
def the_histogram_loss_sends_only_histograms(mesh):
    call = CALLS["histogram_loss"]
    with_range = call._replace(function=functools.partial(call.function, low=-1, high=1))
    for each, count in (with_range, 2), (call, 4):  # with no range, each side's extremes go first
        out, _, passes = compare(each, mesh, [[Shard(0)], [Shard(0)]], watch=CommDebugMode)
        assert out.placements == (Replicate(),)
        reductions = {torch.ops.c10d_functional.all_reduce: count}
        assert [watcher.get_comm_counts() for watcher in passes] == [reductions, {}]
    compare(call._replace(inputs=[torch.full((4,), torch.nan).double(), X[:0]]), mesh, [[Shard(0)]] * 2)


@CHECKS
@on_the_line
def a_learned_end_inside_a_pair(mesh):
    def information(x, y, low):
        return gradops.mutual_information(x, y, bins=4, low=(None, low), dim=1)

    draw = Draw("cpu", torch.float64)
    call = Call(information, "", [draw.normal(5, 9), draw.normal(5, 9), -1 - draw.uniform()])
    compare(call, mesh, [[Shard(0)], [Shard(0)], [Replicate()]])


def policy(x, index, mask, lengths, scale, dim=-1):
    """With 0 for a dropped choice, since a test's sums cannot take -inf."""
    options = {"lengths": lengths, "scale": scale, "dim": dim, "return_entropy": True}
    log_prob, entropy = gradops.masked_log_prob(x, index, mask, **options)
    return log_prob.masked_fill(log_prob == -torch.inf, 0), entropy


def vocabulary(words, dim=-1):
    """It has ignored rows, dropped choices, rows with nothing kept, and logits far from 0."""
    draw = Draw("cpu", torch.float64)
    x, mask, scale = 3 * draw.normal(4, 6, words) + 1e4, draw.flags(4, 1, words), draw.normal(1, 6, 1)
    index = draw.integers(4, 6, high=words).masked_fill(draw.flags(4, 6, true=0.2), -100)
    lengths = draw.integers(4, 6, high=2 * words)
    x, mask, scale = (each.movedim(-1, dim) for each in (x, mask, scale))
    return Call(partial(policy, dim=dim), "", [x, index, mask, lengths, scale])


@CHECKS
@on_the_line
def a_sharded_vocabulary_exchanges_only_numbers_for_each_row(mesh):
    class Sizes(CommDebugMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            if func.namespace == "_c10d_functional" and "wait" not in func.__name__:
                sent.append(args[0].numel())
            return super().__torch_dispatch__(func, types, args, kwargs)

    for words, dim in (1000, 2), (7, 2), (4, 0), (2, 1):  # the last two leave a rank with none
        sent, call = [], vocabulary(words, dim)
        x, placements = call.inputs[0], [[Shard(dim)], None, None, None, [Replicate()]]
        out, grads, passes = compare(call, mesh, placements, watch=Sizes)
        assert (out.placements, grads[0].placements) == ((Replicate(),), (Shard(dim),))
        assert [each.get_total_counts() for each in passes] == [1, 0]
        assert max(sent) == 5 * mesh.size() * out.numel()
        compare(Call(partial(gradops.masked_entropy, dim=dim, scale=-0.5), "", [x]), mesh, [[Shard(dim)]])


@CHECKS
def a_vocabulary_is_sharded_beside_the_batch_or_twice():
    for placements in (
        [Shard(0), Shard(2)],
        [Shard(2), Shard(2)],
        [Replicate(), Shard(2)],
        [Shard(2), Shard(1)],
    ):
        out, grads, _ = compare(
            vocabulary(9), meshes()[1], [placements, None, [Shard(2), Shard(0)], None, None]
        )
        assert list(grads[0].placements) == placements
        assert list(out.placements) == [Replicate() if each == Shard(2) else each for each in placements]


@CHECKS
@on_the_line
def a_sharded_vocabulary_keeps_the_contract(mesh):
    x, index = torch.tensor([[0, 0, 0, 30, 0], [1, 2, 3, 4, 5]]).bfloat16(), torch.tensor([3, 0])
    sharded, exact = place(x, mesh, [Shard(1)]), x.double().log_softmax(1)[[0, 1], index]
    exact[0] = -4 * math.exp(-30)
    compiled = torch.compile(gradops.masked_log_prob, fullgraph=True, backend="aot_eager")
    for function in gradops.masked_log_prob, compiled:
        torch.testing.assert_close(function(sharded, index).full_tensor(), exact.float(), rtol=1e-5, atol=0)
    with pytest.raises(IndexError, match="index must be from 0 to 4"):
        gradops.masked_log_prob(sharded, [0, 5])

    def curvature(x):
        loss = sum(gradops.masked_log_prob(x.requires_grad_(), index, return_entropy=True)).sum()
        return torch.autograd.grad(torch.autograd.grad(loss, x, create_graph=True)[0].square().sum(), x)[0]

    assert_equal(curvature(place(x.double() / 9, mesh, [Shard(1)])), curvature(x.double() / 9))


@CHECKS
@on_the_line
def modules_reduce_over_uneven_shards(mesh):
    for module, name in [
        (gradops.nn.SpearmanLoss(), "nn.SpearmanLoss"),
        (gradops.nn.SoftDTWLoss(), "soft_dtw"),
        (gradops.nn.SoftDTWLoss(reduction="sum"), "soft_dtw"),
        (gradops.nn.HistogramLoss(), "embedding_histogram_loss"),
        (gradops.nn.MaskedSoftmax(causal=True), "torchsort.soft_rank"),
        (ModelNew(5, -1, 1), "histogram_loss"),
    ]:
        inputs = CALLS[name].inputs
        compare(Call(module, "", inputs), mesh, [[Shard(0)]] * len(inputs))
    compare(Call(ModelNew(5, -1, 1), "", [X, -X]), mesh, [[Shard(0)], None])


@CHECKS
@on_the_line
def inputs_that_are_still_arriving_or_are_other_reductions(mesh):
    def arriving(x):
        return x.redistribute(placements=[Replicate()], async_op=True) if isinstance(x, DTensor) else x

    compare(Call(lambda x: gradops.masked_softmax(arriving(x)), "", [X]), mesh, [[Shard(0)]])
    for reduction, expected in ("avg", X), ("max", torch.maximum(X * 0, X * 2)):
        x = DTensor.from_local(X * mesh.get_local_rank(), mesh, [Partial(reduction)])
        assert_equal(gradops.soft_rank(x), gradops.soft_rank(expected))


@CHECKS
def interleaved_shards():
    """As FSDP leaves a tensor that tensor parallelism has sharded first."""
    call = Call(gradops.masked_softmax, "", [Draw("cpu", torch.float64).normal(8, 3)])
    compare(call, meshes()[1], [[_StridedShard(0, split_factor=2), Shard(0)]])


@CHECKS
@on_the_line
def an_optimizer_reduces_the_gradient_of_a_replicated_scale(mesh):
    scales = []
    for x, scale in (X, X[0, 0]), (place(X, mesh, [Shard(0)]), place(X[0, 0], mesh, [Replicate()])):
        module = gradops.nn.MaskedSoftmax(scale=torch.nn.Parameter(scale.clone()))
        module(x).square().sum().backward()
        torch.optim.Adam(module.parameters(), lr=0.1, eps=1).step()
        scales.append(module.scale)
    assert_equal(scales[1], scales[0])


@CHECKS
@on_the_line
def second_derivatives(mesh):
    def penalty_gradients(function, inputs):
        inputs = differentiable(inputs)
        first = gradients(function(*inputs).sin().sum(), inputs, None, create_graph=True)
        squares = [each.square().sum() for each in first]
        return gradients(squares, inputs, None)

    for name in "masked_softmax", "linear_scan", "soft_histogram", "histogram_loss":
        call = CALLS[name]
        for dim in 0, -1:
            inputs = [place(each, mesh, [Shard(dim % each.ndim)]) for each in call.inputs]
            found = [penalty_gradients(call.function, each) for each in (inputs, call.inputs)]
            for actual, expected in zip(*found, strict=True):
                assert_equal(actual, expected)


@CHECKS
@on_the_line
def a_result_that_is_changed_in_place(mesh):
    compare(Call(lambda x: gradops.gather(x, [1, 0, 1], dim=1).mul_(2), "", [X]), mesh, [[Shard(0)]])
    x = place(X, mesh, [Shard(0)]).requires_grad_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        gradops.masked_softmax(x).mul_(2).sum().backward()
    copy = x.clone()
    out = gradops.soft_histogram(copy, 5, -1, 1, dim=1)
    copy.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()


@CHECKS
@on_the_line
def watching_for_changes_keeps_no_tensor_alive(mesh):
    x = place(X, mesh, [Shard(0)]).requires_grad_() * 2
    out = gradops.gather(x, [1, 0, 1], dim=1)
    loss = out.sum()
    memory = StorageWeakRef(out.to_local().untyped_storage())
    del out
    assert memory.expired()
    loss.backward()


@CHECKS
@on_the_line
def other_types_and_modes(mesh):
    for x in X.half(), X.mul(9).long():
        sharded = place(x, mesh, [Shard(0)])
        with torch.inference_mode():
            assert_equal(gradops.soft_rank(sharded), gradops.soft_rank(x))
    checkpointed = partial(checkpoint, gradops.masked_softmax, use_reentrant=False)
    compare(Call(checkpointed, "", [X]), mesh, [[Shard(0)]])
    x = place(X, mesh, [Shard(0)]).requires_grad_()
    assert not any(each.requires_grad for each in gradops.gae(x, x, x, x > 1, dim=1))


@CHECKS
@on_the_line
def every_rank_refuses_by_the_global_shapes(mesh):
    """Each shard of x is (2, 2), for which all of these would do."""
    x, pair = place(X, mesh, [Shard(0)]), torch.ones(2, dtype=torch.long)
    for message, call in {
        r"lengths must have x's shape without dim, \(6,\)": lambda: gradops.masked_softmax(x, lengths=pair),
        r"mask must be 0-d .* \(6, 2\)": lambda: gradops.soft_rank(x, 0, mask=pair),
        r"k must have one entry for each row, \(6,\)": lambda: gradops.soft_topk_mask(x, pair),
        r"must share their first 1 sizes, got shapes \(6, 2\)": lambda: gradops.select(x, [0, 1]),
        r"labels must have shape \(6,\)": lambda: gradops.embedding_histogram_loss(x, pair),
        "the same batch size, or 1": lambda: gradops.soft_dtw(x[..., None], X[:2, :, None]),
        "group must be None with DTensors": lambda: gradops.histogram_loss(x, x, group=mesh.get_group()),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()


@CHECKS
def meshes_must_agree_and_hold_the_rank():
    line, square = (place(X, mesh, [Replicate()] * mesh.ndim) for mesh in meshes())
    with pytest.raises(ValueError, match="discount must be on the mesh of x"):
        gradops.discounted_cumsum(square, line)
    if dist.get_rank() == 3:
        with pytest.raises(ValueError, match="x is on a mesh without this rank"):
            gradops.soft_rank(line)


@CHECKS
@on_the_line
def compiled(mesh):
    for name, placements, dynamic in [
        ("masked_softmax", [Shard(2), Shard(2), Replicate(), Replicate(), Shard(2)], False),
        ("gather", [Replicate(), Shard(0)], True),
        ("histogram_loss", [Shard(0), Shard(0)], False),
    ]:
        call, placements = CALLS[name], [[each] for each in placements]
        function = torch.compile(call.function, fullgraph=True, dynamic=dynamic, backend="aot_eager")
        torch.compiler.reset()
        ours, eager = (compare(call, mesh, placements, each)[1] for each in (function, None))
        assert [grad.placements for grad in ours] == [grad.placements for grad in eager]


@CHECKS
@on_the_line
def operators_of_users_are_right_or_refuse(mesh):
    @gradops.kit.Operator
    def shares(x: torch.Tensor) -> torch.Tensor:
        return x / x.sum(0)

    compare(Call(shares, "", [X]), mesh, [[Shard(0)]])
    shares.output(lambda x: torch.empty_like(x))
    with pytest.raises(NotImplementedError, match=r"shares.* sharding strategy"):
        shares(place(X, mesh, [Shard(0)]))
    on_columns = local_map(shares, out_placements=[Shard(1)])
    assert_equal(on_columns(place(X.T, mesh, [Shard(1)])), shares(X.T))


@CHECKS
@on_the_line
def users_declare_a_rule_for_each_argument(mesh):
    @gradops.kit.Operator
    def products(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return x @ y

    products.output(lambda x, y: x.new_empty(len(x), y.shape[1]))
    declared, y = gradops.kit.shardable(x="ik", y="k", out="i")(products), X.T.contiguous()
    for dim, placement in (0, Shard(0)), (1, Partial()):
        result = declared(place(X, mesh, [Shard(dim)]), y=y)
        assert result.placements == (placement,)
        torch.testing.assert_close(result.full_tensor(), X @ y)
    with pytest.raises(TypeError, match="needs a sharding rule for the tensor y"):
        gradops.kit.shardable(x="i", out="i")(products)(place(X, mesh, [Shard(0)]), y)
    with pytest.raises(ValueError, match="the sharding rules of products give shapes"):
        gradops.kit.shardable(x="i", y="", out="j")(products)(place(X, mesh, [Shard(0)]), y)


@CHECKS
@on_the_line
def named_results_keep_their_names(mesh):
    class Sides(NamedTuple):
        values: torch.Tensor
        negated: torch.Tensor

    along_rows = gradops.kit.shardable(x=gradops.kit.rows, out=gradops.kit.rows)
    for function in lambda x, dim: x.cummax(dim), lambda x, dim: Sides(x.cumsum(dim), -x):
        assert_equal(along_rows(function)(place(X, mesh, [Shard(0)]), 1).values, function(X, 1).values)


@CHECKS
@on_the_line
def integer_masks_are_checked(mesh):
    @gradops.kit.Operator
    def kept(x: torch.Tensor, mask: gradops.kit.Mask) -> torch.Tensor:
        return torch.where(mask, x, 0)

    x, mask = torch.ones(12, 2), torch.tensor([[1, 0]] * 12)
    for function in gradops.masked_softmax, kept:
        assert_equal(function(place(x, mesh, [Shard(0)]), place(mask, mesh, [Shard(0)])), mask.float())
        with pytest.raises(ValueError, match="must hold only 0 and 1"):
            function(place(x, mesh, [Shard(0)]), place(2 * mask, mesh, [Shard(0)]))


@CHECKS
@on_the_line
def a_recurrence_keeps_its_lanes_sharded(mesh):
    @gradops.recurrence
    def cell(h, x, w, gain):
        return torch.tanh(w * h + gain * x), h

    draw = Draw("cpu", torch.float64)
    plain = differentiable([draw.normal(5, 4), draw.normal(5, 7, 4), draw.normal(1, 1, 4)])
    expected = cell(*plain, 0.5, dim=1)
    for dim in None, 0, 1, 2:
        given = [*map(place, plain, [mesh] * 3, [None, [along(dim)], [Replicate()]])]
        outs = cell(*(given := differentiable(given)), 0.5, dim=1)
        assert outs[1].placements == (along(None if dim == 1 else dim),)
        for ours, right in zip(
            [*outs, *gradients(outs, given, outs)],
            [*expected, *gradients(expected, plain, expected, retain_graph=True)],
            strict=True,
        ):
            assert_equal(ours, right)


@pytest.mark.slow
def test_on_four_ranks(tmp_path):
    run_on_ranks(__name__, 4, tmp_path)
