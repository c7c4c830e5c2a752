"""The example that forecasts with the DILATE loss."""

import re
import runpy

import pytest
from support import ROOT

pytestmark = pytest.mark.slow


def test_dilate_gives_the_better_shape(capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", ["dilate_forecast.py", "--seeds", "2"])
    runpy.run_path(str(ROOT / "examples/dilate_forecast.py"), run_name="__main__")
    output = capsys.readouterr().out

    def shape_errors(loss):
        return [float(each) for each in re.findall(rf"trained on {loss} +\S+ ± \S+ +(\S+)", output)]

    pairs = zip(shape_errors("DILATE"), shape_errors("MSE"), strict=True)
    assert [dilate < mse for dilate, mse in pairs] == [True, True]
