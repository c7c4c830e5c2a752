"""Makes one GRPO update of a pretrained GPT-2 with `gradops.masked_log_prob`, and checks it against PyTorch.

The loss needs two numbers for each token: its log-probability and the policy's entropy. Plain PyTorch gets
them from several tensors as large as the logits, and gradops from the logits alone. At each inner step, both
are compared with the plain code in float64. The loss from gradops must match, and so must the gradient of
each parameter, or the exit status is 1. Then it prints both ways' peaks of memory.

Needs transformers 5, and downloads distilgpt2 (about 350 MB) on the first run.
"""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase

import gradops

MODEL = "distilbert/distilgpt2"
PROMPTS = ("The keeper lit the lamp and", "After the rain,", "She opened the letter because")
GROUP_SIZE, MAX_LENGTH, WANTED_LENGTH, TEMPERATURE = 4, 16, 8, 0.8
INNER_STEPS, LEARNING_RATE, CLIP, ENTROPY_BONUS = 2, 1e-3, 0.2, 0.01
TOLERANCE = 1e-4
PADDING = -100  # the default `ignore_index`

Scorer = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]  # logits, tokens -> log-probabilities, entropies


def with_gradops(logits: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
    return gradops.masked_log_prob(logits, tokens, scale=1 / TEMPERATURE, return_entropy=True)


def with_pytorch(logits: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
    log_probs = (logits / TEMPERATURE).log_softmax(-1)
    chosen = log_probs.gather(-1, tokens.clamp(min=0).unsqueeze(-1)).squeeze(-1)
    entropy = -(log_probs.exp() * log_probs).sum(-1)
    return chosen * (tokens != PADDING), entropy * (tokens != PADDING)


@dataclass(frozen=True)
class Rollout:
    inputs: dict[str, Tensor]  # the model's arguments: each prompt and its completion but for the last token
    tokens: Tensor  # (completions, length), with PADDING after each one's end
    advantages: Tensor  # (completions, 1)
    old_log_probs: Tensor  # (completions, length)


@torch.no_grad()
def sample(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> Rollout:
    """A group of completions for each prompt, rewarded for ending the sentence near WANTED_LENGTH tokens."""
    texts = [prompt for prompt in PROMPTS for _ in range(GROUP_SIZE)]
    prompts = tokenizer(texts, padding=True, padding_side="left", return_tensors="pt").to(model.device)
    stops = [*tokenizer.encode("."), tokenizer.eos_token_id]
    ending = {"max_new_tokens": MAX_LENGTH, "eos_token_id": stops, "pad_token_id": tokenizer.pad_token_id}
    # The default top_k of 50 would sample from another policy than the one that is scored.
    sequences = model.generate(**prompts, do_sample=True, temperature=TEMPERATURE, top_k=0, **ending)
    completions = sequences[:, prompts.input_ids.shape[1] :]
    is_stop = torch.isin(completions, completions.new_tensor(stops)).long()
    real = is_stop.cumsum(-1) - is_stop == 0  # up to and including the first stop
    tokens = completions.where(real, PADDING)

    rewards = -(real.sum(-1) - WANTED_LENGTH).abs().float().view(-1, GROUP_SIZE)
    advantages = (rewards - rewards.mean(-1, keepdim=True)) / (rewards.std(-1, keepdim=True) + 1e-4)

    attended = torch.cat([prompts.attention_mask, real[:, :-1]], dim=-1)
    positions = (attended.cumsum(-1) - 1).clamp(min=0)  # left padding must not shift the prompt
    inputs = {"input_ids": sequences[:, :-1], "attention_mask": attended, "position_ids": positions}
    # Both ways share these. If each had its own, an offset in its log-probabilities would cancel.
    old_log_probs, _ = with_pytorch(completion_logits(model, inputs, tokens), tokens)
    return Rollout(inputs, tokens, advantages.view(-1, 1), old_log_probs)


def completion_logits(model: PreTrainedModel, inputs: dict[str, Tensor], tokens: Tensor) -> Tensor:
    return model(**inputs, logits_to_keep=tokens.shape[1], use_cache=False).logits


def grpo_loss(score: Scorer, logits: Tensor, rollout: Rollout) -> tuple[Tensor, Tensor]:
    """The loss, as a mean over real tokens, and how many of them are clipped."""
    log_probs, entropy = score(logits, rollout.tokens)
    ratio = (log_probs - rollout.old_log_probs).exp()
    unclipped, clipped = ratio * rollout.advantages, ratio.clamp(1 - CLIP, 1 + CLIP) * rollout.advantages
    objective = torch.minimum(unclipped, clipped) + ENTROPY_BONUS * entropy
    return -objective[rollout.tokens != PADDING].mean(), (clipped < unclipped).sum()


def checked_step(model: PreTrainedModel, rollout: Rollout) -> bool:
    """Whether gradops is within the tolerance at the current weights. Then steps along its gradients."""
    logits, parameters = completion_logits(model, rollout.inputs, rollout.tokens), list(model.parameters())
    # In float32, log_softmax's rounding over 50,257 entries can itself move the gradients past the tolerance.
    exact_loss, clipped = grpo_loss(with_pytorch, logits.double(), rollout)
    exact_gradients = torch.autograd.grad(exact_loss, parameters, retain_graph=True)
    norms = torch.stack([gradient.norm() for gradient in exact_gradients])
    print(f"  loss {exact_loss:.4f}, {clipped} tokens clipped")

    def compare(name: str, score: Scorer) -> tuple[bool, tuple[Tensor, ...]]:
        loss, own_clipped = grpo_loss(score, logits, rollout)
        gradients = torch.autograd.grad(loss, parameters, retain_graph=True)
        gaps = torch.stack([torch.dist(*pair) for pair in zip(gradients, exact_gradients, strict=True)])
        loss_error = abs(loss / exact_loss - 1)
        error, worst = gaps.norm() / norms.norm(), (gaps / norms).max()
        print(f"    {name}: loss {loss_error:.1e}, gradients {error:.1e} (worst parameter {worst:.1e})")
        if own_clipped != clipped:  # the gradient jumps at the clip's edge, and rounding can cross it
            print(f"      but it clips {own_clipped} tokens")
        return bool(loss_error <= TOLERANCE and worst <= TOLERANCE), gradients

    compare("PyTorch", with_pytorch)
    matches, gradients = compare("gradops", with_gradops)
    for parameter, gradient in zip(parameters, gradients, strict=True):
        parameter.detach().sub_(gradient, alpha=LEARNING_RATE)
    return matches


def peak_bytes(call: Callable[[], object], device: torch.device) -> int:
    """The most memory that the call's own tensors hold at once."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        call()
        return torch.cuda.max_memory_allocated(device) - before
    # The CPU's allocator keeps no statistics, but the profiler records each allocation and release.
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as run:
        call()
    with TemporaryDirectory() as folder:
        run.export_chrome_trace(f"{folder}/trace.json")
        events = json.loads(Path(folder, "trace.json").read_text())["traceEvents"]
    changes = sorted((event["ts"], event["args"]["Bytes"]) for event in events if event["name"] == "[memory]")
    return max(accumulate(change for _, change in changes))


def print_peaks(model: PreTrainedModel, rollout: Rollout) -> None:
    logits = completion_logits(model, rollout.inputs, rollout.tokens).detach().requires_grad_()

    def from_the_logits(score: Scorer) -> None:
        torch.autograd.grad(grpo_loss(score, logits, rollout)[0], logits)

    def whole_step(score: Scorer) -> None:
        loss, _ = grpo_loss(score, completion_logits(model, rollout.inputs, rollout.tokens), rollout)
        torch.autograd.grad(loss, list(model.parameters()))

    print(f"Peak memory of new tensors, forward and backward. The logits take {logits.nbytes / 1e6:.0f} MB.")
    for name, call in ("loss from the logits", from_the_logits), ("model and loss", whole_step):
        plain, ours = (peak_bytes(partial(call, way), model.device) for way in (with_pytorch, with_gradops))
        print(f"  {name:>20}: PyTorch {plain / 1e6:.0f} MB, gradops {ours / 1e6:.0f} MB")


def load() -> tuple[PreTrainedModel, PreTrainedTokenizerBase]:
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    model.eval()  # dropout would differ between the two ways
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    tokenizer.pad_token = tokenizer.eos_token  # GPT-2 has no pad token of its own
    return model.to("cuda" if torch.cuda.is_available() else "cpu"), tokenizer


def main() -> None:
    model, tokenizer = load()
    torch.manual_seed(0)
    rollout = sample(model, tokenizer)
    lengths = (rollout.tokens != PADDING).sum(-1).tolist()
    print(f"Device: {model.device}. Backend: {gradops.active_backend(model.device)}.")
    print(f"{MODEL} sampled {sum(lengths)} tokens, in completions of {min(lengths)} to {max(lengths)}.")
    print("Inner steps, with relative L2 errors against the plain PyTorch loss in float64:")
    # The first step's ratios are all 1, so only a later one puts the clipping to the test.
    if not all(checked_step(model, rollout) for _ in range(INNER_STEPS)):
        sys.exit(f"Mismatch: the limit is {TOLERANCE:.0e}.")
    print_peaks(model, rollout)


if __name__ == "__main__":
    main()
