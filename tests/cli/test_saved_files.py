"""A file as people really save it gives the clean file's model and predictions, or the cause."""

import re
from pathlib import Path

import numpy as np
import pytest

from gpustump import AdaBoostClassifier, load

pd = pytest.importorskip("pandas")

FIT = "fit --target outcome --holdout 0 --n-estimators 15 --out model.json"


def each_line(change):
    return lambda text: "".join(change(line) + "\n" for line in text.splitlines())


def header(change):
    return lambda text: change(text.partition("\n")[0]) + "\n" + text.partition("\n")[2]


def european(text):
    return text.replace(",", ";").replace(".", ",")


def grouped(text, mark):
    return re.sub(r"\b(\d{2,3})(\d00)\b", rf"\1{mark}\2", text)


def quoted(line, separator=","):
    return separator.join(f'"{cell}"' for cell in line.split(","))


SAVED_AS = {
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "bars": lambda text: text.replace(",", "|"),
    "decimal commas": european,
    "quoted decimal commas": each_line(lambda line: quoted(line).replace(".", ",")),
    "thousands points": lambda text: grouped(european(text), "."),
    "thousands spaces": lambda text: grouped(european(text), "\u00a0"),
    "thousands commas": each_line(lambda line: grouped(quoted(line), ",")),
    "quotes after spaces": each_line(lambda line: quoted(line, ", ")),
    "quotes after several spaces": each_line(lambda line: quoted(line, ",   ")),
    "spaces around cells": lambda text: text.replace(",", " , "),
    "BOM and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "mixed line ends": lambda text: text.replace("\n", "\r\n", 5),
    "question marks": lambda text: text.replace(",,", ",?,"),
    "NA": lambda text: text.replace(",,", ",NA,"),
    "blank rows": lambda text: "\n" + text.replace("\n", "\n\n  \n,,,,,,,,,\n", 3) + ",,,,,,,,,\n",
    "header in capitals": header(str.upper),
    "header in words": header(lambda line: line.replace("_", " ").title()),
    "title": lambda text: "Loans, by outcome; 2024\n\n" + text,
    "padded title that names the target": lambda text: "Target,outcome,,,,,,,,\n" + text,
    "note below": lambda text: text + "\nSource: the bank, 2024, a, b, c, d, e, f, g, h, i, j\n",
    "padded totals": lambda text: text + "Total,1,2,,,,,,,\n,,,,,,,,,\nUnaudited,,,,,,,,,\n",
    "row counter": lambda text: "".join(
        f"{number or 'row'},{line}\n" for number, line in enumerate(text.splitlines())
    ),
    "separator line": lambda text: "sep=;\n" + european(text),
    "empty last column": each_line(lambda line: line + ","),
    "separator after the header only": header(lambda line: line + ","),
    "pandas index": lambda text: "".join(
        f"{number or ''},{line}\n" for number, line in enumerate(text.splitlines())
    ),
}
FOOTERS = ("note below", "padded totals")


def fit_in_python(path):
    X = pd.read_csv(path)
    y = X.pop("outcome")
    return AdaBoostClassifier(15, backend="numpy").fit(X, y), X


@pytest.mark.parametrize("form", SAVED_AS)
def test_fit_and_predict_agree_with_pandas_on_the_clean_file(cli, write, loans, form):
    expected, X = fit_in_python(loans)
    expected.save("python.json")
    path = write("saved.csv", SAVED_AS[form](loans.read_text()))

    cli(FIT, path)
    scores = load("model.json").decision_function(X.to_numpy())
    np.testing.assert_array_equal(scores, expected.decision_function(X))

    result = cli("predict python.json", path)
    assert ("after the end" in result.err) if form in FOOTERS else (result.err == "")
    probabilities = np.array(result.column("probability_repaid"), float)
    np.testing.assert_array_equal(probabilities, expected.predict_proba(X)[:, 1])


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (["1,a,x", "2,b", "3,b,y"], "data row 2 of t.csv does not have 3 cells: '2,b'"),
        (["1,a,x", "2,b,c,y"], "data row 2 of t.csv does not have 3 cells: '2,b,c,y'"),
        (["1,a,x"] * 150 + ["2,b,c,d,e,y"], "at line 152: a row has more cells"),
        (["1,a,x", '2,"b,y', '3,"a",x', "4,b,y"], "at line 3: a quote is never closed"),
        (["1,a,x", "2,b,y", '3,a,"x', "4,b,y"], "data row 3 of t.csv does not have 3 cells"),
        (
            ["1,a,x", "2,b,y", "#DIV/0!,a,x"],
            "'n' has '#DIV/0!' in data row 3, which is not a number",
        ),
        (["12%,a,x", "15,b,y", "9,b,y"], "'n' has '12%' in data row 1"),
        ([f"{n} kg,a,x" for n in range(30)] + ["heavy,b,y"], "'n' has 'heavy' in data row 31"),
        (["unknown,a,x"] * 60 + [f"{n},b,y" for n in range(20)], "'n' has 'unknown'"),
        (['"1,234",a,x', "15,b,y"], "depends on the decimal mark; give --decimal"),
        (["01/02/2024,a,x", "03/04/2024,b,y"], "order of day and month; give --date-order"),
        (["1/3/24,a,x", "2/1/24,b,y"], "give --date-order"),
        (["2024-02-30,a,x", "2024-01-01,b,y"], "'2024-02-30' in data row 1, which is not a date"),
        (["1,a,yes", "2,b,Yes.", "3,a,no"], "'yes', 'Yes.', which look like one class"),
        (["1,a,x", "2,b,x"], "needs rows of at least two classes"),
        (["1,a,0.5", "2,b,1.5"], "the default for a target with fractions"),
        (["1,a,", "2,b,"], "the target 'outcome' has no values"),
        ([], "t.csv has no data rows"),
    ],
)
def test_a_fault_is_named(cli, write, rows, cause):
    write("t.csv", ["n,t,outcome", *rows])
    assert cause in cli.error(FIT, "t.csv")
    assert not Path("model.json").exists()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.csv", "", "t.csv is empty"),
        ("t.csv", ",,\n,,\n", "t.csv is empty"),
        ("t.csv", "a,a,outcome\n1,2,x\n", "columns 1, 2 are all named 'a'"),
        ("t.csv", "a,outcomes\n1,x\n", "did you mean 'outcomes'?"),
        ("t.csv", "1,2,x\n3,4,y\n", "give the target's column number, from 1 to 3"),
        ("t.csv", "outcome\nx\ny\n", "no column to learn from"),
        ("t.csv", "a," * 20_000 + "outcome\n", "reads at most 20,000"),
        ("t.xlsx", "PK", "save the sheet as CSV"),
        ("t.parquet", "PAR1 and then nothing", "cannot read t.parquet"),
        ("t.parquet", {"a": [[1], [2]], "outcome": [0, 1]}, "'a' holds nested values"),
    ],
    ids=range(10),
)
def test_an_unusable_file_is_named(cli, write, name, content, cause):
    write(name, content)
    assert cause in cli.error(FIT, name)


@pytest.mark.parametrize(("mark", "values"), [("point", "1.234 to 2.5"), ("comma", "1234 to 2500")])
def test_a_point_among_semicolons_needs_the_decimal_option(cli, write, mark, values):
    write("t.csv", ["n;outcome", "1.234;x", "2.500;y"])
    assert "give --decimal" in cli.error(FIT, "t.csv")
    assert cli(FIT, "t.csv", "--decimal", mark).line("n") == f"number {values}"


@pytest.mark.parametrize(
    ("first", "last", "options"),
    [
        ("2024-01-02", "2024/03/04", []),
        ("2024-01-01T23:30:00-02:00", "2024-03-04 10:00Z", []),
        ("02.01.2024", "04.03.2024", []),
        ("2 Jan 2024", '"March 4, 2024"', []),
        ("1/2/2024 3:04 PM", "3/4/2024", ["--date-order", "mdy"]),
        ("02/01/2024", "04-03-2024", ["--date-order", "dmy"]),
        ("02/01/2024", "13/02/2024,x\n04/03/2024", []),
        ("01/02/2024", "02/13/2024,x\n03/04/2024", []),
    ],
)
def test_dates_are_read_however_they_are_written(cli, write, first, last, options):
    write("t.csv", ["day,outcome", f"{first},x", f"{last},y"])
    assert cli(FIT, "t.csv", *options).line("day") == "date 2024-01-02 to 2024-03-04"


def test_quoted_cells_may_hold_separators_quotes_and_line_breaks(cli, write):
    write("t.csv", ['"the\nnote",n,outcome', '"a, ""b""\nc",1,x', '"d\ne",2,y'])
    cli(FIT, "t.csv")
    schema = load("model.json").model_.features.schema
    assert schema.names == ("the\nnote", "n")
    assert schema.categories[0].labels == ('a, "b"\nc', "d\ne")


@pytest.mark.parametrize(
    ("lines", "names"),
    [
        (["3,1,3", "5,2,4", "6,3,3"], ("column1", "column2")),
        (["a,c,x", "a,d,y", "b,c,x"], ("column1", "column2")),
        (["My table", "1,5;2,5;x", "3,5;4,5;y"], ("column1", "column2")),
        (["n,m,outcome", "1,2,x", "3,4,y"], ("n", "m")),
        (["t,u,outcome", "a,c,x", "a,d,y"], ("t", "u")),
        (["0,1,2", "1.5,2,1", "3.5,4,0"], ("0", "1")),
    ],
)
def test_a_column_number_is_a_target_with_or_without_a_header(cli, write, lines, names):
    cli("fit --target 3 --holdout 0 --out model.json", write("t.csv", lines))
    assert tuple(load("model.json").feature_names_in_) == names


@pytest.mark.parametrize(
    "name", ["t[1].csv", "t?.csv", "t*.csv", "o'b.csv", "outcome=z/t.csv", "Ж.csv"]
)
def test_a_path_means_that_file_alone(cli, write, name):
    write("t1.csv", ["n,outcome", "100,x", "200,y"])
    write(name, ["n,outcome", "1,x", "2,y"])
    result = cli(FIT, name)
    assert result.line("n") == "number 1 to 2"
    assert result.line("outcome") == "target 'x' (1), 'y' (1)"


@pytest.mark.parametrize("name", ["*.csv", "file://loans.csv", "nothing://loans.csv"])
def test_a_pattern_or_url_is_not_followed(cli, loans, name):
    assert "does not exist; give the path of one local" in cli.error(FIT, name)


@pytest.mark.parametrize(
    ("name", "target", "n_rows", "column", "reading"),
    [
        ("bank-additional.csv", "y", "4,119", "euribor3m", "number 0.635 to 5.045"),
        ("student-mat.csv", "G3", "395", "G1", "number 3 to 19"),
        ("breast-cancer-wisconsin.data", "11", "699", "column7", "number 16 missing 1 to 10"),
    ],
)
def test_published_files(cli, data_folder, name, target, n_rows, column, reading):
    path = data_folder / "raw" / name
    result = cli(f"fit --target {target} --n-estimators 3 --out model.json", path)
    assert result.line("Read").startswith(f"{n_rows} rows")
    assert result.line(column) == reading
    assert f"{len(cli('predict model.json', path).rows):,}" == n_rows
