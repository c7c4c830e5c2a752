"""The learning-to-rank example, on fewer splits and steps than it takes by itself."""

import re
import runpy

import pytest
import torch
from support import ROOT

pytestmark = pytest.mark.slow


def test_every_loss_beats_a_random_order(capsys, monkeypatch):
    pytest.importorskip("statsmodels")
    monkeypatch.syspath_prepend(ROOT / "examples")
    main, threads = (
        runpy.run_path(str(ROOT / "examples/learning_to_rank.py"))["main"],
        torch.get_num_threads(),
    )
    main.__globals__.update(SPLITS=3, STEPS=20, LEARNING_RATES=[3e-2])
    try:
        main()
    finally:
        torch.set_num_threads(threads)
    output = capsys.readouterr().out
    assert "5638 people in 70 lists, of 9 to 427 each" in output
    random, mse, *ndcg = map(float, re.findall(r"mean (\S+),", output))
    assert min(mse, *ndcg) > random + 0.1, output
    differences = [*map(float, re.findall(r"less MSE: (\S+),", output))]
    assert differences == pytest.approx([each - mse for each in ndcg], abs=2e-3)
    assert len(differences) == output.count("verdict") == 2
