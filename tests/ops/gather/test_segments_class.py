"""`Segments`: its constructors, and how it travels."""

import copy
import io

import numpy as np
import pytest
import torch
from support import assert_values, gradient, needs_torchscript

import gradops
from gradops import Segments, gather, gather_reduce, segment_reduce, segment_softmax
from gradops._core.cases import Draw
from gradops.testing.compare import operations_of, run_with_gradients


def layer(x, sources, targets):
    attention = segment_softmax(gather(x, sources).sum(1), targets)
    return (
        gather_reduce(x, sources, targets, weight=attention)
        + segment_reduce(attention, targets, "max")[:, None]
    )


def graph(nodes, edges, device="cpu"):
    draw = Draw(device)
    return draw.normal(nodes, 3), *[Segments(ids, nodes) for ids in draw.integers(2, edges, high=nodes)]


@pytest.mark.parametrize("convert", [list, np.array, lambda each: torch.tensor(each, dtype=torch.uint8)])
def test_the_three_ways_to_make_it(device, convert):
    made = [
        Segments(convert([1, 1, 3]), 5),
        Segments.from_offsets(convert([0, 0, 2, 2, 3, 3])),
        Segments.from_lengths(convert([0, 2, 0, 1, 0]), entries=3),
    ]
    for each in made:
        assert (each.ids.tolist(), each.lengths.tolist(), each.size) == ([1, 1, 3], [0, 2, 0, 1, 0], 5)
        assert_values(segment_reduce(torch.tensor([1.0, 2, 4], device=device), each), [0, 3, 0, 4, 0])
    assert Segments([]).size == Segments.from_offsets([0]).size == Segments.from_lengths([]).size == 0


def test_made_on_a_gpu_it_need_not_wait(gpu):
    lengths, offsets = torch.tensor([2, 0, 1], device=gpu), torch.tensor([0, 2, 2, 3], device=gpu)
    torch.cuda.set_sync_debug_mode("error")
    try:
        made = Segments.from_lengths(lengths, 3), Segments.from_offsets(offsets, 3), Segments(lengths, 3)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert [each.lengths.tolist() for each in made] == [[2, 0, 1], [2, 0, 1], [1, 1, 1]]
    assert Segments([0]).cuda().device == lengths.device


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (IndexError, "ids must be from 0 to size - 1 = 1, got 2", lambda: Segments([2], 2)),
        (IndexError, "got -1", lambda: Segments([-1])),
        (IndexError, f"= 2147483646, got {2**63 - 1}", lambda: Segments([2**63 - 1])),
        (
            TypeError,
            "ids must be a tensor, array or list of integers, got Segments",
            lambda: Segments(Segments([0])),
        ),
        (ValueError, "ids must be 1-D", lambda: Segments([[0]])),
        (ValueError, "offsets must start at 0", lambda: Segments.from_offsets([])),
        (ValueError, "offsets must .* got a start at 1", lambda: Segments.from_offsets([1, 2])),
        (ValueError, "offsets must .* got a length of -1", lambda: Segments.from_offsets([0, 2, 1])),
        (ValueError, "got an end at 2 for 3 entries", lambda: Segments.from_offsets([0, 2], 3)),
        (ValueError, "lengths must .* got a length of -1", lambda: Segments.from_lengths([2, -1])),
        (ValueError, "entries must be from 0", lambda: Segments.from_lengths([2**30] * 2)),
        (TypeError, "lengths must hold integers", lambda: Segments.from_lengths([1.0])),
        (TypeError, "device must be", lambda: Segments([0]).to(torch.float32)),
        (
            ValueError,
            "size must be None or that of",
            lambda: segment_reduce(torch.ones(1), Segments([0]), size=2),
        ),
        (ValueError, "an id for each of the 2", lambda: segment_reduce(torch.ones(2), Segments([0]))),
        (IndexError, "a size of at most 1", lambda: gather_reduce(torch.ones(1), Segments([1]), [0])),
        (IndexError, "a size of at most 1", lambda: gather(torch.ones(1), Segments([1]))),
    ],
)
def test_refusals(error, message, call):
    with pytest.raises(error, match=message):
        call()


def test_it_keeps_no_view_of_its_arguments():
    given = torch.tensor([1, 1], dtype=torch.int32)
    by_ids, by_lengths = Segments(given), Segments.from_lengths(given)
    given.zero_()
    assert by_ids.ids.tolist() == by_lengths.lengths.tolist() == [1, 1]


def test_nothing_is_sorted_again():
    x, sources, targets = graph(5, 20)

    def sorts(*sides):
        operations = operations_of(lambda: run_with_gradients(lambda x: layer(x, *sides), [x]))
        return sum("sort_ids" in str(op) or "segment_sum" in str(op) for op, _ in operations)

    assert (sorts(sources, targets), sorts(sources.ids, targets.ids)) == (0, 5)


@pytest.mark.parametrize("size", [3, 4])
@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64], ids=str)
def test_gather_takes_it_as_its_ids(on, size, dtype):
    x, ids = Draw(on.device).normal(2, 4, 3).to(dtype), on.tensor([2, 0, 2])
    ours, plain = (lambda x, index=each: gather(x, index, dim=1) for each in (Segments(ids, size), ids))
    assert torch.equal(ours(x), plain(x))
    torch.testing.assert_close(gradient(ours, x, plain(x)), gradient(plain, x, plain(x)))


def test_it_moves_between_devices(device):
    x, sources, targets = graph(5, 20, device)
    on_the_cpu = sources.to("cpu"), targets.cpu()
    assert (sources.device, on_the_cpu[0].device) == (x.device, torch.device("cpu"))
    assert torch.equal(layer(x, *on_the_cpu), layer(x, sources, targets))
    torch.testing.assert_close(layer(x.cpu(), *on_the_cpu), layer(x, sources, targets).cpu())
    assert layer(x.to("meta"), sources.to("meta"), targets).shape == x.shape


def saved_and_loaded(value):
    torch.save(value, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize("copied", [copy.deepcopy, saved_and_loaded])
def test_it_is_copied_and_saved(copied):
    for segments in Segments([1, 0, 1]), Segments.from_lengths([1, 2]):
        x = torch.tensor([1.0, 2, 4])
        assert torch.equal(segment_reduce(x, copied(segments)), segment_reduce(x, segments))


def test_a_damaged_one_is_refused_on_loading():
    segments = Segments([1, 0, 1])
    segments.ids[0] = 9
    with pytest.raises(IndexError, match="got 9"):
        saved_and_loaded(segments)


def test_one_compiled_graph_takes_every_size(device):
    torch.compiler.reset()
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
    for place, sizes in enumerate([(5, 20), (7, 11), (6, 37)]):
        x, *sides = graph(*sizes, device)
        with torch.compiler.set_stance("fail_on_recompile" if place else "default"):
            ours = run_with_gradients(lambda x, sides=sides: compiled(x, *sides), [x])
        torch.testing.assert_close(ours, run_with_gradients(lambda x, sides=sides: layer(x, *sides), [x]))


@pytest.mark.parametrize(
    "make",
    [
        lambda given: given,
        lambda given: Segments(given),
        lambda given: Segments(given, 4).to(given.device),
        lambda given: Segments.from_lengths(given, 3),
        lambda given: Segments.from_offsets(torch.nn.functional.pad(given.cumsum(0), (1, 0))),
    ],
)
def test_it_is_made_inside_a_compiled_function(device, make):
    torch.compiler.reset()

    def function(x, given):
        return gather(segment_reduce(x * segment_softmax(x, make(given)), make(given), "mean"), make(given))

    inputs = Draw(device).normal(3, 2), torch.tensor([2, 0, 1], device=device)
    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(run_with_gradients(compiled, inputs), run_with_gradients(function, inputs))


def test_an_exported_program_takes_it(tmp_path):
    class Model(torch.nn.Module):
        def forward(self, x, sources, targets):
            return layer(x, sources, targets)

    varying = {0: torch.export.Dim.DYNAMIC}
    exported = torch.export.export(
        Model(), graph(5, 20), dynamic_shapes=[varying, [varying] * 4, [varying] * 4]
    )
    torch.export.save(exported, tmp_path / "model.pt2")
    x, sources, targets = graph(7, 11)
    program = torch.export.load(tmp_path / "model.pt2").module()
    assert torch.equal(program(x, targets, sources), layer(x, targets, sources))


def test_vmap_passes_it_by(device):
    x, sources, targets = graph(5, 20, device)
    batch = torch.stack([x, 2 * x])
    found = torch.vmap(layer, (0, None, None))(batch, sources, targets)
    torch.testing.assert_close(found, torch.stack([layer(each, sources, targets) for each in batch]))


def test_it_is_made_under_vmap(device):
    x, lengths = torch.tensor([1.0, 2, 4], device=device), torch.tensor([[1, 2], [3, 0]], device=device)
    assert_values(
        torch.vmap(lambda each: segment_reduce(x, Segments.from_lengths(each, 3)))(lengths), [[1, 6], [7, 0]]
    )


@needs_torchscript
@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_traced_size_follows_the_input():
    replay = torch.jit.trace(
        lambda x, ids: segment_reduce(x, ids, size=x.size(0)), (torch.ones(2), torch.tensor([0, 0]))
    )
    assert_values(replay(torch.ones(3), torch.tensor([1, 1, 0])), [1, 2, 0])


@needs_torchscript
@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_trace_refuses_it():
    segments = gradops.Segments([0])
    with pytest.raises(TypeError, match=r"under torch\.jit\.trace, .* got Segments"):
        torch.jit.trace(lambda x: segment_reduce(x, segments), torch.ones(1))
