import pytest

from anaume.errors import AnaumeError
from anaume_batch.readers.confusions import read_confusions_file

GROUPS = [["ー", "一"], ["a lot", "alot", ","]]


@pytest.mark.parametrize(
    "content",
    [
        "ー|一\na lot|alot|,".encode(),
        "\r\nー｜一\r\n \r\n a lot | alot | , |\r\n\x1a".encode("utf-8-sig"),
        'ー\t一\t\r\n\t\t\r\na lot\talot\t","\r\n'.encode("utf-16"),
        '[\n ["ー", "一"],\n ["a lot", "alot", ","]\n]\n'.encode(),
    ],
)
def test_a_file_as_people_save_it(tmp_path, content):
    (tmp_path / "groups").write_bytes(content)
    assert read_confusions_file(tmp_path / "groups") == GROUPS


def test_two_quotes_stand_for_a_deletion(tmp_path):
    (tmp_path / "groups").write_text('・|""\n"" | a | b |\n', "utf-8")
    assert read_confusions_file(tmp_path / "groups") == [["・", ""], ["", "a", "b"]]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"a|\n", 'To have a string deleted, write ・|"".'),
        (b"a|b\n\nc,d\n", "line 3, needs two or more different strings with |"),
        ("以外|意外".encode("cp932"), "Save it as UTF-8"),
        (b"\n", "has no groups"),
        (b'[["a", "b"]', "starts like JSON"),
        (b'["a", "b"]', "must be a list of groups"),
    ],
)
def test_any_other_file_is_refused(tmp_path, content, words):
    (tmp_path / "groups").write_bytes(content)
    with pytest.raises(AnaumeError) as refused:
        read_confusions_file(tmp_path / "groups")
    assert words in str(refused.value)
