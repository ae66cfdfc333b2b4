"""`--ordered` and `--special`."""

import pytest

from gpustump import load

FIT_ALL = "fit --target y --holdout 0 --out model.json"


def chances(cli, table):
    return list(map(float, cli("predict model.json", table).column("probability_1")))


def rows_with(cell, n_ones):
    return [f"{cell},{int(row < n_ones)}" for row in range(20)]


@pytest.mark.parametrize("model", ["adaboost", "additive"])
@pytest.mark.parametrize("levels", [("low", "middle", "high"), ("3", "1", "2"), ("NA", "<=5", "9")])
def test_ordered_categories_can_be_constrained(cli, write, model, levels):
    low, middle, high = levels
    write("t.csv", ["x,y", *rows_with(high, 15), *rows_with(low, 2), *rows_with(middle, 19)])
    result = cli(f"{FIT_ALL} t.csv --model {model} --ordered X={','.join(levels)} --increasing x")
    assert result.line("x").startswith("ordered 3 values, from")
    at_low, at_middle, at_high = chances(cli, write("new.csv", ["x", *levels]))
    assert at_low < at_middle <= at_high


def test_a_listed_level_with_no_rows_obeys_the_constraint(cli, write):
    write("t.csv", ["x,y", *rows_with("a", 2), *rows_with("b", 10), *rows_with("d", 18)])
    cli(f"{FIT_ALL} t.csv --ordered x=a,b,c,d --increasing x")
    predicted = chances(cli, write("new.csv", ["x", *"abcd"]))
    assert predicted == sorted(predicted)


def test_ordered_labels_keep_the_spelling_of_parquet(cli, write):
    write("t.parquet", {"x": [" 36 months", "1,000 months", None, ""] * 5, "y": [0, 1, 0, 0] * 5})
    cli(FIT_ALL, "t.parquet", "--ordered", 'x=36 months, "1,000 months"')
    assert "' 36 months'" in cli("explain model.json --sql t").out


def test_special_codes_stand_outside_a_constraint(cli, write):
    write("t.csv", ["x,y", *rows_with(-9, 19), *rows_with(1, 2), *rows_with(2, 10)])
    result = cli(f"{FIT_ALL} t.csv --special x=-9 --increasing x")
    assert result.line("x") == "number 1 to 2, 20 special"
    special, one, two = chances(cli, write("new.csv", ["x", "-9", "1", "2"]))
    assert one < two < special


@pytest.mark.parametrize("codes", ["--special -7,-9", "--special -7 -9", "--special=-9,-7"])
def test_codes_with_no_column_are_for_every_column_of_numbers(cli, write, codes):
    write("t.csv", ["a,b,c,y"] + ["-7,1,p,0", "1,-9,q,1", "2,99,q,1"] * 5)
    cli(f"{FIT_ALL} t.csv {codes} --special b=99")
    assert load("model.json").special_values == {"a": [-9, -7], "b": [-9, -7, 99]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--ordered home=rent,own", "has 'mortgage' in data row 1, which --ordered does not list"),
        ("--ordered home=rent,own,rent", "lists 'rent' twice"),
        ("--ordered home=rent home=own", "names 'home' twice"),
        ("--ordered home", "must be a name and a list"),
        ("--ordered home=a,,b", "must be a name and a list"),
        ("--ordered age=young,old", "lists 'young' for column 'age', which holds numbers"),
        ("--ordered age=1,2 --numeric age", "cannot be both"),
        ("--ordered outcome=default,repaid", "'outcome', which is not a feature"),
        ("--special home=-9", "--special is for columns of numbers, and 'home' is not"),
        ("--special age=none", "must be numbers"),
        ("--special age=nan", "must be numbers"),
        ("--special age=-9 --drop age", "'age', which is not a feature"),
    ],
)
def test_a_bad_list_is_one_line(cli, loans, options, message):
    assert message in cli.error(f"fit loans.csv --target outcome {options}")
