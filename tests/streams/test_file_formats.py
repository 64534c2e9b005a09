"""The file formats of tables, and the files that are refused."""

import bz2
import gzip
import io
import lzma
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import regret
from streams import files, sheet
from streams.preparing import prepare
from tests.conftest import predictions, study

TABLE = pl.DataFrame(
    {"a": [6.0, 8.2, 0.0, 2.8, 5.5], "b": [5.0, 3.0, 1.1, 2.5, 0.0], "y": [7.9, 18.6, 19.4, 3.4, 2]}
)


def zipped(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def lines(rows, separator=" "):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows).encode()


def arff(frame, sparse=False):
    head = "% Made up.\n@RELATION t\n" + "".join(f"@attribute '{c}' real\n" for c in frame.columns)
    if not sparse:
        return f"{head}\n@data\n".encode() + lines(frame.rows(), ",")
    pairs = ([f"{i} {v}" for i, v in enumerate(row) if v] for row in frame.rows())
    return (head + "@data\n" + "".join("{" + ", ".join(row) + "}\n" for row in pairs)).encode()


def libsvm(frame):
    return lines([y, *(f"{i}:{v}" for i, v in enumerate(x, 1) if v)] for *x, y in frame.rows())


def in_memory(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


def with_row_names(frame, separator):
    rows = ([f'"r{number}"', *row] for number, row in enumerate(frame.rows()))
    return lines([[f'"{name}"' for name in frame.columns], *rows], separator)


def csv(frame, **options):
    return frame.write_csv(**options).encode()


def aligned(rows):
    return lines([f"{cell:>12}" for cell in row] for row in rows)


# Each entry has a file name, a function that writes the content, and the `target` option.
FORMATS = [
    ("t.csv", csv, "y"),
    ("t.csv", csv, "last"),
    ("t.csv.gz", lambda f: gzip.compress(csv(f)), "y"),
    ("t.bz2", lambda f: bz2.compress(libsvm(f)), None),
    ("t.arff.xz", lambda f: lzma.compress(arff(f)), "y"),
    ("t.zip", lambda f: zipped({"README": "", "d/t.csv": csv(f), "__MACOSX/._t.csv": ""}), "y"),
    ("t.zip", lambda f: zipped({"t.parquet": in_memory(f.write_parquet)}), "y"),
    ("t.arff", arff, "y"),
    ("t.arff", lambda f: arff(f, sparse=True), "y"),
    ("t.libsvm", libsvm, "y"),
    ("t.data", lambda f: csv(f, include_header=False), "last"),
    ("t.data", lambda f: csv(f, include_header=False, separator=";", decimal_comma=True), "-1"),
    ("t.dat", lambda f: b"Made up, with 2 words\n\n" + aligned(f.rows()), "last"),
    (
        "t.txt",
        lambda f: b"How y goes with all of the rest\n" + aligned([f.columns, *f.rows()]),
        "y",
    ),
    ("t.txt", lambda f: lines([["#", *f.columns], *f.rows()]), "y"),
    ("t.txt", lambda f: b"Data: 1 response (y)\n" + lines([["Data:", *f.columns], *f.rows()]), "y"),
    ("t.txt", lambda f: with_row_names(f, " "), "y"),
    ("t.tsv", lambda f: with_row_names(f, "\t"), "y"),
    ("t.jsonl", lambda f: f.write_ndjson().encode(), "y"),
    ("t.xlsx", lambda f: in_memory(f.write_excel), "y"),
    ("t.xlsx", lambda f: in_memory(lambda to: f.write_excel(to, include_header=False)), "last"),
]


def table(name, content, target="y"):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return prepare("t", files.read(Path(name), target), target or "1")


@settings(max_examples=4, phases=[Phase.generate])
@given(st.integers(0, 2**32 - 1), st.integers(2, 5), st.integers(6, 25))
def test_a_random_table_gives_the_same_predictions_in_every_format(seed, width, rows):
    rng = np.random.RandomState(seed)
    values = (rng.normal(size=(rows, width + 1)) * 10.0 ** rng.randint(0, 4, width + 1)).round(2)
    values[1:, :-1] *= rng.rand(rows - 1, width) > 0.2
    frame = pl.DataFrame(values + 0.0, schema=[*"abcde"[:width], "y"])
    chosen = {"learners": "linear,knn_v5", "steps": rows - 1}
    expected = study(data=frame, target="y", **chosen).steps
    for name, write, target in FORMATS:
        Path(name).write_bytes(write(frame))
        found = study(data=name, target=target, **chosen).steps
        assert found["prediction"].equals(expected["prediction"]), (name, target)
        assert set(found["dataset"]) == {"t"}


@settings(max_examples=300)
@given(st.sampled_from(FORMATS), st.data())
def test_a_damaged_file_is_read_or_refused(form, data):
    name, write, target = form
    content = bytearray(write(TABLE))
    pieces = st.sampled_from([*(bytes([c]) for c in b"\0\n\"', :;{}?-e9@%#\xff"), b"", b"9" * 12])
    for _ in range(data.draw(st.integers(1, 4))):
        at = data.draw(st.integers(0, 9999)) % (len(content) + 1)
        content[at : at + data.draw(st.integers(0, 8))] = data.draw(pieces)
    try:
        stream = table(name, content, target).online(1, 5)
    except regret.InputError as error:
        assert str(error)
    else:
        assert np.isfinite(stream.X).all()
        assert np.isfinite(stream.y).all()


@pytest.mark.parametrize(
    ("name", "pack"),
    [
        ("t.csv.gz", gzip.compress),
        ("t.csv.xz", lambda data: lzma.compress(data, preset=0)),
        ("t.zip", lambda data: zipped({"t.csv": data})),
        ("t.xlsx", lambda data: zipped({"xl/sharedStrings.xml": data})),
    ],
)
def test_an_archive_that_unpacks_past_the_limit_is_refused_using_little_memory(
    monkeypatch, name, pack
):
    monkeypatch.setattr(sheet, "MAX_BYTES", 20_000_000)
    packed = pack(b"1,2\n" * 5_000_001)
    tracemalloc.start()
    with pytest.raises(regret.InputError, match="over the limit"):
        table(name, packed)
    _, most = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert most < 10_000_000


def test_a_small_file_that_expands_to_too_many_cells_is_refused():
    with pytest.raises(regret.InputError, match="2,000,000,001 columns"):
        table("t.libsvm", "1 1:1 2000000000:1\n")
    with pytest.raises(regret.InputError, match="cells"):
        table("t.libsvm", "1 1999:1\n" * 200_000)
    with xlsxwriter.Workbook(buffer := io.BytesIO()) as book:
        page = book.add_worksheet()
        page.write_row(0, 0, ["x", "y"])
        page.write(1_000_000, 1500, 1)
    with pytest.raises(regret.InputError, match="cells"):
        table("t.xlsx", buffer.getvalue())


def test_an_arff_file_declares_its_categories_gaps_and_dates():
    text = (
        "@relation t\n@attribute grade {1,2,'very high'}\n@attribute code {10,20}\n"
        "@attribute n integer\n@attribute day date 'yyyy-MM-dd'\n@attribute y numeric\n@data\n"
        "1,10,2.5,2024-02-01,1\n'very high',20,?,2024-02-13,2\n{2 4, 3 2024-02-14, 4 3}\n"
    )
    stream = table("t.arff", text).online(1, 3)
    assert stream.columns == ("n", "day", "grade=1", "code=10", "grade=very high", "code=20")
    assert stream.X[:, :3].tolist() == [[2.5, 19754, 1], [2.5, 19766, 0], [4, 19767, 1]]


def test_columns_with_no_header_are_named_by_position_and_hidden_from_a_model(ask, server):
    Path("t.data").write_text('9.5 1 "a b"\n8.5\t2 c\n7.5 3 c\n')
    results = ask(data="t.data", target=1, exclude="3", steps=2)
    assert predictions(results, "last").tolist() == [9.5, 8.5]
    assert "no header" in results.notes[1]
    assert server.seen[0].prompt.endswith("Feature 0: 1.0\nOutput: 9.5\n\nFeature 0: 2.0\nOutput:")


def test_a_header_of_numbers_stays_a_header():
    assert table("t.csv", ",0,1,2\n0,5,6,7\n1,8,9,2\n", "2").frame.rows() == [(5, 6, 7), (8, 9, 2)]
    assert table("t.csv", "2019,2020\n1,2\n3,4\n", "2020").frame.rows() == [(1, 2), (3, 4)]
    assert table("t.csv", "1.5,3,7\n4,5,6\n", "x3").frame.rows() == [(1.5, 3, 7), (4, 5, 6)]
    assert table("t.csv", "1.5,3,7\n4,3,6\n", "3").frame.height == 2


@pytest.mark.parametrize(
    ("name", "content", "target", "message"),
    [
        ("t.csv", "1,3,7\n4,5,6\n", "3", "could be a header or an example.*x3"),
        ("t.csv", "land,2019,2020,2021\nA,1.5,2,7\nB,4,5,6\n", "last", "could be a header"),
        ("t.csv", 'a,b,y\n1.590,"1,4",0\n2.100,"2,3",1\n', "y", "'1.590' may have a decimal"),
        ("t.csv", "d,y\n13/01/68,1\n13/01/71,2\n", "y", "either century"),
        ("t.json", '{"a":{"0":1},"y":{"0":2}}', "y", "one object for each row"),
        ("t.txt", "a t y\n1.5 A B 1\n2.5 A B 2\n3.5 C D 3\n", "y", "Row 2 has 4 values"),
        ("t.data", "1,2,7\n4,5,6\n", "y", "no header.*`target='last'`"),
        ("t.data", "1,2,7\n4,5,6\n", "4", "no column 4, because the table has only 3"),
        ("t.txt", "a b y\n1 2 3\n4   6\n7 8 9\n", "y", "Row 3 has 2 values.*NA"),
        ("t.csv", "x,y\n1,5,2\n3,5,3\n4,5,4\n", "y", "Row 2 has 3 values"),
        ("t.zip", zipped({"a.csv": "", "b.csv": ""}), "y", "'a.csv', 'b.csv'. Unpack"),
        ("t.tar.gz", gzip.compress(b"x"), "y", ".tar archive"),
        ("t.csv.gz", gzip.compress(b"x,y\n1,2\n" * 99)[:-9], "y", "Cannot read t.csv.gz"),
        ("t.arff", "@relation t\n@attribute y real\n@data\n1\n2,3\n", "y", "ARFF, after 1 rows"),
        (
            "t.arff",
            "@relation t\n@attributes a real\n@attribute y real\n@data\n1,2",
            "y",
            "malformed",
        ),
        ("t.libsvm", "1 2:1 1:1\n", "y", "not a valid LIBSVM"),
        ("t.libsvm", "1 1:1 2:1\n", "last", "comes first"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 9 else "",
)
def test_an_unreadable_file_is_refused_with_its_cause(name, content, target, message):
    with pytest.raises(regret.InputError, match=message):
        table(name, content, target)


@pytest.mark.parametrize(
    ("name", "content", "target", "rows"),
    [
        ("t.tsv", "1.5\t\t5\t4\n2.5\t\t6\t3\n", "3", [(1.5, 4, 5), (2.5, 3, 6)]),
        ("t.tsv", "1.5\t\t4\n\t2\t3\n", "last", [(1.5, None, 4), (None, 2, 3)]),
        ("t.data", "A,?,1\nB,2,2\nC,4,3\n", "last", [("A", None, 1), ("B", 2, 2), ("C", 4, 3)]),
        ("t.data", "null,3.5\n1,2\n2,4\n", "last", [(None, 3.5), (1, 2), (2, 4)]),
        ("t.data", "0,1,2\n5,7,6\n", "x3", [(0, 1, 2), (5, 7, 6)]),
        ("t.data", "1.5,2,\n3,4,\n", "last", [(1.5, 2), (3, 4)]),
        ("t.csv", ",0,1\n0,5,6\n1,8,7\n", "last", [(5, 6), (8, 7)]),
        ("t.csv", "90,92,94,fat\n1,5,2,7\n3,3,1,8\n", "last", [(1, 5, 2, 7), (3, 3, 1, 8)]),
        ("t.csv", "# y,a\n1,2\n3,<NA>\n", "y", [(2, 1), (None, 3)]),
        ("t.txt", "a y\n3 1 2\n5 3 4\n7 5 6\n", "y", [(1, 2), (3, 4), (5, 6)]),
        ("t.dat", "Model: y = b\nb 1.5\n\nData: y a\n\n1 2\n3 4\n", "y", [(2, 1), (4, 3)]),
        ("t.jsonl", '{"":0,"a":1,"y":2}\n{"":1,"a":3,"y":4}', "y", [(1, 2), (3, 4)]),
        ("t.zip", zipped({"d.txt": "a y\n1 2\n3 4", "d.names": ""}), "y", [(1, 2), (3, 4)]),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_no_row_or_column_is_lost_or_moved(name, content, target, rows):
    assert table(name, content, target).frame.rows() == rows


def test_an_arff_files_quoted_names_categories_and_date_formats_are_respected():
    text = (
        "@RELATION\tt\n@ATTRIBUTE\t'a numeric code'\t{NA,'-'}\n@attribute c{1,2}\n"
        '@attribute "sale date" date "dd/MM/yyyy"\n@attribute\ty\treal\n@data\n'
        "NA,1,01/02/2024,1\n'-',2,03/02/2024,2\n"
    )
    stream = table("t.txt", text).online(1, 2)
    assert stream.columns[:4] == ("sale date", "a numeric code=NA", "c=1", "a numeric code=-")
    assert stream.X[:, 0].tolist() == [19754, 19756]


def test_a_missing_value_mark_does_not_round_a_workbooks_numbers():
    with xlsxwriter.Workbook(buffer := io.BytesIO()) as book:
        page = book.add_worksheet()
        for number, row in enumerate([["a", "y"], [1.23456789e-12, 1], ["?", 2]]):
            page.write_row(number, 0, row)
    assert table("t.xlsx", buffer.getvalue()).frame["a"].to_list() == [1.23456789e-12, None]
