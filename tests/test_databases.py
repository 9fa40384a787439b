"""DuckDB files, a real PostgreSQL server and Ibis tables give what the same rows in a frame do."""

import itertools
import sqlite3
import traceback
from contextlib import closing
from dataclasses import replace
from datetime import UTC, date, datetime

import adbc_driver_postgresql.dbapi as adbc
import duckdb
import ibis
import numpy as np
import polars as pl
import pytest
from database_cases import CASES, LARGE, ONE, TABLES, assert_as_from_a_frame, untidy_log
from postgres import PASSWORD, postgres_server, programs
from pytest import approx
from support import assert_same_results, click_log, evaluate, free_port, row, value

import evalcore
from evalcore.engine import quote
from evalcore.errors import OutsideFault
from evalcore.pipeline import run_evaluation
from evalcore.sizes import Sizes
from evalcore.sources.databases.table import DatabaseTable
from evalcore.spec import load_spec

pytestmark = pytest.mark.xdist_group("databases")
NUMBERS = itertools.count()


@pytest.fixture(scope="module")
def postgres_url():
    if not programs():
        pytest.skip("PostgreSQL's server is not installed; on Debian, its package is postgresql")
    with postgres_server(free_port()) as url:
        yield url


@pytest.fixture(scope="module")
def postgres(postgres_url):
    with adbc.connect(postgres_url, autocommit=True) as connection, connection.cursor() as cursor:
        yield cursor


@pytest.fixture
def in_postgres(postgres, postgres_url):
    def store(frame, name=None):
        name = name or f"log_{next(NUMBERS)}"
        postgres.adbc_ingest(name, frame.to_arrow(compat_level=pl.CompatLevel.oldest()))
        return {"database": postgres_url, "table": name}

    return store


@pytest.fixture
def in_duckdb(tmp_path):
    def store(frame, name="log"):
        with duckdb.connect(path := tmp_path / f"{next(NUMBERS)}.duckdb") as connection:
            connection.from_arrow(frame.to_arrow()).create(quote(name))
        return {"database": str(path), "table": name}

    return store


@pytest.fixture(params=["in_duckdb", "in_postgres"])
def stored(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("case", CASES)
def test_tallies_give_the_same_tables_as_rows(in_duckdb, in_postgres, case):
    frame, keys = CASES[case]()
    assert_as_from_a_frame([in_duckdb(frame), in_postgres(frame)], frame, **keys)


def test_an_invalid_score_is_refused_as_in_a_file(stored):
    with pytest.raises(evalcore.EvalcoreError, match=r"'a' of log.* has null, NaN or infinite scores in 10\d rows"):
        evaluate(stored(untidy_log()), sizes=LARGE, label="y", models={"m": "a"})


@pytest.mark.parametrize("decimals", [2, pytest.param(9, marks=pytest.mark.long)])
def test_a_paired_test_in_the_database_agrees_with_delong(stored, decimals):
    group = pl.when(pl.col("id") >= 50).then(pl.col("id") % 8)  # and one slice is short
    log = click_log(rows=30_000).with_columns(pl.col("a", "b").round(decimals), g=group)
    keys = {"label": "y", "models": {"a": "a", "b": "b"}, "baseline": "b", "by": "g"}
    source = stored(log)
    result, again = (evaluate(source, sizes=LARGE, **keys) for _ in range(2))
    assert result.run["fetched"] == "tallies"
    assert_same_results(result, again, ["comparisons"])
    delong = evaluate(log, **keys)
    found, expected = (row(own, "roc_auc", "comparisons", model="a") for own in (result, delong))
    assert found["difference"] == approx(expected["difference"], abs=found["error_bound"])
    assert 0.7 < (found["ci_high"] - found["ci_low"]) / (expected["ci_high"] - expected["ci_low"]) < 1.4
    p_values = (row(own, "accuracy", "comparisons", model="a")["p_value"] for own in (result, delong))
    assert next(p_values) == approx(next(p_values))


@pytest.mark.parametrize(
    ("where", "fetched"),
    [
        ("a >= 0.7 or a = 0.1", "tallies"),  # in float32, where 0.7 is 0.7
        ("id / 2 < 1000.2 and -id % 3 <> -1", "tallies"),
        ("Country in ('JP', 'it''s') and not (w between 0.5 and 1 or y is null)", "tallies"),
        ("country like 'J%' and day > current_date - interval 3 day", "tallies"),
        ("t >= '2026-03-06 09:00' and case when y then 1 - a else a * 0.9 end > 0.1", "tallies"),
        ("coalesce(country, 'none') is distinct from 'US' and double > 0.2", "tallies"),
        ("small::bigint * small * small * small * small > 1000000000000", "tallies"),
        ("country < 'a'", "rows"),  # a collation may order text otherwise
        ("t::date = '2026-03-06'", "rows"),
        ("(a * 10)::int = 3 and id > 5", "rows"),
    ],
)
def test_where_and_derive_give_duckdbs_answer(stored, where, fetched):
    log = (
        untidy_log()
        .drop_nulls("a")
        .drop_nans("a")
        .with_columns(pl.col("a").round(1), small=pl.col("id").cast(pl.Int16))
    )
    keys = {"label": "outcome", "models": {"m": "double"}, "timezone": "Asia/Tokyo", "as_of": date(2026, 1, 8)}
    keys |= {"where": where, "derive": {"double": "b * 0.5", "outcome": "if(y, 1, 0) + y::int"}, "positive": 2}
    assert_as_from_a_frame(stored(log), log, fetched, TABLES[:-1], **keys)


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"tolerance": 0}, "exact"),
        ({"sizes": Sizes()}, "exact"),
        ({"by": "id"}, "short enough"),
        ({"count": "n"}, "`count`"),
        ({"models": {"m": {"score": "a", "scale": "logits"}}}, "converted"),
        ({"derive": {"a": "sqrt(a)"}}, "sqrt(a)"),
        ({"derive": {"a": "1000 + a / 100"}, "sizes": replace(LARGE, rows_per_state=500)}, "too close together"),
        ({"time": "t", "period": "hour", "timezone": "Asia/Kathmandu"}, None),
    ],
)
def test_runs_say_why_rows_were_fetched(in_postgres, keys, reason):
    log = click_log(rows=1_000).with_columns(
        n=2, t=datetime(2026, 1, 1, tzinfo=UTC) + pl.duration(seconds=9 * pl.col("id"))
    )
    keys = {"label": "y", "models": {"m": "a"}} | keys
    result = assert_as_from_a_frame(in_postgres(log), log, "rows" if reason else "tallies", **keys)
    assert reason in result.run["fetched_because"] if reason else result.run["fetched_because"] is None


def test_rows_added_during_a_run_are_in_none_of_its_queries(in_postgres, postgres, monkeypatch):
    log = click_log().select("y", s="a")
    source, fetch = in_postgres(log), DatabaseTable.fetch

    def fetch_then_add(table, query, *arguments):
        yield from fetch(table, query, *arguments)
        if "cell_name" in query:
            postgres.execute(f"insert into {source['table']} values (true, 0.5)")

    monkeypatch.setattr(DatabaseTable, "fetch", fetch_then_add)
    assert_as_from_a_frame(source, log, sizes=replace(LARGE, short_series_rows=0), tolerance=0.01, **ONE)


def test_postgresqls_own_types_are_read(postgres, postgres_url):
    postgres.execute("create type verdict as enum ('fraud', 'fine')")
    postgres.execute("""
        create table typed as select
            (case when n % 3 = 0 then 'fraud' else 'fine' end)::verdict as y, (n % 89 / 100.0)::numeric(5, 3) as s,
            n / 7000.0 as free, md5((n % 2)::text)::uuid as id, 'JP'::char(3) as country,
            (n % 2 * 1.5)::numeric(3, 1) as fee,
            point(1, 2) as unused, interval '1 day' as unused_too, '{}'::jsonb as extra, array[0.4, 0.6] as pair
        from generate_series(1, 3000) as n
    """)
    n = pl.int_range(1, 3001)
    ids = pl.Series(["cfcd2084-95d5-65ef-66e7-dff9f98764da", "c4ca4238-a0b9-2382-0dcc-509a6f75849b"])
    log = pl.select(y=pl.when(n % 3 == 0).then(pl.lit("fraud")).otherwise(pl.lit("fine")), id=pl.lit(ids).gather(n % 2))
    log = log.with_columns(s=np.arange(1, 3001) % 89 / 100, free=n / 7000, country=pl.lit("JP"), fee=n % 2 * 1.5)
    keys = {"label": "y", "positive": "fraud", "models": {"m": "s", "free": "free"}, "by": ["id", "country", "fee"]}
    source = {"database": postgres_url, "table": "public.typed"}
    assert_as_from_a_frame(source, log, tables=["metrics"], **keys)
    assert_as_from_a_frame(source, log, "rows", ["metrics"], tolerance=0, **keys)
    keys = {"label": "y", "classes": ["fine", "fraud"], "models": {"m": {"scores": "pair"}}}
    assert value(evaluate(source, **keys), "accuracy") == approx(1 / 3)


def test_names_stay_names(stored):
    table, score, group = 'Log"; drop table x; --', 's"); --', "$cell %s `g`"
    log = click_log().select("y", pl.col("a").alias(score), pl.col("country").alias(group))
    assert_as_from_a_frame(stored(log, table), log, label="y", models={"m": score}, by=group)


def test_a_query_is_read_and_cannot_write(in_postgres, postgres):
    log = click_log().select("y", s="a")
    source = in_postgres(log)
    table = source.pop("table")
    query = f"with kept as (select * from {table} where s > 0.1) select * from kept -- as PostgreSQL has it\n;"
    assert_as_from_a_frame(source | {"query": query}, log.filter(pl.col("s") > 0.1), **ONE)
    postgres.execute("create sequence counter")
    with pytest.raises(evalcore.EvalcoreError, match="read-only transaction"):
        evaluate(source | {"query": f"select y, nextval('counter') as s from {table}"}, **ONE)


@pytest.mark.parametrize("engine", ["in_duckdb", "in_postgres"])
def test_an_ibis_table_is_tallied_by_its_backend(request, engine):
    log = untidy_log()
    source = request.getfixturevalue(engine)(log)
    table = ibis.connect(source["database"]).table(source["table"])
    keys = {"label": "y", "models": {"m": "half"}, "by": "country", "time": "t", "where": "w > 0.2"}
    frame = log.filter(pl.col("id") > 9).with_columns(half=pl.col("b") / 2)
    assert_as_from_a_frame(table.filter(table.id > 9).mutate(half=table.b / 2), frame, tables=TABLES[:-1], **keys)
    assert value(evalcore.evaluate(ibis.memtable({"y": [0, 1, 0], "s": [0.1, 0.3, 0.5]}), **ONE), "roc_auc") == 0.5


def test_an_engine_that_cannot_tally_gives_its_rows(tmp_path):
    log = click_log().select(pl.col("y").cast(pl.Int64), s="a")
    with closing(sqlite3.connect(tmp_path / "log.db")) as connection:
        log.to_pandas().to_sql("log", connection)
    source = {"database": f"sqlite://{tmp_path}/log.db", "table": "log"}
    result = assert_as_from_a_frame(source, log, "rows", **ONE)
    assert "the tally failed" in result.run["fetched_because"]
    assert_as_from_a_frame(source, log, "rows", where="(y = 1) = true or s > 0.5", **ONE)


def test_a_sessions_zone_changes_no_filter(in_duckdb):
    log = untidy_log()
    backend = ibis.connect(in_duckdb(log)["database"])
    backend.raw_sql("set TimeZone = 'Asia/Tokyo'")
    keys = {"label": "y", "models": {"m": "b"}, "where": "t::date >= '2026-03-08' and t < '2026-03-08 20:00'"}
    assert_as_from_a_frame(backend.table("log"), log, "rows", ["metrics"], **keys)


def test_long_numerics_stay_apart_and_a_nan_is_missing(postgres, postgres_url):
    postgres.execute("""
        create table numerics as select n % 3 = 0 as y, n / 1000.0 as s, 9007199254740992::numeric + n % 2 as shop,
            (case when n <= 100 then 'NaN' else '0.7' end)::numeric(6, 3) as share
        from generate_series(1, 1000) as n
    """)
    result = evaluate(
        {"database": postgres_url, "table": "numerics"}, by="shop", where="share > 0.5", sizes=LARGE, **ONE
    )
    assert result.run["rows_used"] == 900 and result.run["fetched"] == "tallies"
    assert set(result.metrics["slice"]) == {None, "9007199254740992", "9007199254740993"}


def test_predictions_and_late_labels_may_both_be_tables(stored):
    log = click_log()
    labels = {"source": stored(log.select("id", "y").reverse()), "on": "id"}
    result = evaluate(
        stored(log.drop("y").sample(fraction=1, shuffle=True, seed=0)), label="y", models={"m": "a"}, labels=labels
    )
    assert_same_results(result, evaluate(log, label="y", models={"m": "a"}))


def test_a_detectors_boxes_may_be_tables(in_duckdb):
    truth = pl.DataFrame({"image": [1, 2], "class": "cat", "x1": 0, "y1": 0, "x2": 9, "y2": 9})
    result = evalcore.evaluate_detection(in_duckdb(truth[:1].with_columns(score=0.9)), truth=in_duckdb(truth))
    assert result.run["fetched"] == "rows"
    assert_same_results(
        result, evalcore.evaluate_detection(truth[:1].with_columns(score=0.9), truth=truth), ignoring=["model"]
    )


def test_a_spec_file_takes_its_password_from_the_environment(in_postgres, tmp_path, monkeypatch, no_pictures):
    source = in_postgres(click_log().select("y", s="a"))
    address = source["database"].rpartition("@")[2]
    (spec := tmp_path / "spec.toml").write_text(f"""
        source = {{ database = "postgresql+psycopg://reader:${{DB_PASSWORD}}@{address}", table = "{source["table"]}" }}
        label = "y"
        models.m = "s"
        output = "out"
    """)
    with pytest.raises(evalcore.EvalcoreError, match="environment variable DB_PASSWORD"):
        run_evaluation(load_spec(spec))
    monkeypatch.setenv("DB_PASSWORD", PASSWORD)
    for result in (run_evaluation(load_spec(spec)), evaluate(source, output=tmp_path / "out", **ONE)):
        assert result.run["rows_used"] == 2400 and address in result.run["spec"]
        assert "w0rd" not in str(result.run) + repr(result)


def test_a_duckdb_file_is_found_beside_its_spec(in_duckdb, tmp_path):
    name = in_duckdb(click_log().select("y", s="a"))["database"].rpartition("/")[2]
    spec = tmp_path / "spec.toml"
    spec.write_text(f'source = {{ database = "duckdb://{name}", query = "from log" }}\nlabel = "y"\nmodels.m = "s"')
    assert run_evaluation(load_spec(spec)).run["rows_used"] == 2400


def test_errors_name_the_cause_and_no_password(in_postgres, tmp_path, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "a&w0rd 9%z")
    source = in_postgres(click_log().select("y", s="a"))
    url, address = source["database"], source["database"].rpartition("@")[2]
    for changed, message in [
        ({"table": "absent"}, '"absent" does not exist'),
        ({"database": url.replace("dummy", "wrong")}, "password authentication failed"),
        ({"database": f"postgresql://reader:w0rd%zz@{address}"}, "percent-encoded"),
        ({"database": f"postgresql://{address}?user=reader&password=w0rd"}, "password authentication failed"),
        ({"database": "user=reader password=w0rd"}, "give a URL"),
        ({"database": f"postgresql:/reader:w0rd@{address}"}, "give a URL"),
        ({"database": f"postgresql://{address}?user=reader&password=${{DB_PASSWORD}}"}, "authentication failed"),
        ({"database": f"sqlite://{tmp_path}/absent.db"}, "no SQLite database"),
        ({"database": str(tmp_path / "absent.duckdb")}, "does not exist"),
        ({"query": "select 1"}, "either `table` or `query`"),
        ({"table": None, "query": "select 1 as y, 2 as y"}, "more than once"),
    ]:
        with pytest.raises(evalcore.EvalcoreError, match=message) as caught:
            evaluate(source | changed, **ONE)
        assert "w0rd" not in "".join(traceback.format_exception(caught.value)) and not list(tmp_path.iterdir())
        assert not isinstance(caught.value, OutsideFault)


def test_a_server_that_is_down_is_an_outside_failure():
    if not programs():
        pytest.skip("PostgreSQL's server is not installed")
    with postgres_server(free_port()) as url:
        pass
    with pytest.raises(OutsideFault, match="try again later"):
        evaluate({"database": url, "table": "log"}, **ONE)
