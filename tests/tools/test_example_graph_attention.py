"""The graph attention example."""

import re
import runpy
import sys

import pytest
from support import ROOT, needs_torchscript

pytestmark = [pytest.mark.slow, needs_torchscript]  # to import PyG


def test_it_trains_as_the_layer_of_pyg_does(capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["graph_attention.py", "--copies", "3"])
    runpy.run_path(str(ROOT / "examples/graph_attention.py"), run_name="__main__")
    output = capsys.readouterr().out
    difference, ours, theirs, *times = map(float, re.findall(r"\d+\.\d+", output))
    assert difference < 1e-4
    assert ours == theirs > 0.6
    assert len(times) == 4
    assert "570 edges" in output
