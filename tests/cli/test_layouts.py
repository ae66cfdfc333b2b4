"""Row names beside a table, and lines below it."""

import pytest

from gpustump.cli.tables import files

FIT = "fit t.csv --holdout 0 --n-estimators 5 --out model.json --target"
TABLE = ["name,size,y", "Ann Lee,1,a", "Bo,2,a", "Cy,7,b", "Di,8,b"]


@pytest.mark.parametrize("separator", ["\t", ",", " "])
@pytest.mark.parametrize("target", ["y", "4"])
def test_row_names_from_r_are_left_out(cli, write, separator, target):
    lines = ['"x"|"z"|"y"', '"Fiat 1"|1.5|NA|"a"', '"Audi"|2|0|"a"', '"Saab"|9|0|"b"']
    write("t.csv", [line.replace("|", separator) for line in lines])
    result = cli(FIT, target)
    assert (result.line("x"), result.line("column")) == (
        "number 1.5 to 9",
        "1 unused it has no name",
    )
    assert cli("predict model.json t.csv").column("prediction") == list("aab")


def test_a_header_that_lost_a_name_is_not_taken_for_row_names(cli, write):
    write("t.csv", ["x,y", "1.5,a,p", "2.5,b,q"])
    assert "does not have 2 cells" in cli.error(FIT, "y")


@pytest.mark.parametrize("batch_rows", [1, 1000])
@pytest.mark.parametrize(
    "footer",
    [
        ["Total,18,"],
        ["Grand total:,18"],
        ["", "Unaudited"],
        ["Prepared by the finance team,,"],
        ["", "", "Sum of sizes: 18,000", "2024", "", 'See "notes", a, b, c, d, e'],
    ],
)
def test_a_footer_is_skipped_aloud(cli, write, monkeypatch, footer, batch_rows):
    monkeypatch.setattr(files, "_BATCH_ROWS", batch_rows)
    write("t.csv", TABLE + footer)
    lines = [line for line in footer if line]
    fitted, scored = cli(FIT, "y", "--drop", "name"), cli("predict model.json t.csv")
    assert fitted.line("size") == "number 1 to 8"
    assert scored.column("prediction") == list("aabb")
    for result in (fitted, scored):
        assert f"skipped {len(lines)} line" in result.err
        assert f"starting with {lines[0]!r}" in result.err


@pytest.mark.parametrize("last", [["Ed Poe,3"], ["Ed"], ["", "Some notes", "Ed,3,a"]])
def test_a_short_row_that_may_be_data_is_an_error(cli, write, last):
    write("t.csv", TABLE + last)
    assert "data row 5 of t.csv does not have 3 cells" in cli.error(FIT, "y")


@pytest.mark.parametrize("last", ["Ed Poe,,", "Total,3,a", '"Ed\n\nof the old mill",3,'])
def test_a_last_row_that_is_data_is_scored(cli, write, last):
    write("t.csv", TABLE)
    cli(FIT, "y", "--drop", "name")
    result = cli("predict model.json", write("new.csv", [*TABLE, last]))
    assert len(result.rows) == 5
    assert "skipped" not in result.err
