"""The example that learns an equaliser's settings."""

import re
import runpy

import pytest
from support import ROOT

pytestmark = pytest.mark.slow


def test_the_hidden_settings_are_recovered(capsys):
    runpy.run_path(str(ROOT / "examples/learn_a_filter.py"), run_name="__main__")
    output = capsys.readouterr().out

    def numbers_in(label):
        return [float(each) for each in re.findall(r"\d+\.\d+", "".join(re.findall(f"{label}.*", output)))]

    assert len(numbers_in("hidden")) == 9
    assert numbers_in("learned") == pytest.approx(numbers_in("hidden"), rel=0.01)
    before, after, hiss = numbers_in("held-out error")
    assert before > 5 * hiss
    assert after == pytest.approx(hiss, rel=0.01)
