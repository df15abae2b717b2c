"""The csv reader, on files as people save them."""

import gzip
from pathlib import Path

import numpy as np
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
    "thousands with spaces": SEMICOLONS.replace("1234", "1\u202f234").replace("-", "\u2212"),
    "bars": CLEAN.replace(",", "|"),
    "comments": "# 3 rows\n" + CLEAN.replace("\n", '\n# 1,2,3,4 "\n'),
    "a title above column numbers": CLEAN.replace("id,a,b,class", "Title\n,0,1,2"),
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
        ("Title\n,2020,2021,2022\nx,1,2,0\n", "could be the header, or a title"),
        (CLEAN + "Total,1235.875,305,2", 't.csv:5: the row "Total" looks like a sum'),
        ("id,a,b,class\nx,1,0\ny,2,1\n", "the header has 4 columns"),
        ("id,a,b,class\nx,1,0,\ny,2,1,\n", "t.csv:2: sample 0 has a NaN or no value in column 3"),
        ("id;a;class\nx;1.234;0\n", "may mark decimals or thousands"),
        (CLEAN.replace("1.5,-2,1", "?,?,?"), 't.csv:2: "?" in column 1'),
        (gzip.compress(CLEAN.encode(), mtime=0), "is compressed"),
        ("id,a,b\n", "has no row of numbers"),
        (CLEAN.encode("utf-16"), "is not UTF-8 text"),
    ],
)
def test_faults_name_the_line_and_the_cause(contents, expected):
    Path("t.csv").write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    assert expected in fault(table())


def features(settings):
    fixed = "data_filename: 't.csv' disable_labels: true disable_responses: true"
    return files_reader("csv", f"{fixed} replace_nan {{ value: 9 }} {settings}")


HEADER = "has_header: true"
WRITTEN = {
    "semicolons, one column": ("p;0,5\nq;7,75\n", "skip_cols: 1", [[0.5], [7.75]]),
    "tabs and thousands": ("p\t3,000.5\nq\t4,100.25\n", "skip_cols: 1", [[3000.5], [4100.25]]),
    "a comma in the header": ("n;size, m\np;2\nq;0,5\n", f"skip_cols: 1 {HEADER}", [[2], [0.5]]),
    "spaces in names": ("Run 7\ncase 1, 4\ncase 2, 5\n", "skip_cols: 1", [[4], [5]]),
    "one column of decimal commas": ("0,5\n7,75\n", "decimal_mark: ','", [[0.5], [7.75]]),
    "the same with a separator": ("0,5\n7,75\n", "separator: ';'", [[0.5], [7.75]]),
    "thousands, as stated": ("3.000;1\n4.100;2\n", "decimal_mark: ','", [[3000, 1], [4100, 2]]),
    "three decimals": ("3.125,1\n4.100,2\n", "", [[3.125, 1], [4.1, 2]]),
    "a sparse last column": ("u,v\n5,\n6,\n7,8\n", "", [[5, 9], [6, 9], [7, 8]]),
    "the same without a header": ("5,\n6,\n7,8\n", "", [[5, 9], [6, 9], [7, 8]]),
    "an empty last column": ("u,v\n5,\n6,\n", HEADER, [[5, 9], [6, 9]]),
    "a gap in the only column": ('u\n""\n6\n', HEADER, [[9], [6]]),
    "words for values": ("u,v,w\nTrue,<NA>,NULL\nFALSE,None,nan\n", "", [[1, 9, 9], [0, 9, 9]]),
    "an index alone in its row": (",u,v\n0,,\n1,5,6\n", "skip_cols: 1", [[9, 9], [5, 6]]),
    "the same under column numbers": (",0,1\n0,,\n1,5,6\n", "skip_cols: 1", [[9, 9], [5, 6]]),
    "a name alone in its row": ("p,,\nq,5,6\n", "skip_cols: 1 has_header: false", [[9, 9], [5, 6]]),
    "column numbers": ("0,1\n5,6\n", HEADER, [[5, 6]]),
    "a sample like column numbers": ("0,1\n5,6\n", "has_header: false", [[0, 1], [5, 6]]),
}


@pytest.mark.parametrize("kind", WRITTEN)
def test_tables_as_programs_write_them(kind):
    text, settings, expected = WRITTEN[kind]
    Path("t.csv").write_text(text)
    assert seen(features(settings)).tolist() == expected


@pytest.mark.parametrize(("delimiter", "settings"), [(" ", ""), (",", HEADER), ("\t", HEADER)])
def test_savetxt_with_a_header_and_a_footer(delimiter, settings):
    array = np.array([[0.1, -2], [3e-9, 4]])
    np.savetxt("t.csv", array, delimiter=delimiter, header="run 7 of 8\nu v", footer="2 2")
    np.testing.assert_array_equal(seen(features(settings)), array)


@pytest.mark.parametrize(
    ("text", "settings", "expected"),
    [
        ("0,1\n5,6\n", "", "t.csv:1: this could be a sample, or a header of column numbers"),
        ("id,0,1\np,5,6\n", "skip_cols: 1", "Set has_header to true or false"),
        (",u,v\n0,5,6\n1,7,8\n", "", "Set skip_cols: 1"),
        ("p,,\nq,5,6\n", "skip_cols: 1", "t.csv:1: this could be a title, or a sample"),
        ("u,v\n5,6\n,\n7,8\n", "", "t.csv:3: this could be a blank row, or a sample"),
        ("400,410,420\n" + "0.5,1,2\n" * 3, "", "Set has_header to true or false"),
        ("a,a,b\n0,1,0\n" + "0.5,1,2\n" * 3, "", "t.csv:2: this could be a sample, or a second"),
        ("5::6\n", "separator: '::'", "Use one letter"),
    ],
)
def test_an_ambiguous_table_is_asked_about(text, settings, expected):
    Path("t.csv").write_text(text)
    assert expected in fault(features(settings))


def test_negative_columns_count_from_the_end():
    Path("t.csv").write_text("5,0,6,7\n8,1,9,10\n")
    settings = "data_filename: 't.csv' label_col: -3 response_col: -2"
    fields = seen(files_reader("csv", settings), "samples labels responses")
    assert [field.tolist() for field in fields] == [[[5, 7], [8, 10]], [[1, 0], [0, 1]], [[6], [9]]]
    assert "label_col is -5" in fault(files_reader("csv", settings.replace("-3", "-5")))


def test_tables_with_their_columns_in_two_orders_are_refused():
    Path("t.csv").write_text("u,v\n5,6\n")
    Path("other.csv").write_text("v,u\n6,5\n")
    other = features("").replace("t.csv", "other.csv").replace('"train"', '"test"')
    assert 'the column "v" where the reader before it has "u"' in fault(features("") + other)
