"""Puts `gradops.masked_softmax` into the attention of a pretrained GPT-2, and checks that nothing changes.

The stock eager attention builds a (B, 1, Q, K) mask, scales the scores, adds the mask and takes a softmax.
Here one call does all that from the (B, K) padding mask. On a padded batch, the logits and parameter
gradients must match the stock model's, or the exit status is 1.

Needs transformers 5, and downloads distilgpt2 (about 350 MB) on the first run.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from transformers import (
    AttentionInterface,
    AttentionMaskInterface,
    AutoModelForCausalLM,
    AutoTokenizer,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)
from transformers.masking_utils import causal_mask_function

import gradops

MODEL = "distilbert/distilgpt2"
LOGIT_TOLERANCE = 1e-5
GRADIENT_TOLERANCE = 1e-4
SENTENCES = (
    "The keeper lit the lamp at dusk, and the ships steered by the lamp until morning.",
    "Rain fell all night.",
    "She opened the letter and read it twice.",
)


def gradops_attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    scaling: float,
    dropout: float = 0.0,
    **_: Any,
) -> tuple[Tensor, Tensor]:
    """The output, (B, Q, heads, D), and the probabilities, (B, heads, Q, K)."""
    real_keys = None if attention_mask is None else attention_mask[:, None, None, :]
    probabilities = gradops.masked_softmax(query @ key.mT, real_keys, causal=module.is_causal, scale=scaling)
    probabilities = nn.functional.dropout(probabilities.to(value.dtype), dropout, module.training)
    return (probabilities @ value).transpose(1, 2), probabilities


def padding_mask(
    *,
    attention_mask: Tensor | None,
    mask_function: Callable[..., Tensor],
    q_length: int,
    q_offset: int,
    kv_length: int,
    **_: Any,
) -> Tensor | None:
    """Hands on the (B, K) mask as it is, and refuses the patterns that `causal=True` would get wrong."""
    if mask_function is not causal_mask_function:
        raise ValueError("only plain causal attention is supported, without packed sequences or windows")
    if q_offset + q_length != kv_length:
        raise ValueError("the last query must line up with the last key, so use a dynamic cache")
    return attention_mask


AttentionInterface.register("gradops", gradops_attention)
# Without a mask function of the same name, transformers silently passes no mask at all.
AttentionMaskInterface.register("gradops", padding_mask)


@dataclass(frozen=True)
class Errors:
    logits: float
    gradients: float  # of the parameter that differs most

    @property
    def acceptable(self) -> bool:
        return self.logits <= LOGIT_TOLERANCE and self.gradients <= GRADIENT_TOLERANCE


def logits_and_gradients(
    model: PreTrainedModel, implementation: str, token_ids: Tensor, real: Tensor
) -> tuple[Tensor, tuple[Tensor, ...]]:
    """The logits at real tokens, and each parameter's gradient of the next-token loss."""
    model.set_attn_implementation(implementation)
    positions = (real.cumsum(-1) - 1).clamp(min=0)  # left padding must not shift the sentence
    logits = model(token_ids, attention_mask=real, position_ids=positions, use_cache=False).logits
    # Left padding has no key to attend to: gradops gives it zeros, the stock model an average of masked
    # values. `labels=` would score the last pad's guess at the first word, and so the gradients would differ.
    scored = real[:, :-1] & real[:, 1:]
    loss = nn.functional.cross_entropy(logits[:, :-1][scored], token_ids[:, 1:][scored])
    return logits.detach()[real], torch.autograd.grad(loss, list(model.parameters()))


def relative_error(actual: Tensor, expected: Tensor) -> Tensor:
    return (actual - expected).abs_().max() / expected.abs().max()


def compare(model: PreTrainedModel, token_ids: Tensor, attention_mask: Tensor) -> Errors:
    """Runs any GPT-2 with both attentions. Leaves it in eval mode, using gradops."""
    model.eval()  # dropout would differ between the two runs
    token_ids, real = token_ids.to(model.device), attention_mask.to(model.device, torch.bool)
    stock_logits, stock_gradients = logits_and_gradients(model, "eager", token_ids, real)
    logits, gradients = logits_and_gradients(model, "gradops", token_ids, real)
    gradient_errors = [relative_error(*pair) for pair in zip(gradients, stock_gradients, strict=True)]
    # Unlike Python's max, the tensor's never skips a NaN.
    return Errors(relative_error(logits, stock_logits).item(), torch.stack(gradient_errors).max().item())


def load() -> tuple[PreTrainedModel, PreTrainedTokenizerBase]:
    model = AutoModelForCausalLM.from_pretrained(MODEL, attn_implementation="gradops", dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    tokenizer.pad_token = tokenizer.eos_token  # GPT-2 has no pad token of its own
    return model.to("cuda" if torch.cuda.is_available() else "cpu"), tokenizer


def padded_batch(tokenizer: PreTrainedTokenizerBase, side: str) -> tuple[Tensor, Tensor]:
    batch = tokenizer(list(SENTENCES), padding=True, padding_side=side, return_tensors="pt")
    return batch["input_ids"], batch["attention_mask"]


@torch.no_grad()
def print_most_attended(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, sentence: str) -> None:
    token_ids = tokenizer(sentence, return_tensors="pt")["input_ids"].to(model.device)
    words = [tokenizer.decode(token_id).strip() for token_id in token_ids[0]]
    layers = model.base_model(token_ids, output_attentions=True).attentions
    attention = torch.cat(layers).mean(dim=(0, 1))
    print(f"\n{sentence}")
    # GPT-2 parks spare attention on the first token, which would otherwise win every time.
    print("The earlier token, after the first, that each attends to most (mean of all layers and heads):")
    for position in range(2, len(words)):
        probability, earlier = attention[position, 1:position].max(dim=0)
        print(f"  {words[position]:>8} -> {words[1 + int(earlier)]:<8} {probability:.2f}")


def main() -> None:
    model, tokenizer = load()
    print(f"Device: {model.device}. Backend: {gradops.active_backend(model.device)}.")
    print(f"{MODEL} against its stock eager attention: largest difference over largest value.")
    results = []
    for side in ("right", "left"):
        errors = compare(model, *padded_batch(tokenizer, side))
        print(f"  {side:>5} padding: logits {errors.logits:.1e}, gradients {errors.gradients:.1e}")
        results.append(errors)
    if not all(errors.acceptable for errors in results):
        sys.exit(f"Mismatch: the limits are {LOGIT_TOLERANCE:.0e} and {GRADIENT_TOLERANCE:.0e}.")
    print_most_attended(model, tokenizer, SENTENCES[0])


if __name__ == "__main__":
    main()
