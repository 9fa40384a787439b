"""Metrics within groups, and intervals with a `unit`:  python benchmarks/groups.py

With a peer's name and a folder, it is that peer, and prints its answer.
"""

import json
import sys

from harness import DATA, check_agreement, python, race
from matrix import HERE, ONE, command

K = 10


def polars_rank(files: str) -> float:
    import polars as pl

    y = pl.col("y")
    groups = (
        pl.scan_parquet(files).group_by("user").agg(n=pl.len(), p=y.sum(), ranks=pl.col("a").rank().filter(y).sum())
    )
    n, p = pl.col("n").cast(pl.Float64), pl.col("p").cast(pl.Float64)
    auc = (pl.col("ranks") - p * (p + 1) / 2) / (p * (n - p))
    return groups.filter(p > 0, p < n).select((auc * n).sum() / n.sum()).collect().item()


def duckdb_window(files: str) -> float:
    import duckdb

    duckdb.execute("set enable_progress_bar = false")
    query = f"""
        with ranked as (select user, y, rank() over (partition by user order by a) as place from '{files}'),
        groups as (select count(*) as n, count_if(y) as p, sum(place) filter (y) as ranks from ranked group by user)
        select weighted_avg((ranks - p * (p + 1) / 2) / (p * (n - p)), n) from groups where p > 0 and p < n
    """
    return duckdb.sql(query).fetchall()[0][0]


def polarbearings_auc(files: str) -> float:
    import polarbearings
    import polars as pl

    groups = pl.scan_parquet(files).group_by("user").agg(auc=polarbearings.roc_auc("y", "a"), n=pl.len())
    return groups.drop_nulls().select((pl.col("auc") * pl.col("n")).sum() / pl.sum("n")).collect().item()


def catboost_auc(files: str) -> float:
    import polars as pl
    from catboost.utils import eval_metric

    rows = pl.scan_parquet(files).sort("user").with_columns(n=pl.len().over("user"), p=pl.sum("y").over("user"))
    y, scores, user, n = (
        rows.filter(pl.col("p").is_between(0, "n", "none")).select("y", "a", "user", "n").cast(pl.Float32).collect()
    )
    metric = "QueryAUC:type=Classic;use_weights=true"
    return eval_metric(
        y.to_numpy(), scores.to_numpy(), metric, group_id=user.cast(pl.Int64).to_numpy(), group_weight=n.to_numpy()
    )[0]


def polars_ndcg(files: str) -> float:
    import polars as pl

    discounts = pl.lit(1.0) / (pl.int_range(pl.len()) + 2).log(2)
    dcg = (pl.col("y").sort_by("a", descending=True) * discounts).head(K).sum()
    groups = pl.scan_parquet(files).group_by("user").agg(dcg=dcg, p=pl.col("y").sum()).filter(pl.col("p") > 0).collect()
    ideal = (1 / (pl.int_range(K, eager=True) + 2).log(2)).cum_sum()
    return (groups["dcg"] / ideal.gather(groups["p"].clip(1, K) - 1)).mean()


def duckdb_ndcg(files: str) -> float:
    import duckdb

    duckdb.execute("set enable_progress_bar = false")
    query = f"""
        with groups as (select max_by(y, a, {K}) as top, count_if(y) as p from '{files}' group by user)
        select avg(
            list_sum(list_transform(top, lambda hit, place: hit::int / log2(place + 1)))
            / list_sum(list_transform(range(least(p, {K})::int), lambda place: 1 / log2(place + 2)))
        )
        from groups where p > 0
    """
    return duckdb.sql(query).fetchall()[0][0]


def rapidstats_bootstrap(files: str) -> float:
    import polars as pl
    import rapidstats

    rows = pl.read_parquet(files, columns=["y", "a"])
    return rapidstats.Bootstrap(iterations=200).roc_auc(rows["y"], rows["a"])[1]


def ours(folder: str, **keys: object) -> list[str]:
    return python(
        HERE / "contenders.py", "evalcore", json.dumps({"source": folder, "label": "y", "models": ONE, **keys})
    )


def report(title: str, commands: dict[str, list[str]], tolerance: float = 1e-5, rounds: int = 3) -> None:
    (_, own), *peers = race(commands, rounds).items()
    for name, peer in peers:
        check_agreement(own.answer, {"a//": peer.answer["a//"]}, tolerance)
        figures = (
            f"{own.median:.1f} | {own.peak_gb:.2f} | {name} | {peer.median:.1f} | **{own.times_as_fast_as(peer):.2f}**"
        )
        print(f"| {title} | {figures} |", flush=True)


def main() -> None:
    for name in ("users", "million_of_users", "more_users"):
        command("evalcore", name, {})
    users, few, many = (str(DATA / name) for name in ("users", "million_of_users", "more_users"))

    def peers(folder: str, *names: str) -> dict[str, list[str]]:
        return {name: python(__file__, name, folder) for name in names}

    print("\n| job | seconds | GB | peer | seconds | times as fast |\n|---|---|---|---|---|---|")
    report("`group_auc`", {"": ours(users, group="user"), **peers(users, "polars_rank", "duckdb_window")})
    report("the same †", {"": ours(users, group="user"), **peers(users, "polarbearings_auc", "catboost_auc")}, rounds=1)
    report("NDCG at 10", {"": ours(users, group="user", k=K), **peers(users, "polars_ndcg", "duckdb_ndcg")})
    report("100M rows with a `unit`", {"": ours(many, unit="user"), "evalcore without it": ours(many)})
    report("1M rows with a `unit`", {"": ours(few, unit="user"), **peers(few, "rapidstats_bootstrap")}, 1e-3)


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps({"a//": globals()[sys.argv[1]](f"{sys.argv[2]}/*.parquet")}))
    else:
        main()
