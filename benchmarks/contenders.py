"""One contender on one job, as a whole process:  python benchmarks/contenders.py NAME SPEC_AS_JSON

Each prints its AUCs (or accuracy) as JSON, by "model/class/slice or day", and imports only what it needs.
"""

import json
import sys
from collections.abc import Iterator
from typing import Any

Job = dict[str, Any]
Answers = dict[str, float]


def with_evalcore(job: Job) -> Answers:
    import polars as pl

    import evalcore

    result = evalcore.evaluate(**job)
    metric = "accuracy" if "prediction" in str(job["models"]) else "roc_auc"
    if "group" in job:
        metric = f"ndcg_at_{job['k']}" if "k" in job else "group_auc"
    rows = result.scan("metrics").filter(pl.col("average").is_null(), pl.col("value").is_not_null(), metric=metric)
    window = pl.when(pl.col("periods") > 1).then(pl.format(" of {}", "periods"))
    place = pl.concat_str(
        "slice", pl.col("period").dt.to_string("%F %T").str.strip_suffix(" 00:00:00"), window, ignore_nulls=True
    )
    class_ = pl.col("class") if result.run["task"] == "multiclass" else pl.lit("")
    rows = rows.select(pl.concat_str("model", class_, place, separator="/"), "value", "error_bound").collect()
    answers = {key: value for key, value, _ in rows.rows()} | {f"{key} bound": bound for key, _, bound in rows.rows()}
    return answers | {"files read": result.run["files_read"]}


def _files(job: Job) -> str:
    return f"{job['source']}/*"


def _group(job: Job) -> str | None:
    return job.get("time") or next(iter(job.get("by", [])), None)


def _series(job: Job) -> Iterator[tuple[str, Any]]:
    """For each score column, its key and a frame of `y`, `s` and perhaps `w` and `g`."""
    import polars as pl

    scan, label = pl.scan_parquet(_files(job)), pl.col(job["label"])
    extra = {name: column for name, column in (("w", job.get("weight")), ("g", _group(job))) if column}
    for model, column in job["models"].items():
        if "{class}" in column:
            everything = scan.collect()
            for n in range(everything.width - 1):
                yield f"{model}/{n}/", everything.select(y=label == n, s=f"p_{n}")
        else:
            yield f"{model}//", scan.select(y=label == job.get("positive", True), s=column, **extra).collect()


def _each_group(job: Job, auc: Any) -> Answers:
    answers = {}
    for key, rows in _series(job):
        groups = rows.partition_by("g", as_dict=True) if "g" in rows else {("",): rows}
        answers |= {f"{key}{name}": float(auc(part)) for (name,), part in groups.items() if part["y"].any()}
    return answers


def with_numpy_sort(job: Job) -> Answers:
    """Exact: sort each label's scores, and count the negatives below each positive."""
    import numpy as np

    def auc(rows: Any) -> float:
        y, s = rows["y"].to_numpy(), rows["s"].to_numpy()
        positives, negatives = np.sort(s[y]), np.sort(s[~y])
        below = sum(np.searchsorted(negatives, positives, side).sum() for side in ("left", "right"))
        return below / (2 * len(positives) * len(negatives))

    return _each_group(job, auc)


def with_scors(job: Job) -> Answers:
    import scors

    def auc(rows: Any) -> float:
        weights = rows["w"].to_numpy() if "w" in rows else None
        return scors.roc_auc(rows["y"].to_numpy(), rows["s"].to_numpy(), weights=weights)

    return _each_group(job, auc)


def with_rapidstats(job: Job) -> Answers:
    from rapidstats.metrics import roc_auc

    return _each_group(job, lambda rows: roc_auc(rows["y"], rows["s"], rows.get_column("w", default=None)))


def with_polars_ds(job: Job) -> Answers:
    import polars_ds

    return _each_group(job, lambda rows: rows.select(polars_ds.query_roc_auc("y", "s")).item())


def with_sklearn(job: Job) -> Answers:
    from sklearn.metrics import roc_auc_score

    return _each_group(
        job, lambda rows: roc_auc_score(rows["y"], rows["s"], sample_weight=rows.get_column("w", default=None))
    )


def with_torchmetrics(job: Job) -> Answers:
    from torchmetrics.functional.classification import binary_auroc

    return _each_group(job, lambda rows: binary_auroc(rows["s"].to_torch(), rows["y"].to_torch(), validate_args=False))


def spark_session() -> Any:
    from pyspark.sql import SparkSession

    settings = {"spark.driver.memory": "8g", "spark.ui.enabled": False, "spark.ui.showConsoleProgress": False}
    settings |= {"spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1", "spark.log.level": "ERROR"}
    return SparkSession.builder.master("local[*]").config(map=settings).getOrCreate()


def spark_table(folder: str) -> Any:
    import ibis

    return ibis.pyspark.connect(spark_session()).read_parquet(folder)


def with_evalcore_on_spark(job: Job) -> Answers:
    return with_evalcore(job | {"source": spark_table(job["source"])})


def with_spark(job: Job) -> Answers:
    from pyspark.ml.evaluation import BinaryClassificationEvaluator

    rows = spark_session().read.parquet(job["source"])
    return {
        f"{model}//": BinaryClassificationEvaluator().evaluate(
            rows.selectExpr(f"double({job['label']}) as label", f"double({column}) as rawPrediction")
        )
        for model, column in job["models"].items()
    }


def _with_duckdb(job: Job, key: str, losses: bool) -> Answers:
    import duckdb

    duckdb.execute("set enable_progress_bar = false")
    answers, group = {}, _group(job) or "''"
    sums = ", sum(-ln(greatest(if(y, s, 1 - s), 1e-15))) as log_loss, sum((s - y::int) ^ 2) as brier" if losses else ""
    for model, column in job["models"].items():
        query = f"""
            with rows as (select {group} as g, {job["label"]} as y, {column} as s from '{_files(job)}.parquet'),
            tally as (select g, {key} as k, sum(y::int)::double as p, count(*) - p as n {sums} from rows group by all),
            ranked as (select *, sum(n) over (partition by g order by k rows unbounded preceding) as below from tally)
            select g, sum(p * (below - n / 2)) / nullif(sum(p) * sum(n), 0) {", sum(log_loss), sum(brier)" * losses}
            from ranked group by g
        """
        answers |= {f"{model}//{name}": auc for name, auc, *_ in duckdb.sql(query).fetchall() if auc is not None}
    return answers


def with_duckdb_window(job: Job) -> Answers:
    return _with_duckdb(job, "s", losses=False)


def with_duckdb_bins(job: Job) -> Answers:
    """10,000 even bins with log-loss and Brier sums, one query a model."""
    return _with_duckdb(job, "floor(s * 10000)::int", losses=True)


def with_duckdb_nightly(job: Job) -> Answers:
    """Rough AUCs on 1,000 even bins: by day, window and in all, for each slice and the whole. One query a model."""
    import duckdb

    duckdb.execute("set enable_progress_bar = false")
    answers, [length], rows = {}, job["windows"], f"'{_files(job)}.parquet'"
    if labels := job.get("labels"):  # joined once, for both models
        kind, columns = "left" if "missing" in labels else "", ", ".join([job["time"], *job["by"], *job["models"]])
        joined = f"{rows} {kind} join '{labels['source']}/*.parquet' using ({labels['on']})"
        duckdb.execute(f"create table {(rows := 'joined')} as select {columns}, coalesce(y, false) as y from {joined}")
    for model, column in job["models"].items():
        query = f"""
            with by_slice as (
                select {job["time"]} as day, {job["by"][0]}::text as g, floor({column} * 1000)::int as k,
                    sum(y::int)::double as p, count(*) - p as n
                from {rows} group by all
            ),
            days as (from by_slice union all select day, '', k, sum(p), sum(n) from by_slice group by all),
            tally as (
                select 1 as span, * from days
                union all
                select {length}, day + shift::int, g, k, sum(p), sum(n) from days, range({length}) as shifts (shift)
                where day + shift::int <= (select max(day) from days) group by all
                union all
                select 0, null, g, k, sum(p), sum(n) from days group by all
            ),
            ranked as (
                select *, sum(n) over (partition by span, day, g order by k rows unbounded preceding) as below
                from tally
            )
            select span, day, g, sum(p * (below - n / 2)) / (sum(p) * sum(n)) from ranked group by all
        """
        found = duckdb.sql(query).fetchall()
        answers |= {f"{model}//{name}{day or ''}{f' of {span}' * (span > 1)}": auc for span, day, name, auc in found}
    return answers


def with_duckdb_join(job: Job) -> Answers:
    """The least that late labels take from scratch: the join, and one tally of both models by day and slice."""
    import duckdb

    duckdb.execute("set enable_progress_bar = false")
    labels, bins = job["labels"], [f"floor({column} * 1000)::int" for column in job["models"].values()]
    joined = f"'{_files(job)}.parquet' {'left' * ('missing' in labels)} join '{labels['source']}/*.parquet'"
    keys = f"{job['time']}, {job['by'][0]}"
    sets = ", ".join(f"({keys}, {own})" for own in bins)
    duckdb.execute(
        f"create table tally as select {keys}, {', '.join(bins)}, count_if(y), count(*) "
        f"from {joined} using ({labels['on']}) group by grouping sets ({sets})"
    )
    return {}


def with_duckdb_counts(job: Job) -> Answers:
    import duckdb

    cells = duckdb.sql(f"select y, guess, count(*) from '{_files(job)}.parquet' group by all").fetchall()
    return {"m//": sum(n for y, guess, n in cells if y == guess) / sum(n for *_, n in cells)}


def _from_postgres(job: Job, query: str) -> Any:
    import adbc_driver_postgresql.dbapi as adbc

    with adbc.connect(job["source"]["database"]) as connection, connection.cursor() as cursor:
        cursor.execute("set work_mem = '1GB'")
        return cursor.execute(query).fetch_arrow_table()


def with_postgres_fetch(job: Job) -> Answers:
    """ADBC's binary copy is the quickest way out of PostgreSQL."""
    import polars as pl
    from sklearn.metrics import roc_auc_score

    group, answers = _group(job), {}
    columns = ", ".join(filter(None, [job["label"], group, *job["models"].values()]))
    rows = pl.DataFrame(_from_postgres(job, f"select {columns} from {job['source']['table']}"))
    parts = {("",): rows} | (rows.partition_by(group, as_dict=True) if group else {})
    for model, column in job["models"].items():
        answers |= {f"{model}//{name}": roc_auc_score(own[job["label"]], own[column]) for (name,), own in parts.items()}
    return answers


def with_postgres_window(job: Job) -> Answers:
    group, answers = _group(job) or "''::text", {}
    for model, column in job["models"].items():
        query = f"""
            with tally as (
                select {group} as g, {column} as s, count(*) filter (where {job["label"]})::float8 as p,
                    count(*) filter (where not {job["label"]})::float8 as n
                from {job["source"]["table"]} group by 1, 2
            ),
            ranked as (select *, sum(n) over (partition by g order by s rows unbounded preceding) as below from tally)
            select g, sum(p * (below - n / 2)) / (sum(p) * sum(n)) as auc from ranked group by g
        """
        answers |= {f"{model}//{row['g']}": row["auc"] for row in _from_postgres(job, query).to_pylist()}
    return answers


def with_scan(job: Job) -> Answers:
    """The floor: Polars decodes the same columns and does next to nothing with them."""
    import polars as pl

    scan = pl.scan_csv(_files(job)) if job["source"].endswith("csv") else pl.scan_parquet(_files(job))
    names = [job["label"], job.get("weight"), _group(job)]
    for model in job["models"].values():
        names.append(model["prediction"] if isinstance(model, dict) else model.replace("p_{class}", "^p_.*$"))
    columns = scan.select(name for name in names if name)
    columns.select(pl.selectors.string().str.len_bytes().sum(), (~pl.selectors.string()).to_physical().sum()).collect()
    return {}


if __name__ == "__main__":
    print(json.dumps(globals()[f"with_{sys.argv[1]}"](json.loads(sys.argv[2]))))
