import numpy as np
import pytest

from haarvest.ensemble.table_reader import read_table
from haarvest.errors import DatasetError, ParameterError

ROWS = [["1.5", "1200.25", "cat"], ["-2", "?", "dog"], ["0.25", "7", "cat"], ["3e2", "8", "dog"]]
EXPECTED = np.array([[1.5, 1200.25], [-2, np.nan], [0.25, 7], [300, 8]])
BODY = "".join(",".join(row) + "\n" for row in ROWS)
CSV = "a,b,class\n" + BODY


def read_text(tmp_path, text, target="-1", **options):
    path = tmp_path / "table.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_table(path, target, **options)


VARIANTS = {
    "header": CSV,
    "no-header": BODY,
    "bom-crlf": "\ufeff" + CSV.replace("\n", "\r\n"),
    "tabs": CSV.replace(",", "\t"),
    "bars": CSV.replace(",", " | "),
    "aligned": "  " + BODY.replace(",", " \t "),
    "decimal-commas": CSV.replace(",", ";").replace(".", ","),
    "thousands-commas": CSV.replace("1200.25", '"1,200.25"'),
    "thousands-points": CSV.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
    "thousands-spaces": CSV.replace("1200", "1\N{NO-BREAK SPACE}200"),
    "minus-sign": CSV.replace("-", "\N{MINUS SIGN}"),
    "missing-spelling": CSV.replace("?", "N/A"),
    "title": "Measurements of 2024\nsecond title,,\n\n" + CSV,
    "separator-line": "sep=;\n" + CSV.replace(",", ";"),
    "empty-rows": CSV.replace("dog\n", "dog\n\n,,\n"),
    "trailing-delimiters": CSV.replace("\n", ",\n"),
    "repeated-header": CSV.replace("0.25,7", "a,b,class\n0.25,7"),
    "row-numbers": ",a,b,class\n" + "".join(f"{index},{','.join(row)}\n" for index, row in enumerate(ROWS)),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_variants_give_the_same_table(tmp_path, name):
    table = read_text(tmp_path, VARIANTS[name])
    np.testing.assert_array_equal(table.features, EXPECTED)
    assert table.labels.tolist() == ["cat", "dog", "cat", "dog"]


@pytest.mark.parametrize("target", ["class", "Class", "3", "-1"])
def test_target_is_a_name_or_a_position(tmp_path, target):
    table = read_text(tmp_path, CSV, target, ignored=["a"])
    assert (table.labels.name, table.features.columns.tolist()) == ("class", ["b"])


def test_numbered_header_is_not_a_sample(tmp_path):
    text = "1 2 3 4\n5 9 7 1\n8 3 4 1.0\n"
    assert read_text(tmp_path, text).labels.tolist() == ["1", "1"]
    assert len(read_text(tmp_path, text, has_header=False).labels) == 3


def test_text_columns_and_labels(tmp_path):
    text = "name,color,label\nA,red,NA\nB,blue,yes\nC,red,?\nD,?,Yes\n"
    table = read_text(tmp_path, text)
    assert table.features.to_dict("list") == {"color=blue": [0, 1, 0], "color=red": [1, 0, 0]}
    assert table.labels.tolist() == ["NA", "yes", "Yes"]
    assert table.notes == [
        "rows with no label are left out: 1, from line 4",
        "column name is left out: it has 4 distinct text values",
        "the labels 'yes' and 'Yes' (line 5) count as different classes",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no columns"),
        ("a,b\n", "fewer than 2 rows"),
        (CSV.encode("utf-16"), "UTF-8"),
        (CSV + "1,2\n", "csv:6: has 2 fields; expected 3"),
        (CSV + "1,2,cat,4\n", "csv:6: has 4 fields"),
        (CSV + '1,2,"cat\n3,4,dog\n', "csv:6: .*quot"),
        ("1,2\n" + BODY, "csv:1: has 2 fields"),
        (CSV.replace("-2", "#DIV/0!"), "csv:3: '#DIV/0!' in column a is not a number"),
        (CSV.replace("-2", "inf"), "csv:3: has an infinite value"),
        (BODY.replace("1.5", "about 2"), "csv:1: 'about 2' is not a number"),
        (CSV.replace("1200.25", '"1,200"'), "csv:2: '1,200' in column b may have a decimal comma"),
        ("a,class\n$3,x\n$4,y\n", "csv:2: .* is not a number"),
        ("a,class\n3 kg,x\n4 kg,y\n", "no feature columns"),
    ],
)
def test_bad_table_is_rejected(tmp_path, text, message):
    with pytest.raises(DatasetError, match=message):
        read_text(tmp_path, text)


@pytest.mark.parametrize("target", ["0", "4", "-4", "species"])
def test_unknown_target_lists_the_columns(tmp_path, target):
    with pytest.raises(ParameterError, match=r"\(a, b, class\), or a position from 1 to 3"):
        read_text(tmp_path, CSV, target)


@pytest.mark.parametrize(
    ("name", "target", "expected"),
    [
        ("breast-cancer-wisconsin.data", "11", (699, 10, 2, 16)),
        ("ionosphere.csv", "-1", (351, 34, 2, 0)),
        ("letter-recognition.data", "1", (20000, 16, 26, 0)),
        ("sat.trn", "-1", (4435, 36, 6, 0)),
        ("sat.tst", "37", (2000, 36, 6, 0)),
        ("sonar.csv", "-1", (208, 60, 2, 0)),
        ("spambase.data", "-1", (4601, 57, 2, 0)),
    ],
)
def test_uci_tables(data_directory, name, target, expected):
    features, labels, notes = read_table(data_directory / "tables" / name, target)
    assert (*features.shape, labels.nunique(), features.isna().to_numpy().sum()) == expected
    assert not notes


def test_a_missing_numeric_label_is_not_a_class(tmp_path):
    table = read_text(tmp_path, "a,class\n5,0\n3,NA\n8,1\n2,0\n")
    assert table.labels.tolist() == ["0", "1", "0"]
    assert table.notes == ["rows with no label are left out: 1, from line 3"]
    assert read_text(tmp_path, "a,class\n5,none\n3,soft\n8,none\n").labels.tolist() == ["none", "soft", "none"]


def test_unknown_target_without_a_header_lists_the_positions(tmp_path):
    with pytest.raises(ParameterError, match="no column names, so target='0' must be a position from 1 to 2"):
        read_text(tmp_path, "5,x\n3,y\n8,x\n", "0")


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ('size,"a;b"\n1.5,"c;d"\n3.5,"e;f"\n', ["c;d", "e;f"]),
        ('size;a,b\n1,5;5" disk\n3,5;3" disk\n', ['5" disk', '3" disk']),
    ],
)
def test_quotation_marks_decide_between_delimiters(tmp_path, text, labels):
    table = read_text(tmp_path, text)
    assert (table.features["size"].tolist(), table.labels.tolist()) == ([1.5, 3.5], labels)


@pytest.mark.parametrize("separator", ["|", ";"])
def test_a_separator_within_values_is_not_the_delimiter(tmp_path, separator):
    text = "size,genre,class\n" + "5,a|b,x\n3,a|c,y\n8,a|b,x\n2,a|c,y\n".replace("|", separator)
    table = read_text(tmp_path, text)
    assert table.labels.tolist() == ["x", "y", "x", "y"]
    assert table.features.columns.tolist() == ["size", f"genre=a{separator}b", f"genre=a{separator}c"]


def test_composed_and_decomposed_accents_are_one_value(tmp_path):
    table = read_text(tmp_path, "a,cate\u0301gorie\n5,th\u00e9\n3,eau\n8,the\u0301\n", "cate\u0301gorie")
    assert table.labels.tolist() == ["th\u00e9", "eau", "th\u00e9"]


def test_label_with_a_no_break_space_is_one_class(tmp_path):
    (tmp_path / "table.csv").write_text("x,y\n5,red car\n3,red\xa0car\n9,bus\n1,bus\n", "utf-8")
    table = read_table(tmp_path / "table.csv", "y")
    assert (table.labels.tolist(), table.notes) == (["red car", "red car", "bus", "bus"], [])
