import functools
import json
import unicodedata

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from anaume.bundle.manifest import read_manifest
from model_server.text.aligned import Aligned
from model_server.text.blanks import split_marked
from model_server.text.tokenizer import Tokenizer
from tests.support.checkpoints import KINDS, SENTENCES, VARIANTS
from tests.support.reference import pipeline, with_own_mask
from tests.support.texts import FRAGMENTS

MECAB = ["ipadic", "unidic-lite", "characters"]
texts = st.lists(
    st.sampled_from(FRAGMENTS) | st.characters(exclude_categories=["Cs"], exclude_characters="\0"),
    max_size=12,
).map("".join)


@pytest.fixture(scope="module")
def tokenizers(checkpoint, bundle):
    @functools.cache
    def both(kind):
        ours = Tokenizer(bundle(kind), read_manifest(bundle(kind)).tokenizer)
        return ours, pipeline(checkpoint(kind)).tokenizer

    return both


@pytest.mark.parametrize("kind", KINDS | VARIANTS)
@given(text=texts)
def test_ids_equal_those_of_transformers(tokenizers, kind, text):
    ours, theirs = tokenizers(kind)
    reference = theirs(with_own_mask(theirs, text), add_special_tokens=False)["input_ids"]
    assert [piece.id for piece in split_marked(ours, text)] == reference


@pytest.mark.parametrize("kind", KINDS | VARIANTS)
def test_tokens_are_decoded_together_as_in_transformers(tokenizers, kind):
    ours, theirs = tokenizers(kind)
    for text in SENTENCES:
        ids = [piece.id for piece in ours.split(text) if piece.id not in ours.spec.special_ids]
        assert ours.decode(ids) == theirs.decode(ids)


@pytest.mark.parametrize("kind", KINDS | VARIANTS)
@given(text=texts)
@example(text="\x0b\x01東北[MASK]\x7f大学")
def test_offsets_are_ordered_and_point_at_each_token(tokenizers, kind, text):
    ours, theirs = tokenizers(kind)
    pieces = split_marked(ours, text)
    assert all(0 <= piece.start <= piece.end <= len(text) for piece in pieces)
    assert [piece.end for piece in pieces if piece.end > piece.start] == sorted(
        piece.end for piece in pieces if piece.end > piece.start
    )
    for piece in pieces:
        covered = text[piece.start : piece.end]
        if piece.id == theirs.mask_token_id:
            assert covered in ("[MASK]", theirs.mask_token)
        elif piece.id != theirs.unk_token_id and "\ufffd" not in ours.labels[piece.id]:  # Not a lone byte.
            if not ours.spec.mecab and unicodedata.combining(covered[:1] or " "):
                # The tokenizers library spreads a character's expansion over its combining marks, as in "㍿\u0316".
                covered = text[: piece.end]
            assert folded(ours.labels[piece.id].removeprefix("##")) in folded(covered)


def folded(text):
    decomposed = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).lower())
    return "".join(character for character in decomposed if unicodedata.category(character)[0] not in "MCZ")


@pytest.mark.parametrize("kind", MECAB)
@given(text=texts)
@example(text="ア" * 4_001 + "雨")
def test_mecab_leaves_out_nothing_but_whitespace(tokenizers, kind, text):
    covered = {index for piece in tokenizers(kind)[0].split(text) for index in range(piece.start, piece.end)}
    assert not "".join(character for index, character in enumerate(text) if index not in covered).strip()


@given(text=texts)
@example(text="\u1100\u1161\u11a8ﾊﾟ\u0316\u0f73")
def test_nfkc_alignment_reproduces_the_normalized_text(text):
    aligned = Aligned.of(text).normalize("NFKC")
    spans = dict.fromkeys(zip(aligned.starts, aligned.ends, strict=True))
    assert len(aligned.starts) == len(aligned.text)
    assert "".join(unicodedata.normalize("NFKC", text[slice(*span)]) for span in spans) == aligned.text


def spans(tokenizer, text):
    return [(tokenizer.spelling(piece.id), text[piece.start : piece.end]) for piece in tokenizer.split(text)]


def test_offsets_go_through_nfkc(tokenizers):
    assert spans(tokenizers("ipadic")[0], "ﾃﾞｰﾀ\r\n🙂の㍿ e\u0301") == [
        ("データ", "ﾃﾞｰﾀ"),
        ("[UNK]", "🙂"),
        ("の", "の"),
        ("株式会社", "㍿"),
        ("é", "e\u0301"),
    ]


@pytest.mark.parametrize("kind", ["roberta", "xlm-roberta"])
def test_the_space_before_a_word_is_not_part_of_its_span(tokenizers, kind):
    text = "The capital of France"
    assert "".join(covered for _, covered in spans(tokenizers(kind)[0], text)).replace(" ", "") == text.replace(" ", "")
    assert all(covered == covered.strip() or covered.isspace() for _, covered in spans(tokenizers(kind)[0], text))


def test_the_dictionaries_differ(tokenizers):
    assert [token for token, _ in spans(tokenizers("ipadic")[0], "東北大学")] == ["東北大学"]
    assert [token for token, _ in spans(tokenizers("unidic-lite")[0], "東北大学")] == ["東北", "大学"]


@pytest.mark.parametrize("kind", MECAB)
@pytest.mark.parametrize("gap", ["\0", " " * 70_000, "\n" * 70_000], ids=["nul", "spaces", "newlines"])
def test_text_after_a_nul_or_a_huge_gap_survives(tokenizers, kind, gap):
    assert spans(tokenizers(kind)[0], f"雨{gap}海") == [("雨", "雨"), ("海", "海")]


@pytest.mark.parametrize("kind", MECAB)
@pytest.mark.parametrize("text", ["".join(SENTENCES) * 6, "a" * 5_000 + "雨"], ids=["prose", "letters"])
def test_long_text_has_the_ids_of_transformers(tokenizers, kind, text):
    ours, theirs = tokenizers(kind)
    assert [piece.id for piece in ours.split(text)] == theirs(text, add_special_tokens=False)["input_ids"]


def test_labels_have_no_inner_spaces(bundle):
    labels = json.loads((bundle("ipadic") / "labels.json").read_text())
    assert {"狩り", "##り"} <= set(labels)
