"""The tutorial's own code, commands and output."""

import doctest
import runpy
import shlex
import subprocess
import sys

import pytest
import torch
from support import ROOT, run_python

from gradops._core.tolerance import TOLERANCES
from gradops.testing.files import operators_in

pytestmark = [pytest.mark.slow, pytest.mark.gpu]
pytest.importorskip("triton")
tutorial = runpy.run_path(str(ROOT / "examples" / "tutorial.py"))
STEPS, blocks, code = dict(enumerate(tutorial["steps"](), 1)), tutorial["blocks"], tutorial["code"]
OPENING = tutorial["parts"]()[0]


def run_as_shown(session, folder, monkeypatch):
    """Runs the command in a block. Returns its status, its output and the output that the block shows."""
    command, *shown = session.splitlines()
    monkeypatch.setenv("TRITON_INTERPRET", "0")
    words = shlex.split(command.removeprefix("$ "))
    if "interpreter/" in command:
        words += ["--device", "cpu"]
    done = subprocess.run([sys.executable, "-m", *words], cwd=folder, capture_output=True, text=True)
    assert "Traceback" not in done.stderr, done.stderr
    return done.returncode, done.stdout.splitlines(), shown


def run_at_the_prompt(text, folder):
    """Returns doctest's report, which ends with how many statements failed and how many ran."""
    (folder / "session.txt").write_text("".join(blocks(text, "pycon")))
    script = f"""
        import doctest, os
        os.chdir({str(folder)!r})
        print(*doctest.testfile("session.txt", module_relative=False))
    """
    return run_python(script)


@pytest.fixture
def with_cell(tmp_path):
    (tmp_path / "cell.py").write_text(*blocks(OPENING, "python"))
    return tmp_path


def test_the_three_lines_at_the_prompt(with_cell):
    assert run_at_the_prompt(OPENING, with_cell) == ["0 9"]


def test_the_three_lines_pass_their_check(with_cell, monkeypatch):
    status, printed, shown = run_as_shown(*blocks(OPENING, "console"), with_cell, monkeypatch)
    assert (status, printed) == (0, shown)


def test_the_three_lines_are_checked_on_triton_without_a_gpu(with_cell, monkeypatch):
    command = "$ gradops check cell.py --only interpreter/default/float32"
    status, printed, _ = run_as_shown(command, with_cell, monkeypatch)
    assert (status, printed[-1]) == (0, "1 passed, 0 failed, 0 skipped"), "\n".join(printed)


@pytest.mark.parametrize("step", range(1, 7))
def test_each_step_passes_its_check(step, tmp_path, monkeypatch):
    (tmp_path / "tanh_rnn.py").write_text(code(step))
    status, printed, shown = run_as_shown(blocks(STEPS[step], "console")[0], tmp_path, monkeypatch)
    assert status == 0, "\n".join(printed)
    assert printed == shown or (torch.cuda.is_available() and step == 6 and "  triton       ok" in printed[3])


def test_the_fault_that_it_suggests(tmp_path, monkeypatch):
    assert "`range(steps - 1, 0, -1)`" in STEPS[3]
    (tmp_path / "tanh_rnn.py").write_text(code(3).replace("(steps - 1, -1, -1)", "(steps - 1, 0, -1)"))
    status, printed, shown = run_as_shown(blocks(STEPS[3], "console")[1], tmp_path, monkeypatch)
    assert status == 1
    assert doctest.OutputChecker().check_output("\n".join(shown), "\n".join(printed), doctest.ELLIPSIS), (
        printed
    )


def test_its_session_at_the_prompt(tmp_path):
    (tmp_path / "tanh_rnn.py").write_text(code(1))
    assert run_at_the_prompt(STEPS[1], tmp_path) == ["0 6"]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_its_tanh_is_accurate_at_every_scale(dtype, kernels, tmp_path):
    (tmp_path / "tanh_rnn.py").write_text(code(6))
    sizes = torch.logspace(-12, 3, 250, dtype=getattr(torch, dtype), device=kernels.device)
    x = torch.cat([sizes, -sizes, sizes.new_tensor([0, torch.inf, -torch.inf, torch.nan])]).view(1, -1, 1)
    h = operators_in(tmp_path / "tanh_rnn.py")[0](x, x.new_zeros(1))
    torch.testing.assert_close(
        h.double(), x.double().tanh(), rtol=TOLERANCES[x.dtype][0], atol=0, equal_nan=True
    )
