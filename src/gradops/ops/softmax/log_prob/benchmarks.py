"""Timed calls of the log-probability and the entropy."""

import math
from functools import partial

import torch
from torch import Tensor

from gradops._core.benchmarks import Benchmark, Limit, Peer, higher_derivatives, in_pytorch, tiny_call
from gradops._core.cases import Draw
from gradops.ops.softmax.log_prob.api import masked_log_prob

# As float32, since torch is slower to sum half precision than to read it.
_ONE_READ = Limit("one read", lambda x, *others: x.view(-1).view(torch.float32).sum, as_graph=True)
_with_entropy = partial(masked_log_prob, return_entropy=True)


def _composed(x: Tensor, index: Tensor) -> tuple[Tensor, Tensor]:
    logs = x.log_softmax(-1, dtype=torch.promote_types(x.dtype, torch.float32))
    return logs.gather(-1, index[..., None]).squeeze(-1), -(logs.exp() * logs).sum(-1)


def _trl(x: Tensor, index: Tensor) -> tuple[Tensor, Tensor]:
    from trl.kernels import selective_log_softmax_and_entropy

    return selective_log_softmax_and_entropy(x, index)


def _categorical(x: Tensor, index: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    policy = torch.distributions.Categorical(logits=x.masked_fill(~mask, -math.inf), validate_args=False)
    return policy.log_prob(index), policy.entropy()


def _cross_entropy(x: Tensor, index: Tensor) -> Tensor:
    return -torch.nn.functional.cross_entropy(x, index, reduction="none")


def _tokens(rows: int, words: int, dtype: torch.dtype, draw: Draw) -> list[Tensor]:
    return [draw.normal(rows, words).to(dtype), draw.integers(rows, high=words)]


def _actions(rows: int, actions: int, draw: Draw) -> list[Tensor]:
    x, index = _tokens(rows, actions, torch.float32, draw)
    return [x, index, draw.flags(rows, actions).scatter(1, index[:, None], True)]


def _vocabulary(rows: int, words: int) -> Benchmark:
    return Benchmark(
        "masked_log_prob",
        f"with entropy, {rows:,} x {words:,}, bfloat16",
        _with_entropy,
        partial(_tokens, rows, words, torch.bfloat16),
        _ONE_READ,
        [*in_pytorch(_composed), Peer("TRL", _trl, "trl", ("cuda",), as_graph=True)],
        expected=_composed,
    )


BENCHMARKS = [
    _vocabulary(4096, 151_936),
    _vocabulary(4096, 50_257),
    _vocabulary(16, 151_936),
    Benchmark(
        "masked_log_prob",
        "with entropy, action mask, 1,048,576 x 18",
        _with_entropy,
        partial(_actions, 1 << 20, 18),
        _ONE_READ,
        [Peer("Categorical", _categorical, as_graph=True)],
    ),
    *higher_derivatives(
        "masked_log_prob",
        "with entropy, 1,024 x 50,257",
        lambda x, index: torch.add(*_with_entropy(x, index)),
        partial(_tokens, 1024, 50_257, torch.float32),
    ),
    Benchmark(
        "masked_log_prob",
        "256 x 50,257",
        masked_log_prob,
        partial(_tokens, 256, 50_257, torch.float32),
        _ONE_READ,
        [Peer("cross_entropy", _cross_entropy)],
        ("cpu",),
    ),
    tiny_call("masked_log_prob", masked_log_prob, partial(_tokens, 8, 128, torch.float32)),
]
