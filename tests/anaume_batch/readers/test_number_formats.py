"""The expected texts are model-written, from the rules of ECMA-376."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from anaume_batch.readers.number_formats import BY_LOCALE, shown

DAY = 45296  # Friday, 5 January 2024.


@pytest.mark.parametrize(
    ("number", "code", "text"),
    [
        (7, "000", "007"),
        (1234, "000", "1234"),
        (600001, r"[<=999]000;[<=9999]000\-00;000\-0000", "060-0001"),
        (0.1 + 0.2, "General", "0.3"),
        (4901234567890, "General", "4901234567890"),
        (-7.0, "@", "-7"),
        (3, 'General"件"', "3件"),
        (2.675, "0.00", "2.68"),
        (0.5, "#.0#", ".5"),
        (-0.001, "0.0", "0.0"),
        (0.1234, "0.0%", "12.3%"),
        (-1234567, '"¥"#,##0;[Red]"¥"\\-#,##0', "¥-1,234,567"),
        (-1234.5, "#,##0.00\\ [$€-407]", "-1,234.50 €"),
        (0, '_ * #,##0_ ;_ * \\-#,##0_ ;_ * "-"_ ;_ @_ ', "-"),
        (1234567, "#,##0,", "1,235"),
        (1234.5, "0.00E+00", "1234.5"),
        (0.125, "# ?/?", "0.125"),
        (DAY, BY_LOCALE[14], "2024-01-05"),
        (DAY, BY_LOCALE[57], "R6.1.5"),
        (DAY, '[$-411]ggge"年"m"月"d"日"\\(aaa\\);@', "令和6年1月5日(金)"),
        (43600, '[$-ja-JP-x-gannen]ggge"年"', "令和元年"),
        (DAY, "dd.mm.yy", "05.01.24"),
        (DAY, "dddd, mmm d", "Friday, Jan 5"),
        (DAY, r"[$-F800]dddd\,\ mmmm\ dd\,\ yyyy", "2024-01-05"),
        (DAY + 0.5625, "YYYY-MM-DD HH:MM:SS", "2024-01-05 13:30:00"),
        (0.5625, "h:mm AM/PM", "1:30 PM"),
        (1.51, "[h]:mm", "36:14"),
        (61.25 / 86400, "mm:ss.00", "01:01.25"),
        (-3, "yyyy/m/d", "-3"),
    ],
)
def test_a_number_is_written_as_excel_shows_it(number, code, text):
    assert shown(number, code) == text


@given(st.floats() | st.integers(), st.text('0#?,.;%"[]\\_*ymdhsgeaE+-<=>$/@ ', max_size=12))
def test_no_format_fails_a_cell(number, code):
    assert isinstance(shown(number, code), str)
