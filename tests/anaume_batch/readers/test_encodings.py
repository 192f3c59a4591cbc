import io

import pytest

from anaume.errors import AnaumeError
from anaume_batch.readers.lines import find_encoding

ENGLISH = "The cat sat on the [MASK].\n"
LONG_ASCII = ENGLISH * 9000
JAPANESE = "id,text\n1,明日は雨が[MASK]そうです。\n"


def found(content, declared=None, is_member=False):
    return find_encoding(io.BytesIO(content), "file", declared, is_member)


@pytest.mark.parametrize(
    "codec", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be", "cp932"]
)
@pytest.mark.parametrize(
    "text",
    [
        JAPANESE,
        "BMI,text\n22,雨が[MASK]\n",
        LONG_ASCII + JAPANESE,
        ENGLISH,
        "a" + JAPANESE * 9000,
        "x" + "犬が走る。\n" * 30_000,
    ],
    ids=["ordinary", "starts like a bitmap", "long ASCII head", "ASCII", "long", "sample cut inside a character"],
)
def test_a_file_is_read_as_it_was_written(text, codec):
    content = text.encode(codec)
    assert content.decode(found(content)) == text


@pytest.mark.parametrize("head", ["", LONG_ASCII], ids=["at once", "late"])
@pytest.mark.parametrize(
    ("text", "codec"), [(JAPANESE, "euc-jp"), (JAPANESE, "iso-2022-jp"), ("It’s [MASK]", "cp1252")]
)
def test_another_encoding_must_be_declared(head, text, codec):
    content = (head + text).encode(codec)
    with pytest.raises(AnaumeError, match="--encoding"):
        found(content)
    assert found(content, codec) == found(content, codec, is_member=True) == codec


def test_a_byte_order_mark_overrides_the_declared_codec():
    assert found(ENGLISH.encode("utf-16"), "cp932") == "utf-16"


@pytest.mark.parametrize("text", ["It’s a [MASK] day, isn’t it.\n", "Les élèves sont [MASK].\n"])
def test_western_text_that_is_valid_cp932_too_is_not_read_as_that(text):
    with pytest.raises(AnaumeError, match="--encoding"):
        found(text.encode("cp1252"))


@pytest.mark.parametrize("ascii_bytes", [65_534, 65_535])
def test_a_character_on_the_edge_of_the_sample_is_read_whole(ascii_bytes):
    assert found(b"a" * ascii_bytes + "東京".encode()) == "utf-8"
