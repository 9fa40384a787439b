"""How a time column is read: its spellings, its types and its zones."""

from datetime import UTC, date, datetime, timedelta

import duckdb
import polars as pl
import pytest

import evalcore
from evalcore import EvalcoreError

pytestmark = pytest.mark.usefixtures("no_pictures", "no_resampling")


def log(times):
    return pl.DataFrame({"t": times}).with_columns(y=pl.int_range(pl.len()) % 2, s=0.75)


def rows_by_period(source, **keys):
    result = evalcore.evaluate(source, label="y", models={"m": "s"}, time="t", positive=1, **keys)
    return dict(result.confusion.drop_nulls("period").group_by("period").agg(pl.col("count").sum()).rows())


MARCH = [datetime(2026, 3, day) for day in range(1, 15)]


@pytest.mark.parametrize(
    "spelling", ["%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M:%S %p", "%d.%m.%Y %H:%M:%S"]
)
def test_dates_that_only_one_reading_fits(tmp_path, spelling):
    log([day.strftime(spelling) for day in MARCH]).write_csv(tmp_path / "log.csv")
    assert rows_by_period(tmp_path) == dict.fromkeys(MARCH, 1)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("log.jsonl", lambda frame, path: frame.to_pandas().to_json(path, orient="records", lines=True)),
        ("log.xlsx", pl.DataFrame.write_excel),
    ],
)
def test_such_dates_in_other_formats(tmp_path, name, write):
    write(log([day.strftime("%d/%m/%Y") for day in MARCH]), tmp_path / name)
    assert rows_by_period(tmp_path) == dict.fromkeys(MARCH, 1)


def test_a_late_or_filtered_date_decides_for_the_whole_file(tmp_path):
    log(["01/03/2026"] * 600_000 + ["14/03/2026"]).write_parquet(tmp_path / "log.parquet")
    assert rows_by_period(tmp_path) == {MARCH[0]: 600_000, MARCH[-1]: 1}
    assert rows_by_period(tmp_path, where="t like '01%'") == {MARCH[0]: 600_000}


def test_a_file_whose_dates_have_two_readings_is_refused(tmp_path):
    log(["01/03/2026", "14/03/2026", "14/03/2026"]).write_csv(tmp_path / "a.csv")
    log(["02/03/2026"]).write_csv(tmp_path / "b.csv")
    with pytest.raises(EvalcoreError, match=r"b\.csv holds '02/03/2026'.*strptime\(t, '%d/%m/%Y'\)"):
        rows_by_period(tmp_path)
    assert rows_by_period(tmp_path, derive={"t": "strptime(t, '%d/%m/%Y')"}) == {MARCH[0]: 1, MARCH[1]: 1, MARCH[-1]: 2}


def test_day_first_and_month_first_never_mix(tmp_path):
    british, american = ["01/03/2026", "14/03/2026"], ["03/01/2026", "03/14/2026"]
    with pytest.raises(EvalcoreError, match="row 4, the column 't' holds '03/14/2026'"):
        rows_by_period(log(british + american))
    log(british).write_csv(tmp_path / "a.csv")
    log(american).write_csv(tmp_path / "b.csv")
    with pytest.raises(EvalcoreError, match=r"'14/03/2026' in .*a\.csv and '03/14/2026' in .*b\.csv"):
        rows_by_period(tmp_path)
    log(british).write_csv(tmp_path / "b.csv")
    assert rows_by_period(tmp_path) == {MARCH[0]: 2, MARCH[-1]: 2}


def test_spellings_of_an_offset():
    times = ["09:30:00 -0800", "09:30:00.250 -08:00", "09:30-08", "23:00 +0530", "17:30:00 UTC", "17:30 GMT", "17:30z"]
    found = rows_by_period(log([f"2026-03-01 {time}" for time in times]), period="hour", timezone="Asia/Tokyo")
    assert found == {datetime(2026, 3, 2, 2): len(times)}


def test_the_first_bad_date_is_named_with_its_line(tmp_path):
    log(["2026-03-01", "2026-03-02", "soon", "2026-02-30"]).write_csv(tmp_path / "log.csv")
    with pytest.raises(EvalcoreError, match=r"log\.csv, line 4, the column 't' holds 'soon'"):
        rows_by_period(tmp_path, where="s > 0 and t <> '2026-03-01'")


def test_milliseconds_taken_for_seconds_are_refused():
    frame = log([0, 1_772_323_200_000])
    with pytest.raises(EvalcoreError, match=r"row 2, .* outside the years 1 to 9999.*epoch_ms"):
        rows_by_period(frame, derive={"t": "to_timestamp(t)"})
    assert rows_by_period(frame, derive={"t": "epoch_ms(t)"}) == {datetime(1970, 1, 1): 1, MARCH[0]: 1}


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "America/Lima"])
def test_the_first_and_last_instant_stay_in_range(zone):
    times = [datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)]
    assert set(rows_by_period(log(times), timezone=zone)) == {datetime(1, 1, 1), datetime(9999, 12, 31)}


def test_vancouver_keeps_summer_time_from_2026():
    frame = log([datetime(2027, 1, 15, 7, 30, tzinfo=UTC)] * 2)
    found = rows_by_period(frame, timezone="America/Vancouver", where="t::date = date '2027-01-15'")
    assert found == {datetime(2027, 1, 15): 2}


@pytest.mark.parametrize(
    ("zone", "start"),
    [
        ("America/Vancouver", date(2026, 3, 7)),
        ("Australia/Lord_Howe", date(2026, 4, 3)),  # by half an hour
        ("America/St_Johns", date(2010, 11, 6)),  # at one minute past midnight, back into the day before
        ("Asia/Kathmandu", date(1985, 12, 30)),
    ],
)
def test_periods_agree_with_expressions_while_clocks_change(zone, start):
    midnight = datetime(start.year, start.month, start.day, tzinfo=UTC)
    times = [midnight + timedelta(seconds=50 * step) for step in range(5_000)]
    frame = log([*times, None, midnight + timedelta(days=5_000)]).cast({"t": pl.Datetime("ns", "UTC")})
    query = "select date_trunc('hour', timezone($zone, t)), count(*) from frame where t is not null group by 1"
    expected = dict(duckdb.sql(query, params={"zone": zone}).fetchall())
    assert rows_by_period(frame, timezone=zone, period="hour", on_invalid="skip") == expected
