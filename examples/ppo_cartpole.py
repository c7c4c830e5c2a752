"""Trains PPO on Gymnasium's CartPole-v1, with advantages and returns from `gradops.gae`.

It stops when the last 100 episodes average a return of 475, which is Gymnasium's mark for solving the task,
and exits with an error if the steps run out first.
"""

import argparse
import itertools
import math
import sys
from collections.abc import Iterator
from statistics import fmean
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Categorical

import gradops

TARGET_RETURN = 475
EPISODES_AVERAGED = 100
ENVIRONMENTS = 16
ROLLOUT_LENGTH = 64
EPOCHS = 10
MINIBATCH_SIZE = 256
LEARNING_RATE = 1e-3
GAMMA = 0.98
LAMBDA = 0.9
CLIP = 0.2
REPORT_EVERY = 10  # rollouts


class Rollout(NamedTuple):
    """Each tensor is (time, environment, ...)."""

    observations: Tensor
    actions: Tensor
    rewards: Tensor
    next_observations: Tensor
    terminated: Tensor
    truncated: Tensor


def make_environments() -> gym.wrappers.vector.RecordEpisodeStatistics:
    # By default an environment resets on the step after its episode ends, and that step is no transition
    # to learn from. Resetting within the same step leaves nothing to mask out.
    environments = gym.vector.SyncVectorEnv(
        [lambda: gym.make("CartPole-v1")] * ENVIRONMENTS, autoreset_mode=gym.vector.AutoresetMode.SAME_STEP
    )
    return gym.wrappers.vector.RecordEpisodeStatistics(environments, buffer_length=EPISODES_AVERAGED)


def make_network(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, outputs)
    )


def rollouts(environments: gym.vector.VectorEnv, actor: nn.Module, seed: int) -> Iterator[Rollout]:
    """Plays with the actor's current weights. Episodes carry on from one rollout to the next."""
    observations, _ = environments.reset(seed=seed * ENVIRONMENTS)  # environment i adds i to the seed
    while True:
        steps = []
        for _ in range(ROLLOUT_LENGTH):
            with torch.no_grad():
                actions = Categorical(logits=actor(torch.from_numpy(observations))).sample().numpy()
            after_reset, rewards, terminated, truncated, info = environments.step(actions)
            # A truncated episode is worth the value of where it stopped, not of where the next one starts.
            next_observations = after_reset.copy()
            for ended in np.flatnonzero(terminated | truncated):
                next_observations[ended] = info["final_obs"][ended]
            rewards = rewards.astype(np.float32)
            steps.append((observations, actions, rewards, next_observations, terminated, truncated))
            observations = after_reset
        yield Rollout(*(torch.from_numpy(np.stack(field)) for field in zip(*steps, strict=True)))


def update(actor: nn.Module, critic: nn.Module, optimizer: torch.optim.Optimizer, rollout: Rollout) -> None:
    with torch.no_grad():
        old_log_probs = Categorical(logits=actor(rollout.observations)).log_prob(rollout.actions)
        values, next_values = critic(rollout.observations), critic(rollout.next_observations)
    advantages, returns = gradops.gae(
        rollout.rewards,
        values,
        next_values,
        rollout.terminated,
        rollout.truncated,
        dim=0,
        gamma=GAMMA,
        lam=LAMBDA,
    )
    advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)

    observations, actions, old_log_probs, advantages, returns = (
        each.flatten(0, 1)
        for each in (rollout.observations, rollout.actions, old_log_probs, advantages, returns)
    )
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(actions)).split(MINIBATCH_SIZE):
            log_probs = Categorical(logits=actor(observations[batch])).log_prob(actions[batch])
            ratio = (log_probs - old_log_probs[batch]).exp()
            clipped_ratio = ratio.clamp(1 - CLIP, 1 + CLIP)
            actor_loss = -torch.minimum(ratio * advantages[batch], clipped_ratio * advantages[batch]).mean()
            critic_loss = nn.functional.mse_loss(critic(observations[batch]), returns[batch])
            optimizer.zero_grad()
            (actor_loss + critic_loss).backward()
            optimizer.step()


def train(seed: int, max_steps: int) -> bool:
    """Whether the target was reached."""
    torch.manual_seed(seed)
    environments = make_environments()
    (features,) = environments.single_observation_space.shape
    actor = make_network(features, int(environments.single_action_space.n))
    critic = make_network(features, 1).append(nn.Flatten(-2))
    optimizer = torch.optim.Adam([*actor.parameters(), *critic.parameters()], lr=LEARNING_RATE)

    steps_per_rollout = ENVIRONMENTS * ROLLOUT_LENGTH
    budget = itertools.islice(rollouts(environments, actor, seed), math.ceil(max_steps / steps_per_rollout))
    for count, rollout in enumerate(budget, 1):
        steps, recent = count * steps_per_rollout, environments.return_queue
        if len(recent) == EPISODES_AVERAGED and fmean(recent) >= TARGET_RETURN:
            print(f"Solved in {steps} steps. The last {len(recent)} episodes average {fmean(recent):.1f}.")
            return True
        if count % REPORT_EVERY == 0:
            print(f"{steps:>7} steps: mean return {fmean(recent):5.1f}")
        update(actor, critic, optimizer, rollout)
    return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--max-steps", type=int, default=400_000, help="over all the environments")
    arguments = parser.parse_args()

    torch.set_num_threads(1)  # with tensors this small, more threads mostly wait for each other
    print(f"Device: cpu. Backend: {gradops.active_backend(torch.device('cpu'))}.")
    if not train(arguments.seed, arguments.max_steps):
        sys.exit(f"The mean return did not reach {TARGET_RETURN} in {arguments.max_steps} steps.")


if __name__ == "__main__":
    main()
