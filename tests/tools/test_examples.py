"""Runs each example as a user would, and checks what it prints and draws."""

import re
import subprocess
import sys

import pytest
import torch
from matplotlib.image import imread
from support import ROOT

pytestmark = pytest.mark.slow
EXAMPLES = ROOT / "examples"


def run(name, folder, *arguments):
    command = [sys.executable, EXAMPLES / name, *arguments]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    return result.stdout


def numbers_after(label, output):
    """The decimal numbers that follow the label, on the one line that has it."""
    (line,) = (line for line in output.splitlines() if label in line)
    return [float(number) for number in re.findall(r"-?\d+\.\d+", line.partition(label)[2])]


def assert_is_picture(path):
    assert imread(path)[..., :3].std() > 0.05  # not blank


def test_each_job_of_the_demo_learns(tmp_path):
    output = run("demo.py", tmp_path)
    heading, *jobs, _ = output.split("\n\n")
    assert f"Backend: {'triton' if torch.cuda.is_available() else 'numba'}" in heading
    assert [job.split()[0] for job in jobs] == [f"[{number}/9]" for number in range(1, 10)]
    assert "compiling and training" not in output  # that is for a terminal
    ranks, lists, digits, images, series, equaliser, maze, graph, market = (
        [float(line.split()[0]) for line in job.splitlines()[2:]] for job in jobs
    )

    for (before, learned, baseline), least_gain in (ranks, 0.3), (lists, 0.1):
        assert min(learned, baseline) > before + least_gain, output
    assert ranks[1] > 0.55, output
    assert digits[0] + 0.1 < digits[1] < 1, output
    assert images[1] < 0.5 < 5 < images[0], output
    assert series[1] < series[0] / 4, output
    assert graph[1] > 0.9 > graph[0], output
    for before, learned, best in equaliser, maze:
        assert before > 2 * best, output
        assert learned == pytest.approx(best, rel=0.05), output
    constant, ours, theirs = market
    assert constant + 100 < ours == pytest.approx(theirs, abs=2e-3), output
    assert_is_picture(tmp_path / "demo.png")


def test_the_histogram_loss_separates_held_out_digits(tmp_path):
    output = run("digits_embedding.py", tmp_path)
    stages = "before training", "of raw pixels", "after training"
    before, _, after = (numbers_after(f"recall@1 {stage}", output)[0] for stage in stages)
    assert after > max(0.96, before + 0.05), output
    before, pixels, after = (numbers_after(f"loss {stage}", output)[0] for stage in stages)
    assert after < min(before, pixels) / 4, output
    assert_is_picture(tmp_path / "digits.png")


def test_mutual_information_registers_what_a_squared_error_cannot(tmp_path):
    output = run("register_images.py", tmp_path)
    labels = "Start", "Squared error", "Mutual information |"  # the bar keeps the header from matching
    start, squared, mutual = (numbers_after(label, output) for label in labels)
    assert mutual[0] < 0.5 < 5 < min(start[0], squared[0]), output
    assert mutual[1] > 2 * max(start[1], squared[1]), output
    assert_is_picture(tmp_path / "registration.png")


def test_spearman_loss_ties_with_mse_until_there_are_outliers(tmp_path):
    _, clean, corrupted, from_zero, heavy_tailed = run("spearman_vs_mse.py", tmp_path).split("\n\n")
    assert numbers_after("SpearmanLoss  mean", heavy_tailed)[0] > 0.5, heavy_tailed
    for output in (clean, corrupted, from_zero):
        spearman, _ = numbers_after("SpearmanLoss  mean", output)
        mse, _ = numbers_after("MSELoss       mean", output)
        difference, error = numbers_after("difference    mean", output)
        assert spearman > 0.62, output
        assert difference == pytest.approx(spearman - mse, abs=2e-3)
        assert error > 0
    assert numbers_after("MSELoss       mean", clean)[0] > 0.62  # the baseline is a fair one
    assert "verdict: a tie" in clean
    assert "verdict: SpearmanLoss is better" in corrupted


def test_ranks_go_from_hard_to_flat(tmp_path):
    picture = tmp_path / "new folder" / "ranks.png"
    output = run("ranks_against_strength.py", tmp_path, "--output", picture)
    values = [-2, 0, 0.2, 1, 4]
    for panel, hard in (
        ("soft_rank, l2", [1, 2, 3, 4, 5]),
        ("soft_rank, kl", [1, 2, 3, 4, 5]),
        ("soft_sort, l2", values),
    ):
        flat = [sum(hard) / len(hard)] * len(hard)
        assert numbers_after(f"{panel} at strength 0.01:", output) == hard
        assert numbers_after(f"{panel} at strength  100:", output) == pytest.approx(flat, abs=0.15)
    assert_is_picture(picture)
    assert picture.stat().st_size < 120_000


def test_dtw_reproduces_the_published_accuracies_on_trace(tmp_path):
    pytest.importorskip("tslearn")
    output = run("trace_series.py", tmp_path)
    assert numbers_after("Euclidean distance:", output) == [0.76]
    assert numbers_after("hard DTW:", output) == [1.0]
    assert numbers_after("divergence:", output)[0] > 0.95
    assert numbers_after("barycentre to", output)[0] < numbers_after("plain mean to", output)[0] / 4, output
    assert_is_picture(tmp_path / "trace.png")


def test_the_spiking_network_learns_the_digits_and_its_decays(tmp_path):
    output = run("spiking_digits.py", tmp_path, "--steps", "200")
    assert numbers_after("before training:", output)[0] < 0.2, output
    assert numbers_after("after training:", output)[0] > 0.9, output
    least, most = numbers_after("now span", output)
    assert 0 < least < most - 0.02, output
    for way in "the kernels:", "the plain loop:":
        assert numbers_after(way, output)[0] > 0


def test_garch_and_egarch_reach_the_optima_of_arch(tmp_path):
    pytest.importorskip("arch")
    _, garch, egarch = run("garch.py", tmp_path).split("\n\n")
    shared = ["mu", "omega", "alpha", "beta", "log-likelihood"]
    for output, names in (garch, shared), (egarch, [*shared, "gamma"]):
        for name in names:
            ours, theirs = numbers_after(name, output)
            assert ours == pytest.approx(theirs, abs=2e-4), output
    assert numbers_after("log-likelihood", egarch)[0] > numbers_after("log-likelihood", garch)[0] + 100
