"""Runs the GRPO example on the pretrained model, and breaks it to show that its comparison notices."""

import copy
import importlib
import math
import re
from dataclasses import replace

import pytest
import torch
from support import ROOT

import gradops
from gradops import masked_log_prob

pytestmark = pytest.mark.slow
EXAMPLES = ROOT / "examples"


@pytest.fixture(scope="module")
def example():
    # Imported late, so that collecting the other tests does not wait for transformers.
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(EXAMPLES)
        return importlib.import_module("grpo_update")


@pytest.fixture(scope="module")
def pretrained(example):
    return example.load()


@pytest.fixture
def tiny(example):
    """A small model, and a padded rollout whose ratios are all 1."""
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.manual_seed(0)
    sizes = {"n_layer": 1, "n_head": 2, "n_embd": 16, "vocab_size": 50}
    model = GPT2LMHeadModel(GPT2Config(**sizes, initializer_range=0.5, bos_token_id=0, eos_token_id=0)).eval()
    sequences = torch.randint(50, (4, 8))
    inputs = {"input_ids": sequences[:, :-1]}
    tokens = sequences[:, 2:].where(torch.arange(6) < torch.tensor([[6], [2], [5], [3]]), example.PADDING)
    old_log_probs, _ = example.with_pytorch(example.completion_logits(model, inputs, tokens).detach(), tokens)
    return model, example.Rollout(inputs, tokens, torch.tensor([[1.0], [-1.0], [0.5], [-0.5]]), old_log_probs)


def break_results(monkeypatch, change):
    monkeypatch.setattr(gradops, "masked_log_prob", lambda *a, **k: change(*masked_log_prob(*a, **k)))


def test_pretrained_update_matches_clips_and_saves_memory(example, pretrained, monkeypatch, capsys):
    monkeypatch.setattr(example, "load", lambda: copy.deepcopy(pretrained))
    example.main()  # exits on a mismatch

    output = capsys.readouterr().out
    first, second = map(int, re.findall(r"(\d+) tokens clipped", output))
    assert first == 0 < second < int(re.search(r"sampled (\d+) tokens", output)[1]), output
    # These count the bytes of tensors, so they do not depend on what else the process holds.
    logits, plain, ours, _, _ = map(int, re.findall(r"(\d+) MB", output))
    assert logits <= ours < 1.2 * logits, output  # the logits' gradient, and little else
    assert plain > 3 * logits, output


def test_the_rollout_is_padded_and_scored_as_it_was_sampled(example, pretrained):
    model, tokenizer = pretrained
    torch.manual_seed(0)
    rollout = example.sample(model, tokenizer)
    real = rollout.tokens != example.PADDING
    assert not real.all()
    groups = rollout.advantages.view(len(example.PROMPTS), example.GROUP_SIZE)
    assert groups.mean(-1).abs().max() < 1e-5
    assert groups.std(-1).max().item() == pytest.approx(1, abs=1e-3)

    # The shortest prompt, alone and without padding on either side.
    row = int(rollout.inputs["attention_mask"][:, 0].argmin())
    assert not rollout.inputs["attention_mask"][row, 0]
    tokens = rollout.tokens[row, real[row]]
    prompt = tokens.new_tensor(tokenizer.encode(example.PROMPTS[row // example.GROUP_SIZE]))
    logits = model(torch.cat([prompt, tokens[:-1]])[None]).logits[0, -len(tokens) :]
    alone, _ = example.with_pytorch(logits, tokens)
    torch.testing.assert_close(rollout.old_log_probs[row, real[row]], alone, rtol=0, atol=1e-3)


def test_a_wrong_temperature_fails_the_script(example, pretrained, monkeypatch):
    monkeypatch.setattr(example, "load", lambda: copy.deepcopy(pretrained))
    monkeypatch.setattr(gradops, "masked_log_prob", lambda x, i, scale, **k: masked_log_prob(x, i, **k))
    with pytest.raises(SystemExit, match="Mismatch"):
        example.main()


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda log_p, entropy: (log_p + 0.01, entropy), id="offset log-probability"),
        pytest.param(lambda log_p, entropy: (log_p, entropy + 0.1), id="loss alone"),
        pytest.param(lambda log_p, entropy: ((log_p + log_p.detach()) / 2, entropy), id="half the gradient"),
        pytest.param(lambda log_p, entropy: (log_p, entropy.detach()), id="no gradient of the entropy"),
        pytest.param(lambda log_p, entropy: (log_p, entropy * math.nan), id="NaN"),
    ],
)
def test_a_wrong_result_is_noticed(example, tiny, monkeypatch, change):
    assert example.checked_step(*copy.deepcopy(tiny))
    break_results(monkeypatch, change)
    assert not example.checked_step(*tiny)


def test_a_fault_in_clipped_tokens_is_noticed_once_the_ratios_move(example, tiny, monkeypatch):
    def skipping_clipped_rows(log_probs, entropy):
        """A clipped token's log-probability gets no gradient, but its entropy still must."""
        both = torch.stack([log_probs, entropy])
        both.register_hook(lambda gradient: gradient * (gradient[0] != 0))
        return both.unbind()

    model, rollout = tiny
    moved = replace(rollout, old_log_probs=rollout.old_log_probs - 0.3)
    assert example.checked_step(copy.deepcopy(model), moved)
    break_results(monkeypatch, skipping_clipped_rows)
    assert example.checked_step(copy.deepcopy(model), rollout)
    assert not example.checked_step(model, moved)


def test_only_moves_that_the_advantage_favours_are_clipped(example):
    ratios, advantages = torch.tensor([[0.5, 1.0, 1.5, 9.0]] * 2), torch.tensor([[1.0], [-1.0]])
    tokens = torch.tensor([[0, 0, 0, example.PADDING]] * 2)
    rollout = example.Rollout({}, tokens, advantages, (0.5 / ratios).log())
    loss, _ = example.grpo_loss(example.with_gradops, torch.zeros(2, 4, 2), rollout)
    objective = ((0.5 + 1 + 1.2) - (0.8 + 1 + 1.5)) / 6 + example.ENTROPY_BONUS * math.log(2)
    assert loss.item() == pytest.approx(-objective, abs=1e-6)


def test_the_peak_counts_tensors_that_live_at_once(example, device):
    def call():
        for _ in range(3):
            torch.ones(1024, device=device).exp()

    assert example.peak_bytes(call, torch.device(device)) == 2 * 4096
