"""Two-digit years, time zones and times of day."""

import datetime

import pytest

from gpustump.cli.tables import files

FIT = "fit t.csv --target y --holdout 0 --n-estimators 5 --out model.json"


def write_days(write, days):
    """The first half are of class a."""
    rows = [f"{day},{'a' if 2 * row < len(days) else 'b'}" for row, day in enumerate(days)]
    write("t.csv", ["day,y", *rows])


@pytest.mark.parametrize(
    ("days", "options", "span"),
    [
        (["3/25/11", "10/1/12 8:05"], "", "2011-03-25 to 2012-10-01"),
        (["25-03-98", "01-10-03"], "", "1998-03-25 to 2003-10-01"),
        (["25.03.11", "01.10.12"], "", "2011-03-25 to 2012-10-01"),
        (["02-Jan-39", "5 May 99"], "", "1939-01-02 to 1999-05-05"),
        (["02-Jan-26", "05-May-36"], "", "2026-01-02 to 2036-05-05"),
        ([f"02-Jan-{year % 100:02}" for year in range(1922, 2006)], "", "1922-01-02 to 2005-01-02"),
        (["29-Feb-00", "1-Mar-04"], "", "2000-02-29 to 2004-03-01"),
        (["1/2/03", "4/5/06"], "--date-order dmy", "2003-02-01 to 2006-05-04"),
        (["21/02/03", "21/05/26"], "--date-order ymd", "2021-02-03 to 2021-05-26"),
        (["02-Jan-12", "05-May-15"], "--first-year 1900", "1912-01-02 to 1915-05-05"),
        (["02-Jan-12", "9999-12-31"], "", "2012-01-02 to 9999-12-31"),
    ],
)
def test_two_digit_years_are_dates(cli, write, days, options, span):
    write_days(write, days)
    assert cli(f"{FIT} {options}").line("day") == f"date {span}"


@pytest.mark.parametrize(
    ("days", "message"),
    [
        (["21/02/03", "21/05/26"], "give --date-order"),
        ([f"02-Jan-{year:02}" for year in range(100)], "give --first-year"),
        (["30-Feb-12", "31-Apr-12"], "'30-Feb-12' in data row 1, which is not a date"),
        (["02-Jan-12", "1913-05-05"], "two-digit years were read as 1962 to 2061"),
        (["2024-01-02 10:00", "2024-01-02 11:00Z"], "in data row 2, which has a time zone"),
    ],
)
def test_an_ambiguous_date_is_refused(cli, write, days, message):
    write_days(write, days)
    assert message in cli.error(FIT)


@pytest.mark.parametrize("digits", [2, 4])
def test_a_year_scored_alone_is_in_the_century_of_training(cli, write, digits):
    write_days(write, [f"07-Jun-{str(year)[-digits:]}" for year in range(1936, 1998)])
    cli(FIT)
    for year, label in [("28", "a"), ("40", "a"), ("60", "a"), ("90", "b"), ("04", "b")]:
        table = write("new.csv", ["day", f"07-Jun-{year}"])
        assert cli("predict model.json", table).column("prediction") == [label]


def test_a_leap_day_is_checked_in_its_own_century(cli, write):
    write_days(write, ["28-Feb-00", "29-Feb-00"])
    assert "'29-Feb-00' in data row 2, which is not" in cli.error(FIT, "--first-year", 1900)


def test_a_full_year_that_shows_the_century_wrong_is_refused(cli, write):
    write_days(write, ["02-Jan-12", "02-Jan-15"])
    cli(FIT)
    message = cli.error("predict model.json", write("new.csv", ["day", "1915-01-02"]))
    assert "fit with the right --first-year" in message


def test_a_model_fitted_with_years_first_takes_no_year_for_a_day(cli, write):
    write_days(write, ["21/02/03", "22/05/26"])
    cli(FIT, "--date-order", "ymd")
    assert "--date-order" in cli.error("predict model.json", write("new.csv", ["day", "22/06/01"]))


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("2024-01-02T12:00:00+02:00", "2024-01-02T10:00:00+00:00"),
        ("2024-01-02 12:00:00.5-0330", "2024-01-02T15:30:00.500000+00:00"),
        ("2024-01-02 12:00Z", "2024-01-02T12:00:00+00:00"),
        ("2024-01-02 12:00:00 UTC", "2024-01-02T12:00:00+00:00"),
        ("2024-01-02 12:00", "2024-01-02T12:00:00"),
        ("2 Jan 2024 1:00 PM", "2024-01-02T13:00:00"),
        ("2 Jan 24 1:00 PM", "2024-01-02T13:00:00"),
    ],
)
def test_a_time_is_the_instant_that_its_cell_names(cli, write, cell, expected):
    instant, hour = datetime.datetime.fromisoformat(expected), datetime.timedelta(hours=1)
    write("t.parquet", {"day": [instant - hour / 4, instant, instant + hour / 4], "y": list("aba")})
    cli(FIT.replace("csv", "parquet"))
    assert cli("predict model.json", write("n.csv", ["day", cell])).column("prediction") == ["b"]


def test_zones_cannot_be_mixed_across_batches(cli, write, monkeypatch):
    times = ["2024-01-02 10:00Z", "2024-01-02 11:00Z"]
    write_days(write, times)
    cli(FIT)
    monkeypatch.setattr(files, "_BATCH_ROWS", 1)
    table = write("new.csv", ["day", *times, "2024-01-03", "2024-01-02 12:00"])
    message = cli.error("predict model.json --out out.csv", table)
    assert "'2024-01-02 12:00' in data row 4, which has no time zone" in message


@pytest.mark.parametrize(("fitted", "given"), [("+02:00", ""), ("", "+02:00")])
def test_times_have_a_zone_in_both_fitting_and_scoring_or_in_neither(cli, write, fitted, given):
    write_days(write, [f"2024-01-02 10:00:00{fitted}", f"2024-01-02 11:00:00{fitted}"])
    cli(FIT)
    time = f"2024-01-02 10:00:00{given}"
    for table in (["day", time], {"day": [datetime.datetime.fromisoformat(time)]}):
        assert "unlike the times in training" in cli.error("predict model.json", write("n", table))
    assert cli("predict model.json", write("n", ["day", "2024-01-03"])).column("prediction") == [
        "b"
    ]


def test_a_time_marked_as_utc_is_a_time_of_day(cli, write):
    pytest.importorskip("duckdb").connect().execute(
        "COPY (FROM (VALUES ('08:15:00+00'::TIMETZ, 'a'), ('17:45:00+00'::TIMETZ, 'b')) t(x, y)) "
        "TO 't.parquet'"
    )
    assert cli(FIT.replace("csv", "parquet")).line("x") == "duration 8:15:00 to 17:45:00"
    for table in (["x", "9:00", "16:00:00"], {"x": [datetime.time(9), datetime.time(16)]}):
        assert cli("predict model.json", write("new", table)).column("prediction") == ["a", "b"]
