import pytest

from anaume.encoding import codec_named


@pytest.mark.parametrize("charset", ["Shift_JIS", "shift-jis", "SJIS", "x-sjis", "Windows-31J", "MS932", "csShiftJIS"])
def test_every_name_of_shift_jis_means_cp932(charset):
    assert codec_named(charset) == "cp932"
