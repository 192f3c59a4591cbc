"""What the `transformers` pipeline answers, to hold anaume's answers against."""

import functools
import itertools
import re
from pathlib import Path

import pytest
import torch
import transformers

from tests.support.rinna import RinnaTokenizer, rinna_model

MULTILINGUAL = "google-bert/bert-base-multilingual-cased"


@functools.cache
def pipeline(source):
    config = Path(source, "tokenizer_config.json")
    if config.exists() and "T5Tokenizer" in config.read_text():
        return transformers.pipeline("fill-mask", rinna_model(source), tokenizer=RinnaTokenizer(source), device="cpu")
    fill = transformers.pipeline("fill-mask", str(source), device="cpu", trust_remote_code=False)
    if fill.model.config.model_type == "distilbert":  # LINE's tokenizer gives token types, which it does not take.
        fill.tokenizer.model_input_names = ["input_ids", "attention_mask"]
    return fill


def with_own_mask(tokenizer, text):
    """modernbert-ja's files leave the space before a mask as a stray token, so it is left out here."""
    mask = tokenizer.mask_token
    text = text.replace("[MASK]", mask)
    return text.replace(f" {mask}", mask) if tokenizer.cls_token == "<cls>" else text


@functools.cache
def _never_offered(source):
    tokenizer = pipeline(source).tokenizer
    single_bytes = (index for name, index in tokenizer.get_vocab().items() if re.fullmatch("<0x..>", name))
    added = (index for index, token in tokenizer.added_tokens_decoder.items() if token.special)
    return {*tokenizer.all_special_ids, *single_bytes, *added}


@functools.cache
def expected(source, text, top_k=5):
    """A list of candidates for each mask, less the special tokens and the bytes that anaume never offers."""
    fill = pipeline(source)
    special = _never_offered(source)
    found = fill(with_own_mask(fill.tokenizer, text), top_k=top_k + len(special))
    masks = found if isinstance(found[0], list) else [found]
    return [[each for each in mask if each["token"] not in special][:top_k] for mask in masks]


def probabilities(source, ids, position):
    with torch.no_grad():
        return pipeline(source).model(input_ids=torch.tensor([ids])).logits[0, position].double().softmax(-1)


def chain_rule(source, ids, position, tokens):
    """The probability of `tokens` in the place of the mask at `position`."""
    ids = ids[:position] + [ids[position]] * len(tokens) + ids[position + 1 :]
    score = 1.0
    for place, token in enumerate(tokens, position):
        score *= float(probabilities(source, ids, place)[token])
        ids[place] = token
    return score


def assert_same(answer, masks):
    assert len(answer["masks"]) == len(masks)
    for ours, theirs in zip(answer["masks"], masks, strict=True):
        for field in ("token", "token_str"):
            assert [each[field] for each in ours["candidates"]] == [each[field] for each in theirs]
        scores = [each["score"] for each in ours["candidates"]]
        assert scores == pytest.approx([each["score"] for each in theirs], abs=1e-4)
    assert answer["labels"] == [each["token_str"] for each in masks[0]]


def assert_error(response, status, code, *mentions):
    body = response.json()
    assert (response.status_code, body.get("code")) == (status, code), body
    assert set(body) == {"error", "code", "request_id"}
    assert body["request_id"] == response.headers["x-request-id"]
    for mention in mentions:
        assert mention in body["error"]


def token_scores(source, text, by_word=False, context=10**6):
    """Each token's log-probability while it is hidden, by brute force. The text must fit the model, or the context."""
    tokenizer = pipeline(source).tokenizer
    start, *end = tokenizer("")["input_ids"]
    ids = tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]
    words = _word_numbers(tokenizer, text) if by_word else range(len(ids))
    scores = []
    for index, token in enumerate(ids):
        hidden = [
            tokenizer.mask_token_id if at >= index and words[at] == words[index] else ids[at] for at in range(len(ids))
        ]
        first = max(0, index - context)
        seen = [start, *hidden[first : index + context + 1], *end]
        scores.append(float(probabilities(source, seen, 1 + index - first)[token].log()))
    return scores


def _word_numbers(tokenizer, text):
    if any(token.startswith("▁") for token in tokenizer.tokenize("a a")):
        return list(itertools.accumulate(token.startswith("▁") for token in tokenizer.tokenize(text)))
    if tokenizer.is_fast:
        return tokenizer(text, add_special_tokens=False).word_ids()
    words = tokenizer.word_tokenizer.tokenize(text)
    return [number for number, word in enumerate(words) for _ in tokenizer.subword_tokenizer.tokenize(word)]
