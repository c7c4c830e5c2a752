"""`gradops check` and `gradops bench`."""

import dataclasses
import itertools
import json
import re
import subprocess
import sys
from functools import partial, reduce

import pytest
import torch
from support import runner_of

import gradops
from gradops._core.benchmarks import COPY, Benchmark, Limit, Peer
from gradops._core.cases import Sample
from gradops.bench.run import Run, built_in_benchmarks
from gradops.cli import main
from gradops.ops.scan.cpu import scan as scan_kernel
from gradops.ops.scan.operator import scan
from gradops.recurrence import benchmarks as recurrences

running_sum = partial(gradops.discounted_cumsum, discount=1.0)


def rows(draw):
    return [draw.normal(4, 16)]


def test_version():
    command = [sys.executable, "-m", "gradops", "--version"]
    assert subprocess.check_output(command, text=True).strip() == gradops.__version__


@pytest.fixture
def two_samples(monkeypatch):
    samples = [
        Sample("discounted_cumsum-rows", running_sum, rows),
        Sample("masked_softmax", gradops.masked_softmax, rows),
    ]
    monkeypatch.setattr("gradops.testing.machine.machine_samples", lambda: samples)


def test_check_passes_every_function(capsys):
    assert main(["check", "--device", "cpu"]) == 0
    printed = capsys.readouterr().out
    assert re.match(r"cpu \(\d+ threads?\): numba backend\n", printed)
    assert set(re.findall(r"(\w+) +ok\n", printed)) >= set(gradops.__all__) - {
        "Segments",
        "active_backend",
        "backend",
        "kit",
        "nn",
    }
    assert printed.endswith(" passed, 0 failed\n")


@pytest.mark.usefixtures("two_samples")
def test_check_covers_every_device(capsys):
    assert main(["check"]) == 0
    backends = re.findall(r"(\w+) backend", capsys.readouterr().out)
    assert backends == ["numba"] + ["triton"] * torch.cuda.device_count()


@pytest.mark.usefixtures("two_samples")
@pytest.mark.parametrize("names", [["masked_softmax"], ["masked_softmax", "discounted_cumsum"]])
def test_check_takes_the_names_of_functions(names, capsys):
    assert main(["check", "--device", "cpu", *names]) == 0
    lines = "".join(f"  {name} +ok\n" for name in sorted(names))
    assert re.fullmatch(f"cpu .*\n{lines}{len(names)} passed, 0 failed\n", capsys.readouterr().out)


@pytest.mark.usefixtures("two_samples")
@pytest.mark.parametrize("columns", [80, 40])
def test_a_terminal_shows_progress_and_ends_as_a_pipe_does(columns, monkeypatch, capsys):
    main(["check", "--device", "cpu"])
    piped = capsys.readouterr().out
    assert "\r" not in piped

    monkeypatch.setenv("COLUMNS", str(columns))
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    main(["check", "--device", "cpu"])
    written = capsys.readouterr().out
    assert re.findall(r"(\w+) +\[(\d/\d)\]", written) == [
        ("discounted_cumsum", "1/2"),
        ("masked_softmax", "2/2"),
    ]
    assert max(map(len, re.split("[\r\n]", written))) < columns
    assert left_on_the_screen(written) == piped


def left_on_the_screen(written):
    def overwritten(line):
        return reduce(lambda old, new: new + old[len(new) :], line.split("\r")).rstrip()

    return "\n".join(map(overwritten, written.split("\n")))


def wrong_value(*args):
    scan_kernel(*args)
    args[-1][2, 5] += 0.01


def zero_backward(x, gates, dones, initial, discount, dim, reverse, *others):
    scan_kernel(x * 0 if reverse else x, gates, dones, initial, discount, dim, reverse, *others)


def unwritten_output(x, *args):
    *options, out = args
    scan_kernel(x[:-1], *options, out[:-1])


def modified_input(x, *args):
    # So slightly that the results stay within their tolerance.
    scan_kernel(x, *args)
    x.detach().numpy()[0, 0] *= 1 + 2e-7


def varying_bits(*args, runs=itertools.count()):  # noqa: B008
    scan_kernel(*args)
    args[-1][0, 0] *= 1 + 2e-7 * (next(runs) % 4)


def failure(*args):
    raise RuntimeError("cannot launch")


FAULTS = {
    wrong_value: r"the result has relative error .* at \(2, 5\)",
    zero_backward: "the gradient of floating input 1 has relative error 1,",
    unwritten_output: r"the result .* at \(3, 0\) it is nan",
    modified_input: "an input was written to",
    varying_bits: "a second run gave different bits",
    failure: "RuntimeError: cannot launch",
}


def plant(monkeypatch, kernel):
    monkeypatch.setattr(runner_of(scan), "kernels", {(None, torch.device("cpu")): kernel})


@pytest.mark.usefixtures("two_samples")
@pytest.mark.parametrize("fault", FAULTS)
def test_check_names_a_faulty_sample(fault, monkeypatch, capsys):
    plant(monkeypatch, fault)
    assert main(["check", "--device", "cpu"]) == 1
    printed = capsys.readouterr().out
    assert re.search(f"FAILED\n +discounted_cumsum-rows: .*{FAULTS[fault]}", printed)
    assert re.search("masked_softmax +ok\n1 passed, 1 failed", printed)
    assert not torch.are_deterministic_algorithms_enabled()


@pytest.fixture
def benchmarks(monkeypatch):
    peers = [
        Peer("cumsum", partial(torch.cumsum, dim=-1)),
        Peer("doubled", lambda x: 2 * x.cumsum(-1)),
        Peer("absent", failure, "no_such_package"),
        Peer("broken", failure),
    ]
    both = ("cpu", "cuda")
    chosen = [
        Benchmark("discounted_cumsum", "4 x 16", running_sum, rows, COPY, peers, both),
        Benchmark("masked_softmax", "4 x 16", gradops.masked_softmax, rows, COPY, (), both),
        Benchmark("soft_rank", "GPU only", gradops.soft_rank, rows, COPY),
    ]
    monkeypatch.setattr(recurrences, "benchmarks", lambda linear_scan: [])
    for family in built_in_benchmarks(torch.device("cpu")).keys() - {"recurrence"}:
        monkeypatch.setattr(f"gradops.ops.{family}.benchmarks.BENCHMARKS", chosen if family == "scan" else [])
    monkeypatch.setattr("gradops.bench.timing.ROUNDS", 3)
    return chosen


@pytest.mark.usefixtures("benchmarks")
def test_bench_prints_a_table(device, capsys):
    assert main(["bench", "discounted_cumsum", "--device", device]) == 0
    printed = capsys.readouterr().out
    time = r" +[\d.]+ [um]s"
    assert f"backend {gradops.active_backend(device)}" in printed
    assert "[1/1] discounted_cumsum, 4 x 16" in printed
    assert re.search(rf"\n  gradops{time} +[\d.]+{time}", printed)
    assert re.search(rf"\n  doubled{time}.* 1\.0e\+00\n", printed)
    assert re.search(rf"\n  limit: copy{time} +1\.00", printed)
    assert ("as a CUDA graph" in printed) == ("on one thread" in printed) == (device == "cuda")
    assert "absent: not run, no_such_package is not installed" in printed
    assert "broken: not run, RuntimeError: cannot launch" in printed


@pytest.mark.usefixtures("benchmarks")
def test_bench_writes_json(tmp_path):
    path = tmp_path / "results.json"
    assert main(["bench", "--device", "cpu", "--json", str(path)]) == 0
    written = json.loads(path.read_text())
    assert (written["backend"], written["gradops"]) == ("numba", gradops.__version__)
    assert [each["name"] for each in written["results"]] == ["discounted_cumsum", "masked_softmax"]
    first = written["results"][0]
    assert list(first["timings"]) == ["gradops", "cumsum", "doubled", "copy"]
    assert all(isinstance(timing["forward"], float) for timing in first["timings"].values())
    assert first["timings"]["doubled"]["error"] == pytest.approx(1)
    assert list(first["absent"]) == ["absent", "broken"]


@pytest.mark.slow
def test_bench_times_a_first_call_with_empty_caches(benchmarks, device, tmp_path, capsys):
    benchmarks[0] = dataclasses.replace(benchmarks[0], name="select")
    path = tmp_path / "results.json"
    assert main(["bench", "select", "--cold", "--device", device, "--json", str(path)]) == 0
    assert re.search(r"\n  select( +[\d.]+ [um]?s){2}  \w+\n$", capsys.readouterr().out)
    (written,) = json.loads(path.read_text())["first_calls"]
    assert len(written["kernels"]) >= 2  # one for each pass
    assert sum(written["kernels"].values()) <= written["seconds"]


def test_bench_times_a_backward_pass_by_itself(benchmarks, device, capsys):
    benchmarks[0] = dataclasses.replace(benchmarks[0], peers=(), backward_alone=True)
    assert main(["bench", "discounted_cumsum", "--device", device]) == 0
    ways = ["backward alone", *(["on one thread", "as a CUDA graph"] if device == "cuda" else [])]
    assert re.search("".join(rf" +{way} +[\d.]+ [um]s\n" for way in ways), capsys.readouterr().out)


@pytest.mark.usefixtures("benchmarks")
def test_bench_has_first_calls_of_recurrences_but_no_ragged_training(monkeypatch):
    row = Benchmark("recurrence", "4 x 16", running_sum, rows, COPY, (), ("cpu",))
    monkeypatch.setattr(recurrences, "benchmarks", lambda linear_scan: [row])
    asked = []
    monkeypatch.setattr(
        "gradops.cli.run_benchmarks", lambda *given: asked.extend(given[2:]) or Run({}, given[0], [])
    )
    assert main(["bench", "recurrence", "--cold", "--device", "cpu"]) == 0
    assert asked == [[*recurrences.first_call_samples(torch.device("cpu"))], []]


@pytest.mark.usefixtures("benchmarks")
def test_bench_draws_a_plot(tmp_path):
    pytest.importorskip("matplotlib")
    path = tmp_path / "results.png"
    assert main(["bench", "--device", "cpu", "--plot", str(path)]) == 0
    assert path.read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("fault", [wrong_value, zero_backward])
def test_bench_does_not_time_a_wrong_result(fault, benchmarks, monkeypatch, tmp_path, capsys):
    benchmarks[0] = dataclasses.replace(benchmarks[0], limit=Limit("never reached", failure))
    plant(monkeypatch, fault)
    path = tmp_path / "results.json"
    assert main(["bench", "--device", "cpu", "--json", str(path)]) == 1
    assert "discounted_cumsum, 4 x 16\n  WRONG, so not timed" in capsys.readouterr().out
    assert [each["name"] for each in json.loads(path.read_text())["results"]] == ["masked_softmax"]


def refusal(arguments, capsys):
    with pytest.raises(SystemExit) as stop:
        main(arguments)
    printed = capsys.readouterr()
    assert (stop.value.code, printed.out) == (2, "")
    return printed.err


@pytest.mark.usefixtures("benchmarks")
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "required: command"),
        ("check --device abacus", "this machine has cpu.*, not 'abacus'"),
        ("check gae soft_rnak", "'soft_rnak' is neither a function .* Did you mean soft_rank\\?"),
        ("check gradops.gae", "Did you mean gae\\?"),
        ("check abacus", r"'abacus' is neither .*\.py\.\nThe functions are .*gae, .*recurrence, "),
        ("check nn.SpearmanLoss", "has no check of its own.* Did you mean spearman\\?"),
        ("check gae --only numba/*", "--only needs a file"),
        ("bench --device cuda:99", "this machine has cpu.*, not 'cuda:99'"),
        ("bench cumsum", "no benchmark of cumsum on .*; choose from discounted_cumsum, masked_softmax"),
        ("bench soft_rank --device cpu", "no benchmark of soft_rank on cpu"),
        ("bench --json no/such/folder.json", "must name a file in a folder that exists"),
        ("bench --plot .", "must name a file in a folder that exists"),
    ],
)
def test_bad_arguments_are_refused(arguments, message, capsys):
    assert re.search(message, refusal(arguments.split(), capsys))


@pytest.mark.usefixtures("benchmarks")
def test_a_plot_without_matplotlib_is_refused_before_timing(monkeypatch, tmp_path, capsys):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "needs matplotlib" in refusal(["bench", "--plot", str(tmp_path / "results.png")], capsys)


@pytest.mark.usefixtures("benchmarks")
@pytest.mark.parametrize("name", ["results.txt", "results"])
def test_an_unknown_picture_format_is_refused_before_timing(name, tmp_path, capsys):
    pytest.importorskip("matplotlib")
    assert re.search("must end in one of .*png", refusal(["bench", "--plot", str(tmp_path / name)], capsys))
