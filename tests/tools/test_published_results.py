"""The scripts in benchmarks/: our targets, the stored results, and the tables that are made from them."""

import re
import shutil
from collections import Counter
from dataclasses import replace
from datetime import date
from fnmatch import filter as matching

import pytest
import torch
from support import ROOT

import gradops
from gradops._core.benchmarks import COPY, SWEEP_LAYOUTS, Benchmark, Peer
from gradops._core.cases import Draw
from gradops._core.faults import Mismatch
from gradops.bench.cold import FirstCall
from gradops.bench.measure import Result, Timing
from gradops.bench.ragged import RaggedTraining
from gradops.bench.run import built_in_benchmarks
from gradops.ops.scan import benchmarks as scans
from gradops.ops.softmax.info import INFOS as SOFTMAXES
from gradops.recurrence import benchmarks as recurrences
from gradops.testing.compare import check_against_reference, relative_error

with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(ROOT / "benchmarks")
    import measure
    import peers
    import precompile
    import publish
    import step_timing
    import steps
    import store
    from cells import TIMES
    from contests import CAUSES, cause_of, losses
    from short_tables import EAGER, HEADLINES
    from targets import TARGETS, Targets
    from verdicts import first_call_verdicts, layout_verdicts, ragged_verdicts, verdicts

MOST_WORDS = 2500


def test_the_pages_are_up_to_date():
    for path, text in publish.pages().items():
        assert "|---|" in text
        assert path.read_text(encoding="utf-8") == text, f"run benchmarks/publish.py for {path}"


def stored_rows(device, family):
    """Each row's name, with the row and its setting."""
    runs = store.load(device, family)
    return [(store.name_of(row), (row, run.setting)) for run in runs for row in run.rows()]


@pytest.mark.parametrize("device", store.DEVICES)
def test_every_stored_row_still_exists_and_is_stored_once(device):
    declared = store.row_names(device)
    assert {path.stem for path in (store.FOLDER / device).iterdir()} == set(declared)
    for family, names in declared.items():
        assert Counter(name for name, _ in stored_rows(device, family)) <= Counter(set(names))


@pytest.mark.parametrize("device", store.DEVICES)
def test_every_target_names_benchmarks_that_no_other_names(device):
    names = [name for family in store.row_names(device).values() for name in family]
    timed = [name for name in names if not name.endswith(tuple(store.CASES.values()))]
    named = {key: matching(timed, key) for key in TARGETS[device]}
    assert [key for key, found in named.items() if not found] == []
    assert [name for name in names if sum(name in found for found in named.values()) > 1] == []


def judged(targets, **timings):
    return [str(each) for each in verdicts(Result("", "", "limit", timings), targets)]


def test_each_pass_is_judged_by_its_own_target():
    targets = Targets(forward=2, backward=2.5, both=3)
    assert judged(targets, gradops=Timing(3.0, 7.0), limit=Timing(2.0)) == [
        "forward target 2 x limit: met (1.50)",
        "backward target 2.5 x limit: met (2.00)",
        "both target 3 x limit: MISSED (3.50)",
    ]


def test_both_passes_are_held_against_both_of_a_trained_limit():
    assert judged(Targets(forward=1.5, both=3.5), gradops=Timing(2.0, 12.0), limit=Timing(1.0, 4.0)) == [
        "forward target 1.5 x limit: MISSED (2.00)",
        "both target 3.5 x limit: met (3.00)",
    ]


@pytest.mark.parametrize(("lead", "most", "verdict"), [(1, 3, "met"), (3, 1, "MISSED")])
def test_the_lead_and_the_times_and_the_memory_are_judged(lead, most, verdict):
    ours = {"gradops": Timing(1e-3, 2e-3, peak_bytes=2**21), "limit": Timing(1e-3)}
    peers = {"slow": Timing(1e-3, 9e-3), "fast": Timing(2e-3, 4e-3)}
    assert judged(Targets(lead=lead, ms=most, mib=most), **ours, **peers) == [
        f"target {lead} x faster than every peer, with backward: {verdict} (2.00)",
        f"target {most} ms with backward: {verdict} (2.00)",
        f"memory target {most} MiB: {verdict} (2.0)",
    ]
    assert judged(Targets(lead=lead), **ours)[0].endswith("not judged, no peer ran")
    call = FirstCall("", 9.0, {"quick": 1.0, "slow": 3.0 + lead})
    assert [*map(str, first_call_verdicts(call))] == [f"target 5 s a kernel: {verdict} ({3 + lead}.00, slow)"]


def test_the_scans_layouts_are_judged_together_and_only_when_all_are_there():
    def swept(ratio):
        timings = {"gradops": Timing(9.0, forward_graph=2 * ratio), "copy": Timing(9.0, forward_graph=2.0)}
        return Result("scan_layouts", "", "copy", timings)

    results = [swept(1.0 if place % 4 else 3.0) for place in range(SWEEP_LAYOUTS)]
    assert [*map(str, layout_verdicts("scan_layouts", results))] == [
        "target 1.1 x limit for 50% of them: met (1.00)",
        "target 1.5 x limit for 90% of them: MISSED (3.00)",
    ]
    assert not [*layout_verdicts("scan_layouts", results[1:])]


def test_a_backward_pass_with_its_own_time_is_judged_by_that():
    ours = Timing(4.0, 9.0, 8.0, 2.0, 7.0, backward=2.0, backward_one_thread=1.0, backward_graph=0.25)
    assert judged(Targets(backward=1.5, backward_share=0.25), gradops=ours, limit=Timing(2.0)) == [
        "backward target 1.5 x limit: met (1.00, 0.50 on one thread, 0.12 as a CUDA graph)",
        "backward target 0.25 x forward: MISSED (0.50, 0.25 on one thread, 0.12 as a CUDA graph)",
    ]


def test_both_passes_are_held_against_a_named_peer():
    targets, ours = Targets(beside=("slow", 1.3)), {"gradops": Timing(1.0, 5.0), "limit": Timing(1.0)}
    assert judged(targets, **ours, slow=Timing(1.0, 4.0), fast=Timing(1.0, 2.0)) == [
        "target 1.3 x slow, with backward: met (1.25)"
    ]
    assert judged(targets, **ours)[0].endswith("not judged, that peer did not run")


def test_graphs_are_held_against_a_peers_graph_and_memory_against_the_limits():
    ours, peer = Timing(9.0, 9.0, 9.0, 3.0, 9.0, peak_bytes=50), Timing(3.0, 4.0, forward_graph=2.0)
    targets = Targets(forward_beside=("peer", 1), memory=4, as_graph=True)
    assert judged(targets, gradops=ours, peer=peer, limit=Timing(1.0, peak_bytes=20)) == [
        "target 1 x peer, forward: MISSED (3.00, 1.50 as a CUDA graph)",
        "memory target 4 x limit: met (2.50)",
    ]


def test_the_first_call_of_a_recurrence_is_judged_as_a_whole_too():
    call = FirstCall("recurrence, tanh cell", 9.0, {"kernel": 1.0})
    assert [each.is_met for each in first_call_verdicts(call)] == [True, False]


def test_every_added_peer_has_its_row():
    names = {name for device in store.DEVICES for own in store.row_names(device).values() for name in own}
    assert set(map(", ".join, peers.PEERS)) <= names


def test_plain_advantages_as_a_peer_give_the_same_result():
    draw = Draw("cpu", torch.float64)
    rollout = [*[draw.normal(37, 3) for _ in range(3)], *[draw.flags(37, 3, true=0.1) for _ in range(2)]]
    (row,) = (each for each in scans.BENCHMARKS if (each.name, each.case) in peers.PEERS)
    with gradops.backend("reference"):
        torch.testing.assert_close(steps.plain_advantages(*rollout), row.function(*rollout))


@pytest.mark.slow
def test_the_tutorial_as_a_peer_gives_the_same_result():
    inputs = recurrences.CELL.inputs((5, 128), 0, Draw("cpu"))
    assert relative_error(peers.tutorial_kernels(*inputs), recurrences.CELL.loop(*inputs, dim=0)) < 1e-5


@pytest.mark.slow
def test_the_recurrences_pass_their_checks_on_the_cpu():
    for row in built_in_benchmarks(torch.device("cpu"))["recurrence"]:
        check_against_reference(row.function, row.inputs(Draw("cpu")), row.expected)


def test_ragged_training_is_judged_by_its_compiles_and_its_seconds():
    assert [str(each) for each in ragged_verdicts(RaggedTraining("spearman", 13, 7, 14.0, 1.0))] == [
        "target 12 compiles: MISSED (13)",
        "target 15 s lost: met (14.0)",
    ]


def rows(draw):
    return [draw.normal(4, 16)]


@pytest.fixture
def results(monkeypatch, tmp_path):
    """A copy of the stored results, for a test to change."""
    monkeypatch.setattr(store, "FOLDER", shutil.copytree(store.FOLDER, tmp_path / "results"))
    monkeypatch.setattr("gradops.bench.timing.ROUNDS", 3)


@pytest.mark.usefixtures("results")
def test_measuring_one_row_keeps_the_others_with_their_settings(monkeypatch, capsys):
    monkeypatch.setattr(scans, "BENCHMARKS", [replace(each, inputs=rows) for each in scans.BENCHMARKS])
    name, before = "discounted_cumsum, 4,096 x 1,024, first dim", dict(stored_rows("cpu", "scan"))
    assert measure.main(["scan", "--device", "cpu", "--only", "disc*, first dim"]) == 0
    assert re.search(f"\n{name}: forward target 1 x limit: (met|MISSED)", capsys.readouterr().out)

    after = dict(stored_rows("cpu", "scan"))
    assert len(after) == len(stored_rows("cpu", "scan"))
    result, setting = after.pop(name)
    assert result != before.pop(name)[0]
    assert (setting["date"], setting["peers"]) == (str(date.today()), "none")
    assert after == before


@pytest.mark.usefixtures("results")
def test_measuring_a_family_replaces_all_its_rows_and_reports_a_wrong_one(monkeypatch):
    def case(name, **options):
        return Benchmark("masked_softmax", name, gradops.masked_softmax, rows, COPY, (), ("cpu",), **options)

    def first_calls(names, device):
        return [FirstCall(name, 1.0, {"kernel": 0.5}) for name in names]

    monkeypatch.setattr(
        "gradops.ops.softmax.benchmarks.BENCHMARKS", [case("right"), case("wrong", expected=abs)]
    )
    monkeypatch.setattr(measure, "first_calls", first_calls)
    assert measure.main(["softmax", "--device", "cpu"]) == 1
    (run,) = store.load("cpu", "softmax")
    assert [each.case for each in run.results] == ["right"]
    assert sorted(each.name for each in run.first_calls) == sorted(info.name for info in SOFTMAXES)


@pytest.mark.usefixtures("results")
def test_an_interrupted_run_keeps_its_rows_and_is_resumed_in_the_same_run(monkeypatch):
    drawn = []

    def case(name):
        def inputs(draw):
            drawn.append(name)
            if drawn == ["first", "second"]:
                raise KeyboardInterrupt
            return rows(draw)

        return Benchmark("plain", name, torch.sin, inputs, COPY, (), ("cpu",))

    monkeypatch.setattr(scans, "BENCHMARKS", [case("first"), case("second")])
    arguments = ["scan", "--device", "cpu", "--only", "plain, *", "--resume"]
    with pytest.raises(KeyboardInterrupt):
        measure.main(arguments)
    assert measure.main(arguments) == 0
    assert drawn == ["first", "second", "second"]
    assert [each.case for each in store.load("cpu", "scan")[-1].results] == ["first", "second"]

    monkeypatch.setattr(gradops, "__version__", "99.0")
    assert measure.main(arguments) == 0
    assert drawn[3:] == ["first", "second"]


@pytest.mark.usefixtures("results")
def test_resuming_measures_a_row_again_once_its_peer_is_installed(monkeypatch, tmp_path):
    peer = Peer("peer", torch.sin, "a_late_peer")
    monkeypatch.setattr(
        scans, "BENCHMARKS", [Benchmark("plain", "row", torch.sin, rows, COPY, [peer], ("cpu",))]
    )
    assert measure.main(["scan", "--device", "cpu", "--only", "plain, row"]) == 0
    assert "plain, row" in measure.finished_rows("cpu")
    (tmp_path / "a_late_peer.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    assert "plain, row" not in measure.finished_rows("cpu")


TINY_STEPS = steps.ranking(3, 9), steps.rl_update(37, 3, 6), steps.graph_attention(11, 20)


@pytest.mark.parametrize("step", TINY_STEPS, ids=lambda step: step.name)
def test_both_forms_of_a_step_give_the_same_loss_and_gradients(step):
    model, batch = step_timing.model_and_batch(step, Draw("cpu", torch.float64))
    with gradops.backend("reference"):
        ours = step_timing.loss_and_gradients(step.with_gradops, model, batch)
    plain = step_timing.loss_and_gradients(step.in_pytorch, model, batch)
    torch.testing.assert_close(ours, plain, rtol=1e-9, atol=1e-12)


@pytest.mark.usefixtures("results")
def test_a_step_is_stored_with_its_four_variants(monkeypatch):
    step = replace(TINY_STEPS[0], with_gradops=steps.plain_ndcg_loss)
    monkeypatch.setitem(steps.STEPS, "cpu", [step])
    monkeypatch.setattr(torch, "compile", lambda loss, **options: loss)
    assert measure.main(["steps", "--device", "cpu"]) == 0
    ((_, (result, _)),) = stored_rows("cpu", "steps")
    assert [each.training > 0 for each in result.timings.values()] == [True] * 4


def test_a_step_whose_forms_differ_is_not_timed(monkeypatch):
    def steeper(model, lists):
        loss = steps.plain_ndcg_loss(model, lists)
        return 1.01 * loss - 0.01 * loss.detach()

    monkeypatch.setattr(torch, "compile", lambda loss, **options: loss)
    with pytest.raises(Mismatch, match="the gradient of gradops"):
        step_timing.measure_step(replace(TINY_STEPS[0], with_gradops=steeper), torch.device("cpu"))


def test_compiling_ahead_runs_both_passes_of_a_row(monkeypatch):
    passes = []

    def function(x):
        passes.append("forward")
        out = x.sin()
        if out.requires_grad:
            out.register_hook(lambda grad: passes.append("backward"))
        return out

    monkeypatch.setattr(scans, "BENCHMARKS", [Benchmark("plain", "row", function, rows, COPY, (), ("cpu",))])
    precompile.run_once("cpu", "scan", "plain, row")
    assert passes == ["forward", "forward", "backward"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sorting"], "no family sorting; choose from steps, dtw"),
        (["scan", "--only", "soft_rank*"], "no row on the"),
    ],
)
def test_an_unknown_family_or_row_is_refused(arguments, message, capsys):
    with pytest.raises(SystemExit):
        measure.main(arguments)
    assert message in capsys.readouterr().err


def step_result(step, ours, plain):
    """The graphs take half the time, and the compiled variants a tenth."""
    seconds = {
        "gradops": ours,
        "PyTorch": plain,
        "gradops, compiled": ours / 10,
        "PyTorch, compiled": plain / 10,
    }
    timings = {
        name: Timing(None, each, training_graph=each / 2, peak_bytes=2**21) for name, each in seconds.items()
    }
    return Result(step.name, step.case, "PyTorch", timings)


@pytest.mark.usefixtures("results")
def test_the_performance_page_is_short_with_every_step_in_it():
    assert len(publish.PERFORMANCE.read_text(encoding="utf-8").split()) <= MOST_WORDS
    for device, own in steps.STEPS.items():
        for step in own:
            setting = store.load(device, "sort")[0].setting
            store.add(device, "steps", step_result(step, 4e-3, 2e-3 if step is own[0] else 8e-3), setting)
    page = publish.pages()[publish.PERFORMANCE]
    assert len(page.split()) <= MOST_WORDS
    assert page.count(f"| CUDA graph | 4 ms | 2 ms (2.00{TIMES}) | 400 µs | 200 µs (2.00{TIMES}) |") == 4
    assert f"| `ranking` | PyTorch; PyTorch, compiled | 1 | 2.00{TIMES} |" in page


@pytest.mark.usefixtures("results")
def test_publishing_needs_no_steps():
    for path in store.FOLDER.glob("*/steps.json"):
        path.unlink()
    assert "The steps have not been measured yet." in publish.pages()[publish.PERFORMANCE]


@pytest.mark.usefixtures("results")
def test_a_row_is_published_with_its_setting_its_losses_and_its_misses():
    setting = store.load("gpu", "sort")[0].setting | {"hardware": "Abacus", "date": "2001-02-03"}
    timings = {
        "gradops": Timing(6e-3, 9e-3, 9e-3, 6e-3, 9e-3),
        "slide rule": Timing(2e-3, 18e-3),
        "limit": Timing(1e-3, forward_graph=2e-3),
    }
    store.add("gpu", "sort", Result("soft_rank", "4,096 x 1,024, l2", "limit", timings), setting)

    pages = publish.pages()
    assert re.search("- 1 rows?: Abacus; .* 2001-02-03\n", pages[publish.PERFORMANCE])
    assert re.search(f"`soft_rank` \\| .*slide rule.* 3.00{TIMES}{EAGER} ", pages[publish.PERFORMANCE])
    assert f"| 9 ms{EAGER} | slide rule: 18 ms{EAGER} | 2.00{TIMES} |" in pages[publish.README]
    assert "Abacus" in pages[publish.README]
    assert "l2` | forward target 2 x limit | 6.00, 3.00 as a CUDA graph |" in pages[publish.ALL_RESULTS]


def test_a_loss_is_found_for_each_pass_and_way_of_timing_and_blamed_on_the_host_only_with_reason():
    ours = Timing(forward=9.0, training=20.0, forward_graph=1.0, training_graph=19.5)
    peer = Timing(forward=3.0, training=10.0, forward_graph=0.98, training_graph=9.0)
    result = Result("", "", "limit", {"gradops": ours, "peer": peer, "limit": Timing(0.1)})
    assert [(each.passes, each.as_graph, cause_of("gpu", each)[:9]) for each in losses(result)] == [
        ("forward", False, "Host time"),
        ("training", True, "Not known"),
        ("training", False, "Not known"),
    ]


def test_every_cause_names_a_row():
    rows = [
        f"{device}, {name}, {passes}"
        for device in store.DEVICES
        for names in store.row_names(device).values()
        for name in names
        for passes in ("forward", "training")
    ]
    assert [pattern for pattern in CAUSES if not matching(rows, pattern)] == []


def test_the_picture_names_and_times_every_bar(monkeypatch, tmp_path):
    pytest.importorskip("matplotlib")
    figures = []
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda figure, *_, **__: figures.append(figure))
    publish.draw_headlines(tmp_path / "picture.png")
    (axes,) = figures[0].axes
    assert len(axes.patches) == len(axes.texts) == 2 * len(HEADLINES), "a headline has lost its peer"
    assert all(re.match(r".+: [\d.]+ [µm]?s", each.get_text()) for each in axes.texts)
