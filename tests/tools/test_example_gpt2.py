"""Runs the GPT-2 example on the pretrained model, and breaks it to show that its comparison notices."""

import importlib
import math
from unittest.mock import Mock

import pytest
import torch
from support import ROOT

import gradops
from gradops import masked_softmax

pytestmark = pytest.mark.slow
EXAMPLES = ROOT / "examples"


@pytest.fixture(scope="module")
def example():
    # Imported late, so that collecting the other tests does not wait for transformers.
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(EXAMPLES)
        return importlib.import_module("gpt2_attention")


@pytest.fixture(scope="module")
def pretrained(example):
    return example.load()


@pytest.fixture
def tiny(example):
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.manual_seed(0)
    config = GPT2Config(n_layer=2, n_head=2, n_embd=16, vocab_size=50, bos_token_id=0, eos_token_id=0)
    model = GPT2LMHeadModel(config).eval()
    model.set_attn_implementation("gradops")
    return model


def test_pretrained_model_matches_with_either_padding(example, pretrained, monkeypatch, capsys):
    model, tokenizer = pretrained
    spy = Mock(wraps=masked_softmax)
    monkeypatch.setattr(gradops, "masked_softmax", spy)
    monkeypatch.setattr(example, "load", lambda: pretrained)
    example.main()  # exits on a mismatch

    output = capsys.readouterr().out
    assert "right padding: logits" in output
    assert "left padding: logits" in output
    assert "steered -> ships" in output
    model.set_attn_implementation("eager")
    example.print_most_attended(model, tokenizer, example.SENTENCES[0])
    assert output.endswith(capsys.readouterr().out)

    # Once a layer for each padding and for the printed sentence, and so never in the stock runs.
    layers = model.config.n_layer
    assert spy.call_count == 3 * layers
    for index, side in enumerate(("right", "left")):
        _, real = example.padded_batch(tokenizer, side)
        assert not real[:, -1 if side == "right" else 0].all()
        for call in spy.call_args_list[index * layers : (index + 1) * layers]:
            assert torch.equal(call.args[1].cpu(), real.bool()[:, None, None, :])


def test_dropping_the_padding_mask_is_noticed(example, pretrained, monkeypatch):
    model, tokenizer = pretrained
    monkeypatch.setattr(gradops, "masked_softmax", lambda x, _, **options: masked_softmax(x, **options))
    # On the left, because causality alone hides padding on the right.
    errors = example.compare(model, *example.padded_batch(tokenizer, "left"))
    assert errors.logits > 100 * example.LOGIT_TOLERANCE
    assert errors.gradients > 100 * example.GRADIENT_TOLERANCE


def test_a_wrong_gradient_alone_is_noticed(example, tiny, monkeypatch):
    token_ids, real = torch.randint(50, (2, 6)), torch.arange(6) >= torch.tensor([[0], [2]])
    assert example.compare(tiny, token_ids, real).acceptable

    def with_half_the_gradient(x, mask, **options):
        return masked_softmax((x + x.detach()) / 2, mask, **options)

    monkeypatch.setattr(gradops, "masked_softmax", with_half_the_gradient)
    errors = example.compare(tiny, token_ids, real)
    assert errors.logits <= example.LOGIT_TOLERANCE
    assert not errors.acceptable


@pytest.mark.parametrize(("logits", "gradients"), [(2e-5, 0), (0, 2e-4), (math.nan, 0), (0, math.nan)])
def test_a_mismatch_fails_the_script(example, pretrained, monkeypatch, logits, gradients):
    monkeypatch.setattr(example, "load", lambda: pretrained)
    monkeypatch.setattr(example, "compare", lambda *_: example.Errors(logits, gradients))
    with pytest.raises(SystemExit, match="Mismatch"):
        example.main()


def test_cached_decoding_matches_a_full_pass(tiny):
    token_ids = torch.randint(50, (2, 6))
    cache = tiny(token_ids[:, :4], use_cache=True).past_key_values
    continued = tiny(token_ids[:, 4:], cache).logits
    torch.testing.assert_close(continued, tiny(token_ids).logits[:, 4:])


def test_other_mask_patterns_are_refused(tiny):
    from transformers import StaticCache

    token_ids = torch.randint(50, (1, 4))
    with pytest.raises(ValueError, match="packed sequences"):
        tiny(token_ids, position_ids=torch.tensor([[0, 1, 0, 1]]), use_cache=False)
    with pytest.raises(ValueError, match="dynamic cache"):
        tiny(token_ids, StaticCache(tiny.config, max_cache_len=8))
