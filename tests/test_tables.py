"""The csv reader, on files as people save them."""

from pathlib import Path

import pytest
from samples import fault, files_reader, seen

CLEAN = "id,a,b,class\nx,1.5,-2,1\ny,1234.25,3e2,0\nz,0.125,7,1\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


def table(settings="separator: ',' has_header: true"):
    fixed = "data_filename: 't.csv' skip_cols: 1 label_col: -1 disable_responses: true"
    return files_reader("csv", f"{fixed} {settings}")


SAME = {
    "clean": CLEAN,
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR, and no last line end": CLEAN.replace("\n", "\r").strip(),
    "quotes": "\n".join('"' + line.replace(",", '","') + '"' for line in CLEAN.splitlines()),
    "text with separators": CLEAN.replace("y,", '"y, ""the""\nsecond",'),
    "spaces": CLEAN.replace(",", " , "),
    "semicolons and decimal commas": SEMICOLONS,
    "Excel's hint": "sep=;\n" + SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "thousands": CLEAN.replace("1234.25", '"1,234.25"'),
    "thousands with points": SEMICOLONS.replace("1234", "1.234"),
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n") + ",,,\n  \n",
    "a title": "Results, March 2024,,\n\n" + CLEAN,
    "a title with a number": "Run,7\n" + CLEAN,
    "separators at the ends": CLEAN.replace("\n", ",\n"),
    "a header of numbers": CLEAN.replace("id,a,b,class", ",0,1,2"),
}


@pytest.mark.parametrize("kind", SAME)
def test_a_table_reads_the_same_however_it_was_saved(kind):
    Path("t.csv").write_bytes(SAME[kind].encode())
    samples, labels = seen(table(), "samples labels")
    assert samples.tolist() == [[1.5, -2], [1234.25, 300], [0.125, 7]]
    assert labels.tolist() == [[0, 1], [1, 0], [0, 1]]


def test_columns_count_from_the_start_of_the_row():
    Path("t.csv").write_text("1 2 3\n0 5 0.5 6\n1 7 1.5 8\n")
    settings = "data_filename: 't.csv' skip_rows: 1 separator: ' ' response_col: 2"
    fields = seen(files_reader("csv", settings), "samples labels responses", ranks=2)
    assert [field.tolist() for field in fields] == [
        [[5, 6], [7, 8]],
        [[1, 0], [0, 1]],
        [[0.5], [1.5]],
    ]


def test_settings_settle_what_is_missing_or_ambiguous():
    Path("t.csv").write_text("x;1,234;;0\ny;5;NA;1\n")
    for mark, value in [(",", 1.234), (".", 1234)]:
        settings = f"decimal_mark: '{mark}' replace_nan {{ value: 9 }}"
        assert seen(table(settings)).tolist() == [[value, 9], [5, 9]]


@pytest.mark.parametrize(
    ("contents", "expected"),
    [
        (CLEAN.replace("3e2", "oops"), 't.csv:3: "oops" in column 2'),
        (CLEAN.replace("3e2", ""), "t.csv:3: sample 1 has a NaN or no value in column 2"),
        (CLEAN.replace("3e2,", ""), "t.csv:3: it has 3 cells, but most rows have 4"),
        (CLEAN.replace("1.5,-2,1", "1.5"), "t.csv:2: it has 2 cells"),
        (CLEAN.replace("7,1", "7,1.5"), "sample 2 of 't.csv' has the label 1.5"),
        (CLEAN.replace("1.5", '"1,5"'), "has both decimal marks"),
        ("id;a;class\nx;1,234;0\n", "may mark decimals or thousands"),
        ("Title\n,0,1,2\nx,1,2,0\n", "could be the header, or a title"),
        (CLEAN + "Total,1235.875,305,2", 't.csv:5: the row "Total" looks like a sum'),
        ("id,a,b,class\nx,1,0,\ny,2,1,\n", "the header has 4 columns"),
        ("id,a,b\n", "has no row of numbers"),
        (CLEAN.encode("utf-16"), "is not UTF-8 text"),
    ],
)
def test_faults_name_the_line_and_the_cause(contents, expected):
    Path("t.csv").write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    assert expected in fault(table())
