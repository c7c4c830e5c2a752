"""Runs the PPO example as a user would, and checks the rollouts that it gives to `gae`."""

import re
import runpy
import subprocess
import sys

import gymnasium as gym
import pytest
import torch
from support import ROOT

pytestmark = pytest.mark.slow
EXAMPLE = ROOT / "examples" / "ppo_cartpole.py"


def run(folder, *arguments):
    command = [sys.executable, EXAMPLE, *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)


def test_ppo_solves_cartpole(tmp_path):
    result = run(tmp_path)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Backend: numba" in result.stdout
    (mean_return,) = re.findall(r"The last 100 episodes average (\d+\.\d)", result.stdout)
    assert 475 <= float(mean_return) <= 500


def test_running_out_of_steps_is_an_error(tmp_path):
    result = run(tmp_path, "--max-steps", "1000")
    assert result.returncode == 1
    assert "did not reach 475" in result.stderr


def test_next_observations_come_before_the_reset():
    # The score alone is a weak check: few steps end an episode.
    example = runpy.run_path(str(EXAMPLE))
    environments = gym.vector.SyncVectorEnv(
        [lambda: gym.make("CartPole-v1", max_episode_steps=20)] * 8,
        autoreset_mode=example["make_environments"]().metadata["autoreset_mode"],
    )
    torch.manual_seed(0)
    rollout = next(example["rollouts"](environments, example["make_network"](4, 2), seed=0))
    assert rollout.terminated.any()
    assert (rollout.truncated & ~rollout.terminated).any()

    # The simulator moves the cart and the pole by their velocities in each step. A reset would not.
    positions, velocities = rollout.observations[..., ::2], rollout.observations[..., 1::2]
    moved = positions + environments.envs[0].unwrapped.tau * velocities
    torch.testing.assert_close(rollout.next_observations[..., ::2], moved)
