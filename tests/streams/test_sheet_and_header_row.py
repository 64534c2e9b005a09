"""`sheet` and `header_row` let an odd file in, and its refusal names them."""

from pathlib import Path

import polars as pl
import pytest
import xlsxwriter

from regret import InputError
from streams import files
from streams.preparing import prepare

DATES = ["2024-01-01", "2024-01-02", "2024-01-03"]
ROWS = [[date, price] for date, price in zip(DATES, (50, 51, 53), strict=True)]
LINES = "".join(f"{date},{price}\n" for date, price in ROWS)


def targets(name, target, **options):
    return prepare("t", files.read(Path(name), target, **options), target).frame[:, -1].to_list()


def workbook(**sheets):
    with xlsxwriter.Workbook("t.xlsx") as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return "t.xlsx"


def test_a_line_that_describes_the_series_need_not_be_taken_for_the_header():
    above = [[], ["TEA", "Price of tea"], [], ["Frequency: daily"]]
    name = workbook(Sheet=[*above, ["day", "TEA"], *ROWS])
    with pytest.raises(InputError, match="`header_row`"):
        targets(name, "TEA")
    assert targets(name, "TEA", header_row=5) == [50, 51, 53]


def test_a_sheet_is_chosen_by_its_name_or_its_position():
    name = workbook(Contents=[["Sheet", "About"], ["Data", "Tea"]], Data=[["day", "tea"], *ROWS])
    with pytest.raises(InputError, match="`sheet='Data'`"):
        targets(name, "last")
    assert targets(name, "last", sheet="data") == targets(name, "last", sheet="2") == [50, 51, 53]
    with pytest.raises(InputError, match="Did you mean 'Data'"):
        targets(name, "last", sheet="Date")


@pytest.mark.parametrize(
    ("above", "target", "header_row"),
    [
        ("Price,Close\nTicker,ZZZ\nDate,\n", "Close", 1),
        ("day,area\n,m2\n", "area", 1),
        ("a note\n" * 120 + "day,y\n", "y", 121),
    ],
    ids=["tickers", "units", "long preamble"],
)
@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_an_odd_header_is_refused_until_its_row_is_given(above, target, header_row, separator):
    Path("t.csv").write_text((above + LINES).replace(",", separator))
    with pytest.raises(InputError, match="`header_row`"):
        targets("t.csv", target)
    assert targets("t.csv", target, header_row=header_row) == [50, 51, 53]


def test_a_given_header_may_be_numbers_between_spaces():
    Path("t.txt").write_text("2001 2002 2003\n1 2 3\n4 5 6\n")
    assert targets("t.txt", "2002", header_row=1) == [2, 5]


def test_a_header_row_that_cannot_apply_is_refused():
    pl.DataFrame({"x": [1, 2], "y": [3, 4]}).write_parquet("t.parquet")
    with pytest.raises(InputError, match="`header_row` does not apply"):
        targets("t.parquet", "y", header_row=1)
    Path("t.csv").write_text("day,y\n" + LINES)
    with pytest.raises(InputError, match="a row that is empty"):
        targets("t.csv", "y", header_row=9)
