"""What is particular to each family's tokenizer. tests/model_server/text has what holds for all of them."""

import shutil

import pytest
import sentencepiece
import tokenizers
import transformers

from anaume.bundle.manifest import read_manifest
from anaume.settings import EngineSettings
from model_server.model import Model
from model_server.text.tokenizer import Tokenizer
from tests.support import vocabularies
from tests.support.checkpoints import KINDS, SENTENCES, VARIANTS, edit_json, make_checkpoint
from tests.support.engine import ask
from tests.support.tracing import assert_refused
from tests.support.vocabularies import split_into_words
from tracing.options import TraceOptions
from tracing.trace import trace


def spans(bundle, text):
    tokenizer = Tokenizer(bundle, read_manifest(bundle).tokenizer)
    return [(tokenizer.spelling(piece.id), text[piece.start : piece.end]) for piece in tokenizer.split(text)]


def tokens(bundle, text):
    return [token for token, _ in spans(bundle, text)]


@pytest.fixture
def changed(checkpoint, tmp_path):
    def copy(kind, **tokenizer_config):
        source = shutil.copytree(checkpoint(kind), tmp_path / "source")
        edit_json(source / "tokenizer_config.json", **tokenizer_config)
        return source

    return copy


def test_rinna_is_lowercased_and_has_no_space_mark_after_a_mask_and_no_closing_token(bundle):
    whole, masked = tokens(bundle("rinna"), "The駅は海"), tokens(bundle("rinna"), "the[MASK]は海")
    assert masked == [token.replace("駅", "[MASK]") for token in whole] != whole
    assert tokens(bundle("rinna"), "ﾃﾞｰﾀ") == tokens(bundle("rinna"), "データ")
    probe = Model.load(bundle("rinna"), EngineSettings()).probes[3]
    assert (probe.text, probe.ids[0], len(probe.ids)) == ("雨。", 4, 1 + len(tokens(bundle("rinna"), "雨。")))


def test_rinnas_tokenizer_needs_its_sentencepiece_file(changed, out):
    source = changed("rinna")
    (source / "spiece.model").rename(source / "tokenizer.model")
    assert_refused(source, out, "--tokenizer rinna/japanese-roberta-base")


def test_modernbert_ja_is_split_as_its_tokenizer_json_says_and_not_as_llama_is(bundle, checkpoint):
    library = tokenizers.Tokenizer.from_file(str(checkpoint("modernbert-ja") / "tokenizer.json"))
    for text in [*SENTENCES, " The  capital ﾃﾞ𠮷"]:
        assert tokens(bundle("modernbert-ja"), text) == library.encode(text, add_special_tokens=False).tokens
    spec = read_manifest(bundle("modernbert-ja")).tokenizer
    assert [*map(library.id_to_token, spec.enclose([]))] == ["<s>", "</s>"]


def test_a_byte_covers_its_own_character_and_is_never_offered_but_can_spell_a_target(bundle):
    assert [covered for _, covered in spans(bundle("modernbert-ja"), "𠮷é雨")] == [*"𠮷𠮷𠮷𠮷éé雨"]
    requests = [{"text": "雨が[MASK]", "top_k": 1_000}, {"text": "雨が[MASK]", "targets": ["𠮷"]}]
    offered, (target,) = (answer["masks"][0]["candidates"] for answer in ask(bundle("modernbert-ja"), requests))
    assert len(offered) == 900 - 7 - 256
    assert not any("\ufffd" in each["token_str"] for each in offered)
    assert (len(target["tokens"]), target["sequence"]) == (4, "雨が𠮷")


def test_a_mask_takes_the_space_before_it_but_not_a_line_break(bundle):
    assert tokens(bundle("modernbert-ja"), "雨\n\n<mask> <mask>") == ["雨", "<0x0A>", "<0x0A>", "<mask>", "<mask>"]


def test_deberta_keeps_the_byte_fallback_that_transformers_drops(tmp_path, out, monkeypatch):
    monkeypatch.setitem(KINDS, "deberta", KINDS["deberta"]._replace(vocabulary=vocabularies.deberta_with_bytes))
    source = make_checkpoint(tmp_path / "source", "deberta")
    trace(str(source), out, TraceOptions(precision="fp32"))
    own = sentencepiece.SentencePieceProcessor(model_file=str(source / "spm.model"))
    assert "<0xF0>" in tokens(out, "𠮷 の 海") == own.encode_as_pieces("𠮷 の 海")


def test_a_bpe_model_that_transformers_would_read_as_unigram_is_refused(changed, out):
    vocabularies.line(source := changed("waseda"))
    assert_refused(source, out, "is BPE")


def test_tokens_added_to_rinnas_tokenizer_are_refused(changed, out):
    assert_refused(changed("rinna", added_tokens_decoder={"640": {"content": "<url>"}}), out, "'<url>'")


def test_only_a_model_trained_on_split_words_has_a_notice(anaume, bundle, checkpoint, out):
    assert [kind for kind in KINDS | VARIANTS if read_manifest(bundle(kind)).notice] == ["deberta", "waseda"]
    assert "Juman++" in Model.load(bundle("deberta"), EngineSettings()).info().notice
    assert "Juman++" in anaume("trace", checkpoint("deberta"), "--out", out).stdout


def test_a_model_that_would_run_jumanpp_itself_takes_split_words(changed, checkpoint, out):
    source = changed("line", word_tokenizer_type="jumanpp", auto_map=..., mecab_kwargs=None)
    assert "Juman++" in trace(str(source), out, TraceOptions(precision="fp32")).notice
    with_mecab = transformers.BertJapaneseTokenizer.from_pretrained(checkpoint("line"))
    assert tokens(out, split_into_words(SENTENCES[:1])[0]) == with_mecab.tokenize(SENTENCES[0])
    text = "19, ``a'' 119,"
    assert "▁19," in with_mecab.get_vocab()
    assert tokens(out, text) == with_mecab.subword_tokenizer.tokenize(text)


def test_lines_own_code_is_not_run_and_what_only_it_would_do_is_refused(changed, out, tmp_path):
    source = changed("line")
    (source / "distilbert_japanese_tokenizer.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    assert (
        trace(str(source), tmp_path / "traced", TraceOptions(precision="fp32")).tokenizer.mecab.subwords
        == "sentencepiece"
    )
    assert not (tmp_path / "ran").exists()
    edit_json(source / "tokenizer_config.json", keep_accents=False)
    assert_refused(source, out, "keep_accents=False")


@pytest.mark.parametrize("subwords", ["wordpiece", "character"])
def test_basic_words_in_lower_case(changed, out, subwords):
    source = changed("deberta-characters", subword_tokenizer_type=subwords, do_lower_case=True)
    trace(str(source), out, TraceOptions(precision="fp32"))
    text = "İs Café\u200b「東京」が,ﾃﾞｰﾀ\x1c\u2028A$b"
    assert tokens(out, text) == transformers.BertJapaneseTokenizer.from_pretrained(source).tokenize(text)


def test_albert_keeps_voicing_marks_if_its_vocabulary_has_them_and_nothing_says_otherwise(changed, bundle, out):
    steps = []
    trace(str(changed("albert", keep_accents=...)), out, TraceOptions(precision="fp32"), steps.append)
    assert "が" in tokens(out, "雨が") == tokens(bundle("albert"), "雨が")
    assert any("keep_accents" in step for step in steps)


def test_a_bundle_has_the_newer_format_only_if_the_first_release_would_serve_it_wrongly(bundle):
    newer = {kind for kind in KINDS if read_manifest(bundle(kind)).format_version == 2}
    assert newer == {"modernbert-ja", "deberta-characters", "line", "rinna"}
