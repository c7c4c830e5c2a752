"""Three whole training steps, each written with gradops and in plain PyTorch.

The two forms of a step share the model, the batch and all of the loss that gradops has no function for.
Neither waits for the GPU, so both can be captured in a CUDA graph.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import gradops
from gradops._core.cases import Draw

FAMILY = "steps"
# The score of what is masked. Unlike -inf, it gives no NaN in a difference or a product.
FAR_BELOW = -1e9

Loss = Callable[[nn.Module, Any], Tensor]


@dataclass(frozen=True)
class Step:
    name: str
    case: str
    model: Callable[[], nn.Module]
    batch: Callable[[nn.Module, Draw], Any]
    with_gradops: Loss
    in_pytorch: Loss


# Ranking: an MLP scores padded lists, and is trained for the smooth NDCG.

DOCUMENT_FEATURES = 136  # as in MSLR-WEB30K
# About half of the documents are irrelevant, and few have the highest of the five grades.
SHARES_UP_TO_GRADE = 0.52, 0.84, 0.97, 0.99


class Lists(NamedTuple):
    features: Tensor
    relevance: Tensor
    mask: Tensor


def scorer() -> nn.Module:
    hidden = nn.Linear(DOCUMENT_FEATURES, 256), nn.GELU(), nn.Linear(256, 128), nn.GELU()
    return nn.Sequential(*hidden, nn.Linear(128, 1, bias=False), nn.Flatten())


def padded_lists(count: int, longest: int, model: nn.Module, draw: Draw) -> Lists:
    lengths = draw.integers(count, 1, low=longest // 2, high=longest + 1)
    mask = torch.arange(longest, device=draw.device) < lengths
    chances = draw.uniform(count, longest)
    grades = torch.bucketize(chances, chances.new_tensor(SHARES_UP_TO_GRADE))
    return Lists(draw.normal(count, longest, DOCUMENT_FEATURES), grades * mask, mask)


def ndcg_loss(model: nn.Module, lists: Lists) -> Tensor:
    return 1 - gradops.soft_ndcg(model(lists.features), lists.relevance, mask=lists.mask).mean()


def plain_ndcg_loss(model: nn.Module, lists: Lists) -> Tensor:
    """The padding is masked in the scores, which is cheaper than in their pairs."""
    scores = model(lists.features).masked_fill(~lists.mask, FAR_BELOW)
    ranks = (scores[:, None, :] - scores[:, :, None]).sigmoid().sum(2) + 0.5
    gains = lists.relevance.to(scores.dtype).exp2() - 1
    places = torch.arange(1, scores.shape[1] + 1, dtype=scores.dtype, device=scores.device)
    ideal = (gains.sort(descending=True).values / (1 + places).log2()).sum(1)
    return 1 - ((gains / (1 + ranks).log2()).sum(1) / ideal.clamp(min=1)).mean()


def ranking(count: int, longest: int) -> Step:
    case = f"{count:,} lists of up to {longest:,}"
    return Step("ranking", case, scorer, partial(padded_lists, count, longest), ndcg_loss, plain_ndcg_loss)


# An RL update: PPO's advantages and one gradient step on a whole rollout, in which some actions are illegal.

OBSERVATION_FEATURES = 128
GAMMA, LAMBDA, CLIP, VALUE_WEIGHT, ENTROPY_WEIGHT = 0.99, 0.95, 0.2, 0.5, 0.01


class ActorCritic(nn.Module):
    def __init__(self, actions: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.Linear(OBSERVATION_FEATURES, 256), nn.Tanh(), nn.Linear(256, 256), nn.Tanh()
        )
        self.actor, self.critic = nn.Linear(256, actions), nn.Linear(256, 1)

    def forward(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.body(observations)
        return self.actor(hidden), self.critic(hidden).squeeze(-1)


class Rollout(NamedTuple):
    """Each tensor is (time, environment, ...)."""

    observations: Tensor
    legal: Tensor
    actions: Tensor
    log_probs: Tensor
    rewards: Tensor
    values: Tensor
    next_values: Tensor
    terminated: Tensor


@torch.no_grad()
def played(length: int, environments: int, model: nn.Module, draw: Draw) -> Rollout:
    observations = draw.normal(length + 1, environments, OBSERVATION_FEATURES)
    logits, values = model(observations)
    shape = length, environments
    actions = draw.integers(*shape, 1, high=logits.shape[-1])
    legal = draw.flags(*logits[:-1].shape, true=0.5).scatter(-1, actions, True)
    log_probs = logits[:-1].masked_fill(~legal, FAR_BELOW).log_softmax(-1).gather(-1, actions)
    taken = observations[:-1], legal, actions.squeeze(-1), log_probs.squeeze(-1)
    return Rollout(*taken, draw.normal(*shape), values[:-1], values[1:], draw.flags(*shape, true=0.02))


def ppo_loss(model: nn.Module, rollout: Rollout) -> Tensor:
    steps = rollout.rewards, rollout.values, rollout.next_values, rollout.terminated
    advantages, returns = gradops.gae(*steps, dim=0)
    logits, values = model(rollout.observations)
    log_probs, entropy = gradops.masked_log_prob(logits, rollout.actions, rollout.legal, return_entropy=True)
    return clipped_loss(log_probs - rollout.log_probs, advantages, values - returns, entropy)


def plain_ppo_loss(model: nn.Module, rollout: Rollout) -> Tensor:
    advantages = plain_advantages(rollout.rewards, rollout.values, rollout.next_values, rollout.terminated)
    logits, values = model(rollout.observations)
    every = logits.masked_fill(~rollout.legal, FAR_BELOW).log_softmax(-1)
    log_probs = every.gather(-1, rollout.actions[..., None]).squeeze(-1)
    entropy, returns = -(every.exp() * every).sum(-1), advantages + rollout.values
    return clipped_loss(log_probs - rollout.log_probs, advantages, values - returns, entropy)


def plain_advantages(
    rewards: Tensor, values: Tensor, next_values: Tensor, terminated: Tensor, truncated: Tensor | None = None
) -> Tensor:
    """Each round doubles the steps that a sum spans, so this launches fewer kernels than a loop over time."""
    discounts = GAMMA * (~terminated).to(rewards.dtype)
    sums = rewards + discounts * next_values - values
    decays, span = LAMBDA * (discounts if truncated is None else discounts * ~truncated), 1
    while span < len(sums):
        sums = torch.addcmul(sums, decays, F.pad(sums[span:], (0, 0, 0, span)))
        decays, span = decays * F.pad(decays[span:], (0, 0, 0, span)), 2 * span
    return sums


def clipped_loss(log_ratios: Tensor, advantages: Tensor, value_errors: Tensor, entropy: Tensor) -> Tensor:
    ratios, advantages = log_ratios.exp(), (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    gains = torch.minimum(ratios * advantages, ratios.clamp(1 - CLIP, 1 + CLIP) * advantages)
    return (VALUE_WEIGHT * value_errors.square() - gains - ENTROPY_WEIGHT * entropy).mean()


def rl_update(length: int, environments: int, actions: int) -> Step:
    case = f"{length:,} steps x {environments:,} environments, {actions:,} actions"
    model, batch = partial(ActorCritic, actions), partial(played, length, environments)
    return Step("RL update", case, model, batch, ppo_loss, plain_ppo_loss)


# Graph attention: two layers classify the nodes of one graph, which is all in each step.

NODE_FEATURES, CLASSES, LABELLED_SHARE = 128, 40, 0.54  # as in ogbn-arxiv
HEADS, HEAD_WIDTH, SLOPE = 8, 16, 0.2


class Graph(NamedTuple):
    features: Tensor
    labels: Tensor
    sources: Tensor
    targets: Tensor
    by_source: gradops.Segments
    by_target: gradops.Segments


Attend = Callable[[Tensor, Tensor, Tensor, Graph], Tensor]


class Attention(nn.Module):
    def __init__(self, features: int, heads: int, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(features, heads * width, bias=False)
        self.of_source = nn.Parameter(nn.init.xavier_uniform_(torch.empty(heads, width)))
        self.of_target = nn.Parameter(nn.init.xavier_uniform_(torch.empty(heads, width)))
        self.bias = nn.Parameter(torch.zeros(heads * width))

    def forward(self, x: Tensor, graph: Graph, attend: Attend) -> Tensor:
        h = self.linear(x).unflatten(1, self.of_source.shape)
        as_source, as_target = (h * self.of_source).sum(-1), (h * self.of_target).sum(-1)
        return attend(h, as_source, as_target, graph).flatten(1) + self.bias


def attention_layers() -> nn.Module:
    first = Attention(NODE_FEATURES, HEADS, HEAD_WIDTH)
    return nn.ModuleList([first, Attention(HEADS * HEAD_WIDTH, 1, CLASSES)])


def random_graph(nodes: int, links: int, model: nn.Module, draw: Draw) -> Graph:
    """Each link is an edge both ways, and each node has one to itself. As in PyG, they are sorted."""
    ends, loops = draw.integers(2, links, high=nodes), torch.arange(nodes, device=draw.device)
    edges = torch.cat([ends, ends.flip(0), loops.expand(2, -1)], 1)
    sources, targets = edges[:, (edges[0] * nodes + edges[1]).argsort()]
    labels = draw.integers(nodes, high=CLASSES).where(draw.flags(nodes, true=LABELLED_SHARE), -100)
    sides = gradops.Segments(sources, nodes), gradops.Segments(targets, nodes)
    return Graph(draw.normal(nodes, NODE_FEATURES), labels, sources, targets, *sides)


def attended(h: Tensor, as_source: Tensor, as_target: Tensor, graph: Graph) -> Tensor:
    scores = gradops.gather(as_source, graph.by_source) + gradops.gather(as_target, graph.by_target)
    attention = gradops.segment_softmax(F.leaky_relu(scores, SLOPE), graph.by_target)
    return gradops.gather_reduce(h, graph.by_source, graph.by_target, weight=attention)


def plain_attended(h: Tensor, as_source: Tensor, as_target: Tensor, graph: Graph) -> Tensor:
    """`index_select` has a faster backward pass than indexing has, and the peaks need none."""
    sources, targets = graph.sources, graph.targets
    scores = F.leaky_relu(as_source.index_select(0, sources) + as_target.index_select(0, targets), SLOPE)
    slots = targets[:, None].expand_as(scores)
    peaks = torch.full_like(as_target, FAR_BELOW).scatter_reduce_(0, slots, scores.detach(), "amax")
    weights = (scores - peaks.index_select(0, targets)).exp()
    totals = torch.zeros_like(as_target).index_add_(0, targets, weights)
    sums = torch.zeros_like(h).index_add_(0, targets, h.index_select(0, sources) * weights[..., None])
    return sums / totals[..., None]


def node_loss(attend: Attend, layers: nn.Module, graph: Graph) -> Tensor:
    hidden = F.elu(layers[0](graph.features, graph, attend))
    return F.cross_entropy(layers[1](hidden, graph, attend), graph.labels)


def graph_attention(nodes: int, links: int) -> Step:
    case, batch = f"{nodes:,} nodes, {2 * links + nodes:,} edges", partial(random_graph, nodes, links)
    losses = partial(node_loss, attended), partial(node_loss, plain_attended)
    return Step("graph attention", case, attention_layers, batch, *losses)


STEPS = {
    "gpu": [ranking(256, 1000), rl_update(128, 1024, 512), graph_attention(169_343, 1_166_243)],
    "cpu": [ranking(32, 500), rl_update(128, 64, 512), graph_attention(16_384, 112_832)],
}
