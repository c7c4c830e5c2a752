"""The histogram losses with `group=`, on three gloo processes."""

import copy
import os
import pickle
import subprocess
import sys
from functools import partial

import pytest
import torch
import torch.distributed as dist
from support.ranks import ENVIRONMENT, Checks, run_on_ranks
from torch.autograd import forward_ad
from torch.nn.parallel import DistributedDataParallel

import gradops
from gradops._core.cases import Draw
from gradops._core.tolerance import TOLERANCES
from gradops.testing.compare import assert_close, differentiable

CHECKS = Checks()
DRAW = Draw("cpu", torch.float64)
EMBEDDINGS, POSITIVE, NEGATIVE = DRAW.normal(9, 3), DRAW.uniform(9, low=-1), DRAW.uniform(9, 2, low=-1)
LABELS = torch.tensor([0, 1, 2, 0, 1, 2, 0, 1, 2])
similarity_loss = partial(gradops.histogram_loss, bins=7)
embedding_loss = partial(gradops.embedding_histogram_loss, bins=7)


def own(tensor, counts, group=None):
    return tensor[: sum(counts)].split(counts)[dist.get_rank(group)]


def assert_equal(actual, expected):
    assert actual.dtype == expected.dtype
    assert_close("the tensor", actual, expected, TOLERANCES[actual.dtype][0])


def compare(function, tensors, counts, group=None):
    """Against one process on all rows. `counts` says how many rows of each tensor each rank has."""
    group = group or dist.group.WORLD
    wholes = differentiable([each[: sum(rows)] for each, rows in zip(tensors, counts, strict=True)])
    parts = differentiable([own(each, rows, group) for each, rows in zip(tensors, counts, strict=True)])
    loss, truth = function(*parts, group=group), function(*wholes)
    assert_equal(loss, truth)
    torch.autograd.backward([loss, truth])
    for part, whole, rows in zip(parts, wholes, counts, strict=True):
        if whole.grad is not None:
            assert_equal(part.grad, own(whole.grad, rows, group) * group.size())
    return loss


@CHECKS
def similarities_in_uneven_and_empty_shards():
    for counts in ([4, 3, 2], [1, 5, 3]), ([0, 5, 4], [0, 2, 7]), ([9, 0, 0], [0, 0, 9]):
        for dtype in torch.float64, torch.float16, torch.bfloat16:
            assert compare(similarity_loss, [POSITIVE.to(dtype), NEGATIVE.to(dtype)], counts) > 0


@CHECKS
def the_range_is_that_of_all_ranks():
    positive, negative = POSITIVE.clone(), NEGATIVE.clone()
    positive[8], negative[0, 0], negative[7] = 3, 3, -torch.inf  # two ranks share the greatest value
    for counts in ([4, 3, 2], [1, 5, 3]), ([0, 5, 4], [9, 0, 0]):
        for ends in {}, {"low": -0.5}, {"high": 0.5}:
            for scale in 1, 1e300:
                assert (
                    compare(partial(similarity_loss, **ends), [positive * scale, negative * scale], counts)
                    > 0
                )
        assert compare(similarity_loss, [POSITIVE * 0 + 5, NEGATIVE * 0 + 5], counts) == 1
        sides = [2**52 + (50 * each).long() for each in (POSITIVE, NEGATIVE)]
        parts = [own(side, rows) for side, rows in zip(sides, counts, strict=True)]
        assert_equal(similarity_loss(*parts, group=dist.group.WORLD), similarity_loss(*sides))


@CHECKS
def a_given_range_and_a_backward_pass_on_one_rank():
    counts = [4, 3, 2]
    assert compare(partial(similarity_loss, low=-0.5, high=2), [POSITIVE, NEGATIVE], [counts] * 2) > 0
    x, whole = differentiable([own(5 * POSITIVE, counts), 5 * POSITIVE])
    loss = similarity_loss(x, own(NEGATIVE, counts), group=dist.group.WORLD)
    if dist.get_rank() == 1:
        torch.autograd.backward([loss, similarity_loss(whole, NEGATIVE)])
        assert_equal(x.grad, own(whole.grad, counts) * 3)


@CHECKS
def a_side_that_is_empty_everywhere_gives_zero_despite_nan():
    for counts in ([0, 0, 0], [1, 0, 3]), ([2, 3, 0], [0, 0, 0]), ([0, 0, 0], [0, 0, 0]):
        assert compare(similarity_loss, [POSITIVE * torch.nan, NEGATIVE * torch.nan], counts) == 0


@CHECKS
def embeddings_in_uneven_and_empty_shards():
    """In shards of three, every positive pair crosses ranks."""
    for counts in [3, 3, 3], [1, 6, 2], [0, 9, 0], [4, 5, 0]:
        for dtype in torch.float64, torch.float16, torch.bfloat16:
            assert compare(embedding_loss, [EMBEDDINGS.to(dtype), LABELS], [counts] * 2) > 0
    assert compare(embedding_loss, [EMBEDDINGS, LABELS.sort().values], [[3, 3, 3]] * 2) > 0  # no negative
    for counts in [1, 1, 1], [0, 0, 0]:
        assert compare(embedding_loss, [EMBEDDINGS, LABELS], [counts] * 2) == 0


@CHECKS
def references_in_shards_or_the_same_bank_on_every_rank():
    def against(x, labels, references, reference_labels, group=None):
        return embedding_loss(
            x, labels, references=references, reference_labels=reference_labels, group=group
        )

    bank, counts = EMBEDDINGS.cos(), [4, 0, 5]
    assert compare(against, [EMBEDDINGS, LABELS, bank, LABELS], [counts] * 2 + [[0, 7, 2]] * 2) > 0
    mine, whole = differentiable([bank, bank])
    loss = against(own(EMBEDDINGS, counts), own(LABELS, counts), mine, LABELS, dist.group.WORLD)
    truth = against(EMBEDDINGS, LABELS, whole, LABELS)
    torch.autograd.backward([loss, truth])
    assert_equal(loss, truth)
    assert_equal(mine.grad, whole.grad)


@CHECKS
def a_learned_end_gets_the_whole_gradient_once_it_is_averaged():
    counts = [4, 0, 5]
    for high in None, 2.0:
        mine, whole = differentiable([torch.tensor(-1.7, dtype=torch.float64)] * 2)
        parts = own(3 * POSITIVE, counts), own(NEGATIVE, counts)
        similarity_loss(*parts, low=mine, high=high, group=dist.group.WORLD).backward()
        similarity_loss(3 * POSITIVE, NEGATIVE, low=whole, high=high).backward()
        dist.all_reduce(mine.grad)
        assert_equal(mine.grad / 3, whole.grad)


@CHECKS
def labels_of_every_kind():
    counts = [4, 0, 5]
    x, loss = own(EMBEDDINGS, counts), partial(embedding_loss, group=dist.group.WORLD)
    for labels in LABELS / 4, LABELS > 0, LABELS.to(torch.uint8), LABELS + 2**60:
        truth, mine = embedding_loss(EMBEDDINGS, labels), own(labels, counts)
        assert_equal(loss(x, mine), truth)
        for nothing in [], torch.empty(0):
            assert_equal(loss(x, mine if len(mine) else nothing), truth)
    mine = own(LABELS, counts)
    assert_equal(
        loss(x, mine.tolist() if dist.get_rank() else mine.half()), embedding_loss(EMBEDDINGS, LABELS)
    )


@CHECKS
def parameter_gradients_are_those_of_one_process():
    def of_embeddings(x, labels, group):
        return gradops.nn.HistogramLoss(7, group=group)(x, labels)

    def of_similarities(x, labels, group):
        return similarity_loss(x[labels == 0].tanh(), x[labels != 0].tanh(), group=group)

    for loss in of_embeddings, of_similarities:
        torch.manual_seed(0)
        alone = torch.nn.Linear(3, 2).double()
        model, counts = DistributedDataParallel(copy.deepcopy(alone)), [8, 0, 1]
        loss(model(own(EMBEDDINGS, counts)), own(LABELS, counts), dist.group.WORLD).backward()
        loss(alone(EMBEDDINGS), LABELS, None).backward()
        for ours, truth in zip(model.parameters(), alone.parameters(), strict=True):
            assert_equal(ours.grad, truth.grad)


@CHECKS
def a_subgroup_and_a_rank_outside_it():
    group = dist.new_group([0, 2])
    for function, tensors in (embedding_loss, [EMBEDDINGS, LABELS]), (similarity_loss, [POSITIVE, NEGATIVE]):
        if dist.get_rank() == 1:
            with pytest.raises(ValueError, match="group must include this rank"):
                function(*tensors, group=group)
        else:
            compare(function, tensors, [[2, 7]] * 2, group)


@CHECKS
def every_rank_refuses_when_one_disagrees():
    loss = partial(embedding_loss, labels=LABELS, group=dist.group.WORLD)
    odd = dist.get_rank() == 1
    with pytest.raises(ValueError, match=r"width of embeddings must be the same .* \[3, 2, 3\]"):
        loss(EMBEDDINGS[:, : 3 - odd])
    with pytest.raises(ValueError, match=r"type of embeddings .* \[torch.float16, torch.bfloat16, "):
        loss(EMBEDDINGS.bfloat16() if odd else EMBEDDINGS.half())
    with pytest.raises(ValueError, match=r"bins must be the same .* \[5, 6, 5\]"):
        loss(EMBEDDINGS, bins=5 + odd)
    for name in "bins", "high":
        with pytest.raises(ValueError, match="bins, low and high must be the same"):
            similarity_loss(POSITIVE, NEGATIVE, group=dist.group.WORLD, **{name: 5 + odd})


@CHECKS
def second_derivatives_cross_ranks():
    def hessian_product(function, x, other, direction):
        x = x.detach().requires_grad_()
        (first,) = torch.autograd.grad(function(x, other).square(), x, create_graph=True)
        return torch.autograd.grad(first, x, direction)[0]

    counts = [4, 0, 5]
    for function, x, other in [
        (embedding_loss, EMBEDDINGS, LABELS),
        (similarity_loss, POSITIVE, NEGATIVE),
        (similarity_loss, 5 * POSITIVE, 3 * NEGATIVE),
    ]:
        whole = x, other, x.cos()
        ours = hessian_product(
            partial(function, group=dist.group.WORLD), *[own(each, counts) for each in whole]
        )
        assert_equal(ours, own(hessian_product(function, *whole), counts) * 3)


@CHECKS
def functional_gradients_work_and_other_transforms_refuse():
    counts = [4, 3, 2]
    for function, x, other in (embedding_loss, EMBEDDINGS, LABELS), (similarity_loss, POSITIVE, NEGATIVE):
        shared, parts = partial(function, group=dist.group.WORLD), (own(x, counts), own(other, counts))
        assert_equal(torch.func.grad(shared)(*parts), own(torch.func.grad(function)(x, other), counts) * 3)
        with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward-mode"):
            shared(forward_ad.make_dual(parts[0], parts[0].cos()), parts[1])
        with pytest.raises(RuntimeError, match="vmap"):
            torch.vmap(shared, (0, None))(parts[0][None], parts[1])


@CHECKS
def compiled_with_graph_breaks():
    for function, tensors in (embedding_loss, [EMBEDDINGS, LABELS]), (similarity_loss, [POSITIVE, NEGATIVE]):
        compare(torch.compile(function, backend="aot_eager"), tensors, [[4, 0, 5]] * 2)


@pytest.mark.slow
def test_on_three_ranks(tmp_path):
    run_on_ranks(__name__, 3, tmp_path)


@pytest.mark.parametrize("group", [0, True, "world", [0, 1]])
def test_a_group_must_be_a_process_group(group):
    for function, tensors in (embedding_loss, [EMBEDDINGS, LABELS]), (similarity_loss, [POSITIVE, NEGATIVE]):
        with pytest.raises(TypeError, match=r"group must be a torch\.distributed\.ProcessGroup or None"):
            function(*tensors, group=group)


def test_a_module_without_a_group_can_be_copied_and_unpickled():
    module = gradops.nn.HistogramLoss(7)
    for each in copy.deepcopy(module), pickle.loads(pickle.dumps(module)):
        assert each(EMBEDDINGS, LABELS) == embedding_loss(EMBEDDINGS, LABELS)


@pytest.mark.slow
def test_the_torchrun_example_trains_as_one_process_would():
    pytest.importorskip("sklearn")
    from test_examples import EXAMPLES, numbers_after

    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    command = [*torchrun, "--nproc-per-node", "2", EXAMPLES / "ddp_histogram_loss.py"]
    with subprocess.Popen(
        command, env=os.environ | ENVIRONMENT, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            output = process.communicate(timeout=600)[0]
        finally:
            process.terminate()  # killing it would leave its ranks running
    assert process.returncode == 0
    assert output.startswith("2 ranks")
    assert numbers_after("from one process:", output)[0] < TOLERANCES[torch.float32][1], output
    before, after = (numbers_after(f"recall@1 {stage} training", output)[0] for stage in ("before", "after"))
    assert after > max(0.96, before + 0.05), output
