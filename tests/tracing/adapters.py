"""Adapters made by peft, with random weights."""

import peft
import pytest
import torch
import transformers

from tests.support.engine import ask

ATTENTION = ["query", "value"]


def lora(**settings):
    return peft.LoraConfig(**{"r": 4, "lora_alpha": 8, "target_modules": ATTENTION} | settings)


def train(base, config=None, added=0):
    model = transformers.AutoModelForMaskedLM.from_pretrained(base)
    torch.manual_seed(0)
    if added:
        model.resize_token_embeddings(model.config.vocab_size + added, mean_resizing=False)
    model = peft.get_peft_model(model, config or lora()).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.2 * torch.randn_like(parameter) * parameter.requires_grad
    return model


def assert_serves(bundle, trained, tokenizer, text="The 雨が[MASK]"):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tokenizer)
    ids = tokenizer(text, return_tensors="pt")["input_ids"]
    best = trained(input_ids=ids).logits[ids == tokenizer.mask_token_id][0].softmax(-1).topk(5)
    candidates = ask(bundle, [{"text": text}])[0]["masks"][0]["candidates"]
    assert [each["token"] for each in candidates] == best.indices.tolist()
    assert [each["score"] for each in candidates] == pytest.approx(best.values.tolist(), abs=1e-4)
