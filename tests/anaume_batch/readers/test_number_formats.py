import pytest
from hypothesis import given
from hypothesis import strategies as st

from anaume_batch.readers.number_formats import as_text

DAY = 45296  # 5 January 2024.


@pytest.mark.parametrize(
    ("number", "code", "text"),
    [
        (7, "000", "007"),
        (7.0, '"No."000', "No.007"),
        (1234, "000", "1234"),
        (7.5, "000", "7.5"),
        (9012345678, "0##########", "09012345678"),
        (600001, r"[<=999]000;[<=9999]000\-00;000\-0000", "060-0001"),
        (1234.5678, "#,##0", "1234.5678"),
        (1234567, "#,##0,", "1234567"),
        (1 / 3, "General", "0.3333333333333333"),
        (1.234567890123456e15, 0, "1234567890123456"),
        (1e-7, "0.00E+00", "0.0000001"),
        (0.1234, "0%", "0.1234"),
        (-5, "0;(0)", "-5"),
        (0, '#,##0;-#,##0;"-"', "0"),
        (3, 'General"件"', "3"),
        (2.25, "0.0 kg", "2.25"),
        (DAY, 14, "2024-01-05"),
        (DAY, 16, "2024-01-05"),
        (DAY, 56, "2024-01-05"),
        (DAY, '[$-411]ggge"年";@', "2024-01-05"),
        (DAY, "aaa", "2024-01-05"),
        (DAY + 0.5625, "m/d", "2024-01-05 13:30:00"),
        (DAY + 0.5625, "h:mm", "2024-01-05 13:30:00"),
        (DAY, "YYYY-MM-DD HH:MM:SS", "2024-01-05 00:00:00"),
        (0.5625, "h:mm AM/PM", "13:30:00"),
        (1.51, "[h]:mm", "36:14:24"),
        (61.25 / 86400, "mm:ss.00", "00:01:01.250"),
        (-3, "yyyy/m/d", "-3"),
        (20240105, "yyyy/m/d", "20240105"),
    ],
)
def test_a_number_keeps_its_value_however_it_is_shown(number, code, text):
    assert as_text(number, code) == text


@given(st.floats(allow_nan=False, allow_infinity=False), st.text("0#?,.%E+", max_size=12))
def test_no_format_for_numbers_changes_one(number, code):
    assert float(as_text(number, f"0{code}")) == number


@given(
    st.floats(allow_nan=False, allow_infinity=False) | st.integers(), st.text('0#?,.;%"[]\\_*ymdhsE<=9', max_size=12)
)
def test_no_format_fails_a_cell(number, code):
    assert any(map(str.isdigit, as_text(number, code)))
