"""`gradops new`, and `check` and `bench` on a user's file."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from gradops._core.cases import Sample
from gradops.bench import bench_operator
from gradops.cli import main
from gradops.testing.files import operators_in

LOOP = """
import torch
from torch import Tensor
from gradops.kit import Operator

@Operator
def running(x: Tensor) -> tuple[Tensor, Tensor]:
    return torch.stack([x[: t + 1].sum() for t in range(len(x))]), x.argmax()

@running.sample
def inputs(draw, steps=3):
    return draw.normal(steps)

running.benchmark(inputs, steps=300)
"""


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("gradops.bench.timing.ROUNDS", 3)


def refusal(command, capsys):
    with pytest.raises(SystemExit) as stop:
        main(command.split())
    printed = capsys.readouterr()
    assert (stop.value.code, printed.out) == (2, "")
    return printed.err


@pytest.mark.slow
def test_a_new_operator_passes_on_every_backend(monkeypatch):
    pytest.importorskip("triton")
    assert main(["new", "my_gate"]) == 0
    assert len(Path("my_gate.py").read_text().splitlines()) <= 120
    monkeypatch.setenv("TRITON_INTERPRET", "0")
    printed = subprocess.check_output([sys.executable, "-m", "gradops", "check", "my_gate.py"], text=True)
    offline = ["interpreter", "sm_90", "sm_75", "sm_86", "sm_100", "gfx942"]
    triton = ["triton"] if torch.cuda.is_available() else offline
    assert re.findall(r"(\w+) +ok", printed) == ["reference", "numba", *triton]
    assert "reference runs" not in printed
    assert "my_gate_backward" not in printed


def test_new_never_overwrites(capsys):
    Path("mine.py").write_text("precious")
    assert "mine.py exists already" in refusal("new mine.py", capsys)
    assert Path("mine.py").read_text() == "precious"


@pytest.mark.parametrize(
    "name", ["my-op", "2fast", "class", "../up", "torch", "math", "numpy", "inputs", "float"]
)
def test_new_refuses_a_name_that_would_not_work(name, capsys):
    assert re.search("must be a name for a Python function|would hide", refusal(f"new {name}", capsys))
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("source", "command", "message"),
    [
        ("", "check absent.py", "must be a Python file that exists"),
        ("", "check file", r"For the file, write file\.py"),
        ("", "check .", "is not a Python file"),
        (LOOP, "check file.py absent.py", "must be a Python file that exists"),
        ("", "bench absent.py", "must be a Python file that exists"),
        ("", "check --only numba/*", "--only needs a file"),
        ("from gradops.ops.scan.operator import scan", "check file.py", "defines no operator"),
        (LOOP.partition("@running.sample")[0], "check file.py", r"add some with @running\.sample"),
        (LOOP, "check file.py --only numba", "no case matches 'numba'"),
        (LOOP.partition("running.bench")[0], "bench file.py", r"add running\.benchmark\("),
    ],
)
def test_a_file_with_nothing_to_run_is_refused(source, command, message, capsys):
    Path("file.py").write_text(source)
    assert re.search(message, refusal(command, capsys))


def test_an_operator_that_nothing_checks_is_reported(capsys):
    Path("file.py").write_text(
        LOOP.replace("steps=3):", "):")
        .replace("normal(steps)", "normal(3)")
        .replace("running.benchmark(inputs, steps=300)", "@Operator\ndef idle(x: Tensor) -> Tensor: ...")
    )
    assert main(["check", "file.py"]) == 0
    assert "idle\n  skipped: it has no sample" in capsys.readouterr().out


def test_a_file_in_a_package_can_import_relatively(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("a_package").mkdir()
    Path("a_package/__init__.py").write_text("SIZE = 3")
    Path("a_package/file.py").write_text(f"from . import SIZE\n{LOOP}")
    assert main(["check", "a_package/file.py", "--only", "reference/inputs/float32"]) == 0


@pytest.mark.parametrize(
    ("second", "status"), [(LOOP, 0), (f"{LOOP}running.output(lambda x: (x[:1], x))", 1)]
)
def test_files_and_functions_are_checked_together(second, status, monkeypatch, capsys):
    samples = [Sample("negative", torch.neg, lambda draw: [draw.normal(3)])]
    monkeypatch.setattr("gradops.testing.machine.machine_samples", lambda: samples)
    Path("first.py").write_text(LOOP.replace("running", "other"))
    Path("second.py").write_text(second)
    options = "--device", "cpu", "--only", "reference/inputs/float32"
    assert main(["check", *options, "negative", "second.py", "first.py"]) == status
    assert re.search(r"(?s)^running\n.*\nother\n  reference +ok.*\n  negative +ok\n", capsys.readouterr().out)


def test_a_terminal_shows_each_case_of_a_file(monkeypatch, capsys):
    Path("file.py").write_text(LOOP)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert main(["check", "file.py", "--only", "reference/inputs/float[36]*"]) == 0
    shown = re.findall(r"\[(\d/\d)\] (\S+)", capsys.readouterr().out)
    assert shown == [("1/2", "reference/inputs/float64"), ("2/2", "reference/inputs/float32")]


def test_a_check_that_only_skips_is_no_success(capsys):
    Path("file.py").write_text(LOOP)
    assert main(["check", "file.py", "--only", "triton/*"]) == 1
    assert "0 passed, 0 failed" in capsys.readouterr().out


@pytest.mark.slow
def test_bench_times_the_reference_eager_and_compiled(device, capsys):
    main(["new", "gate"])
    Path("gate.py").write_text(re.sub(r"rows=\d{4,}, length=\d+", "rows=8", Path("gate.py").read_text()))
    assert main(["bench", "gate.py", "--device", device, "--json", "times.json"]) == 0
    (result,) = json.loads(Path("times.json").read_text())["results"]
    assert (result["name"], result["case"]) == ("gate", "inputs,rows=8")
    assert list(result["timings"]) == ["gradops", "reference", "reference, compiled", "copy"]
    assert result["timings"]["reference, compiled"]["error"] < 1e-5
    assert "reference runs" not in capsys.readouterr().out


def test_bench_says_what_it_did_not_time(device, capsys):
    Path("file.py").write_text(LOOP)
    bench_operator(operators_in(Path("file.py"))[0], device=device)
    printed = capsys.readouterr().out
    assert re.search("running has no (numba|triton) kernel, so its reference runs", printed)
    assert re.search(r"reference, compiled: not run, .* would compile \d+ operations", printed)


def test_bench_does_not_time_a_wrong_kernel(capsys):
    main(["new", "gate"])
    Path("gate.py").write_text(Path("gate.py").read_text().replace("values[i] / (1", "values[i] / (2"))
    with pytest.raises(AssertionError, match="gate gave a wrong result"):
        bench_operator(operators_in(Path("gate.py"))[0], device="cpu")
    assert "WRONG, so not timed: the result has relative error" in capsys.readouterr().out
