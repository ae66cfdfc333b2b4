"""Percents, money, codes and row counters are read as a person reads them."""

from decimal import Decimal

import pytest

from gpustump import load

FIT = "fit t.tsv --target y --holdout 0 --n-estimators 5 --out model.json"


@pytest.fixture
def fit(cli, write):
    """Fits a column x, whose first half is of class a."""

    def fit(cells, options="", run=cli):
        labels = ["a" if 2 * row < len(cells) else "b" for row in range(len(cells))]
        write("t.tsv", ["x\ty", *map("{}\t{}".format, cells, labels)])
        return run(f"{FIT} {options}")

    return fit


@pytest.mark.parametrize(
    ("cells", "reading"),
    [
        (["7.25%", " 31 %"], "(%) 7.25 to 31"),
        (["-0,5\u00a0%", "12,5\u00a0%"], "(%) -0.5 to 12.5"),
        (["0", "0", "0", "4%"], "(%) 0 to 4"),
        (["$12,500 ", "$980,100"], "($) 12500 to 980100"),
        (["($1,200.50)", "$ (3.00)", "-$4", "$-5"], "($) -1200.5 to -3"),
        (["$ -", "$8", "9", "$2", "NA"], "($) 1 missing 0 to 9"),
        (["1.200,50 €", "-3,10 €"], "(€) -3.1 to 1200.5"),
        (["R$ 2,50", "R$ 1.000,00"], "(R$) 2.5 to 1000"),
        (["฿5", "฿70"], "(฿) 5 to 70"),
        ([f"{n} kg" for n in range(5, 30)], "(kg) 5 to 29"),
        ([f"{n}公里" for n in range(5, 30)], "(公里) 5 to 29"),
        (["1 year", *(f"{n} years" for n in range(2, 30))], "(years) 1 to 29"),
        ([f"USD {n}" for n in range(5, 30)], "(USD) 5 to 29"),
        (["-3,5 °C", "12,25 °C"], "(°C) -3.5 to 12.25"),
        (["Rs. 1,200.50", "Rs.80.25"], "(Rs.) 80.25 to 1200.5"),
        (["1.5 m2", "1e2 m2", "2.5 m2"], "(m2) 1.5 to 100"),
        (["$9.50/hr", "$12.25/hr"], "($/hr) 9.5 to 12.25"),
    ],
)
def test_a_number_with_a_unit_is_read_as_written(fit, cells, reading):
    assert fit(cells).line("x") == f"number {reading}"


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["5%", "6%", "0.07"], "'0.07' in data row 3, but its numbers are in %"),
        (["$5", "£6", "$7"], "'£6' in data row 2, but its numbers are in $"),
        (["5%", "6%", "#REF!"], "'#REF!' in data row 3, which is not a number"),
        (["€1,234", "€2,500"], "give --decimal"),
        (["0", "1"] * 20 + ["#N/V"] * 3, "'#N/V' in data row 41"),
        (["0", "1"] * 20 + ["l"], "'l' in data row 41"),
        ([*range(0, 90, 3), "Q7"], "'Q7' in data row 31"),
        ([*range(0, 90, 3), "USD 5", "USD 6", "USD 7"], "'USD 5' in data row 31"),
        ([*(f"{n} kg" for n in range(30)), "9 lb"], "'9 lb' in data row 31, but its numbers are"),
        ([*(f"{n}k" for n in range(30)), "800"], "'800' in data row 31, but its numbers are in k"),
        ([f"{n}.5{'KMB'[n % 3]}" for n in range(60)], "'1.5M' in data row 2, but its numbers are"),
        (["58:10", "1:02:30"], "'58:10' in data row 1, which may be hours or minutes"),
    ],
)
def test_a_cell_that_is_unlike_its_column_is_named(cli, fit, cells, message):
    assert message in fit(cells, run=cli.error)


@pytest.mark.parametrize(
    ("fitted", "given"),
    [
        (["2%", "9%"], ["8.5 %", "0"]),
        (["$20", "$90"], ["85", "$21"]),
        (["2.5 kg", "9.5 kg"], ["9kg", "3 kg"]),
        (["08.00.00", "17.45.00"], ["16.30.00", "9:00"]),
        (["8:00 AM", "5:45 PM"], ["4:30:10pm", "12:10 AM"]),
        (["25/03/2024 08.00.00", "25/03/2024 17.45"], ["2024-03-25 16.30", "2024-03-25 09:00"]),
    ],
)
def test_a_model_takes_cells_as_they_were_written_in_fitting(cli, write, fit, fitted, given):
    fit(fitted)
    result = cli("predict model.json", write("new.csv", ["x", *given]))
    assert result.column("prediction") == ["b", "a"]


@pytest.mark.parametrize(
    ("fitted", "given", "message"),
    [
        (["2%", "9%"], ["x", "0.085"], "'0.085' in data row 1, but its numbers are in %"),
        (["2%", "9%"], {"x": [0.085]}, "0.085 in data row 1, but its numbers are in %"),
        (["$2", "$9"], ["x", "€8"], "'€8' in data row 1, but its numbers are in $"),
        (["0.02", "0.09"], ["x", "8.5%"], "'8.5%' in data row 1, but its numbers have no unit"),
    ],
)
def test_a_model_refuses_another_unit_even_when_saved_again(
    cli, write, fit, fitted, given, message
):
    fit(fitted)
    load("model.json").save("again.json")
    assert message in cli.error("predict again.json", write("new", given))


@pytest.mark.parametrize(
    "cells",
    [
        [f"{number}xx" for number in range(100, 900, 25)],
        ["1", "2", "4", "5+"],
        ["36 months", "60 months"],
        [f"Android {number}.1" for number in range(4, 16)],
        [f"c{number}" for number in range(100, 140)],
        [f"shop {number}" for number in range(40)],
        [f"E{number}.9" for number in range(10, 50)],
        [f"{row}{seat}" for row in range(1, 30) for seat in "ABCD"],
        ["1st", "2nd", "3rd", *(f"{number}th" for number in range(4, 21))],
        [*(f"{number} years" for number in range(2, 15)), "longer"] * 2,
        ["2", "4", "more"] * 3,
        [f"{'SC/A ' * (number % 4 == 0)}{number * 37}" for number in range(100, 140)],
    ],
)
def test_codes_are_text(cli, fit, cells):
    assert fit(cells).line("x").startswith(f"text {len(set(cells))} values")
    assert len(cli("predict model.json t.tsv").rows) == len(cells)


def test_a_first_row_of_numbers_with_units_is_no_header(cli, write):
    write("t.csv", [f"{n}.5 kg,{n * 2}.5 cm" for n in range(30)])
    assert cli("fit t.csv --target 2").line("Read").startswith("30 rows")


def test_missing_words_are_named_by_the_error_and_remembered(cli, write, fit):
    cells = ["no data", "tbc", "no data", "-99", *range(30), *range(100, 134)]
    assert "give --missing 'no data' tbc " in fit(cells, run=cli.error)
    report = cli(FIT, "--missing", "no data", "tbc", "-99")
    assert report.line("x") == "number 4 missing 0 to 133"
    write("new.csv", ["x", '""', "tbc", "-99.0", "soon"])
    assert "give --missing soon " in cli.error("predict model.json new.csv")
    result = cli("predict model.json new.csv --missing soon --keep x")
    assert result.column("x") == ["", "tbc", "-99.0", "soon"]
    (as_missing,) = set(result.column("probability_a"))
    typed = cli("predict model.json", write("new.parquet", {"x": [-99]}))
    assert typed.column("probability_a") == [as_missing]
    cli("explain model.json --data t.tsv --target y")


def test_marks_are_missing_among_numbers_in_any_case_but_words_stay_labels(fit):
    assert fit(["1", "2", "N/a", "NULL", "nOne", "-"]).line("x") == "number 4 missing 1 to 2"
    assert fit(["some", "None", "-", "NA"]).line("x").startswith("text 1 missing 3 values")


def test_decimals_as_categories_have_exact_labels(cli, write):
    rates = [Decimal(cents) / 100 for cents in (70, 35, 115, 57)]
    write("t.parquet", {"x": rates, "y": list("aabb")})
    cli(FIT.replace("tsv", "parquet"), "--categorical", "x")
    labels = load("model.json").model_.features.schema.categories[0].labels
    assert sorted(labels) == [0.35, 0.57, 0.7, 1.15]
    assert cli("predict model.json t.parquet").column("prediction") == list("aabb")


def test_one_leading_zero_does_not_make_measurements_codes(fit):
    assert fit(["1.5", "2.25", "07", "3.5"]).line("x") == "number 1.5 to 7"


def test_one_error_names_every_column_with_a_stray_cell(cli, write):
    good = ["p\tq\tr\ty", "1\t1\t2020-01-01\ta", "2\t1\t2020-01-01\tb", "1\t2\t2020-01-01\tc"]
    good.append("1\t1\t2021-01-01\td")
    write("t.tsv", good)
    cli(FIT, "--n-estimators", 50)
    write("t.tsv", [*good, "#DIV/0!\t1\tsoon\ta", "3\t#REF!\t2020-01-01\tb"])
    for command in (FIT, "predict model.json t.tsv"):
        message = cli.error(command)
        for finding in ("'p' has '#DIV/0!'", "'q' has '#REF!'", "'r' has 'soon'"):
            assert finding in message


def numbered(write, ids):
    rows = [f"{number}\t{row % 3}\t{row >= 15}" for row, number in enumerate(ids)]
    write("t.tsv", ["n\tx\ty", *rows])


@pytest.mark.parametrize("ids", [range(30), range(501, 531), range(30, 0, -1)])
def test_a_row_counter_is_left_out_unless_an_option_names_it(cli, write, ids):
    numbered(write, ids)
    assert cli(FIT).line("n") == "unused it only counts the rows; --numeric keeps it"
    assert load("model.json").feature_names_in_.tolist() == ["x"]
    for option in ("--numeric", "--increasing"):
        assert cli(FIT, option, "n").line("n").startswith("number")


def test_an_id_with_gaps_is_warned_of(cli, write):
    numbered(write, [row * row for row in range(30)])
    assert "column 'n' looks like an ID" in cli(FIT).err
    assert cli(FIT, "--numeric", "n").err == ""


def test_a_column_that_is_named_as_an_id_and_never_repeats_is_left_out(cli, write):
    write("t.tsv", ["loan_id\tx\ty", *(f"{n * 7 % 30}\t{n % 3}\t{n > 9}" for n in range(30))])
    assert cli(FIT).line("loan_id") == "unused it is an ID; --numeric keeps it"
    assert cli(FIT, "--numeric", "loan_id").line("loan_id") == "number 0 to 29"


def test_a_lone_row_counter_is_named(cli, fit):
    assert "'x' is unused: it only counts the rows" in fit(range(30), run=cli.error)
