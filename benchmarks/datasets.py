"""Seeded prediction logs.  python benchmarks/datasets.py NAME...  writes those that are missing."""

import sys
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta

import numpy as np
import polars as pl
from harness import DATA

MILLION = 1_000_000
FIRST_DAY = date(2026, 1, 1)
Maker = Callable[[np.random.Generator, int, int], pl.DataFrame]


def logistic(z: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-z))


def clicks(random: np.random.Generator, rows: int, number: int) -> pl.DataFrame:
    """10% positives; two float32 models with AUCs of 0.80 and 0.76; 50 countries of equal size."""
    y = random.random(rows, np.float32) < 0.1
    a, b = (logistic(random.standard_normal(rows, np.float32) + np.float32(gain) * y - 2.4) for gain in (1.2, 1.0))
    country = pl.Series([f"country {n}" for n in range(50)]).gather(random.integers(0, 50, rows))
    return pl.DataFrame({"y": y, "a": a, "b": b, "country": country})


def shapes(random: np.random.Generator, rows: int, number: int) -> pl.DataFrame:
    """3% positives and an AUC of 0.86, in many forms. Segments are of very different sizes."""
    y = random.random(rows) < 0.03
    z = random.standard_normal(rows) + 1.5 * y
    return pl.DataFrame(
        {
            "y": y,
            "word": pl.Series(["legitimate", "fraud"]).gather(y.astype(np.uint8)),
            "guess": z > 2,
            "a": logistic(z - 4).astype(np.float32),
            "float64": logistic(z - 4),
            "logit": (2 * z - 5).astype(np.float32),
            "tied": logistic(z - 1).round(2).astype(np.float32),
            "narrow": 1000 + 0.003 * z,
            "w": random.exponential(1, rows).astype(np.float32),
            "segment": (10_000 * random.random(rows) ** 2).astype(np.int32),
            "batch": ((np.arange(rows) + number * rows) * 360 // (50 * MILLION)).astype(np.int32),
            "user": random.integers(0, 200_000, rows, np.int32),
            "day": pl.Series((np.arange(rows) + number * rows) * 365 // (50 * MILLION) + 20_089, dtype=pl.Int32).cast(
                pl.Date
            ),
        }
    )


def shops(random: np.random.Generator, rows: int, number: int) -> pl.DataFrame:
    """35% positives and float64 scores, in 2,000 shops of which the largest holds an eleventh of the rows."""
    y = random.random(rows) < 0.35
    shop = pl.Series([f"shop {n}" for n in range(2_000)]).gather((2_001 ** random.random(rows)).astype(np.int32) - 1)
    return pl.DataFrame({"y": y, "a": logistic(1.3 * random.standard_normal(rows) + y - 1), "shop": shop})


def users(random: np.random.Generator, rows: int, number: int) -> pl.DataFrame:
    """The rows of 2 million users, in no order."""
    return clicks(random, rows, number).select("y", "a", user=random.integers(0, 2 * MILLION, rows))


def doubles(random: np.random.Generator, rows: int, number: int) -> pl.DataFrame:
    y = random.random(rows) < 0.1
    return pl.DataFrame({"y": y, "a": logistic(random.standard_normal(rows) + 1.2 * y - 2.4)})


def ten_models(random: np.random.Generator, rows: int, number: int) -> pl.DataFrame:
    y = random.random(rows) < 0.3
    scores = {
        f"m{n}": logistic(random.standard_normal(rows, np.float32) + np.float32(0.5 + n / 5) * y - 1) for n in range(10)
    }
    return pl.DataFrame({"y": y, **scores})


def daily(random: np.random.Generator, rows: int, number: int) -> pl.DataFrame:
    return clicks(random, rows, number).with_columns(day=FIRST_DAY + timedelta(number))


def nights(random: np.random.Generator, rows: int, number: int) -> pl.DataFrame:
    """One day of a log: 8% positives, two float32 models and 10 countries."""
    y = random.random(rows, np.float32) < 0.08
    a, b = (logistic(random.standard_normal(rows, np.float32) + np.float32(gain) * y - 2.6) for gain in (1.2, 1.0))
    country = pl.Series([f"country {n}" for n in range(10)]).gather(random.integers(0, 10, rows))
    return pl.DataFrame({"y": y, "a": a, "b": b, "country": country}).with_columns(day=FIRST_DAY + timedelta(number))


def undated(random: np.random.Generator, rows: int, number: int) -> pl.DataFrame:
    """One day of a log whose folders give the dates."""
    return nights(random, rows, number).drop("day")


def requests(random: np.random.Generator, rows: int, number: int) -> pl.DataFrame:
    """One day of a log with an id that counts up, and the days that each label takes to arrive."""
    keys = {"id": np.arange(rows) + number * rows, "delay": random.integers(0, 7, rows, np.int8)}
    return nights(random, rows, number).with_columns(**keys)


def requests_with_uuids(random: np.random.Generator, rows: int, number: int) -> pl.DataFrame:
    digits = pl.Series(np.frombuffer(random.bytes(16 * rows), "V16").tolist()).bin.encode("hex")
    uuids = digits.str.replace(r"(.{8})(.{4})(.{4})(.{4})", "$1-$2-$3-$4-")
    return requests(random, rows, number).with_columns(uuid=uuids)


def hours(random: np.random.Generator, rows: int, number: int) -> pl.DataFrame:
    """30 days of a thin log, by the hour, in 5 countries."""
    hour = pl.Series(np.sort(random.integers(0, 730, rows)) + 730 * number)
    served = pl.lit(FIRST_DAY).cast(pl.Datetime("us")) + pl.duration(hours=hour)
    return clicks(random, rows, number).with_columns(served=served, country=random.integers(0, 5, rows))


def stores(random: np.random.Generator, rows: int, number: int) -> pl.DataFrame:
    """One day of a log with 1,000 slices."""
    return nights(random, rows, number).with_columns(store=random.integers(0, 1_000, rows)).drop("country")


def classes(count: int) -> Maker:
    def make(random: np.random.Generator, rows: int, number: int) -> pl.DataFrame:
        y = random.integers(0, count, rows)
        raw = random.standard_normal((count, rows), np.float32)
        raw[y, np.arange(rows)] += 2
        scores = np.exp(raw) / np.exp(raw).sum(axis=0)
        return pl.DataFrame({"y": y, **{f"p_{n}": scores[n] for n in range(count)}})

    return make


# The maker, the number of files, and the rows in each.
DATASETS: dict[str, tuple[Maker, int, int]] = {
    "thousand": (clicks, 1, 1_000),
    "million": (clicks, 1, MILLION),
    "clicks": (clicks, 10, 10 * MILLION),
    "billion": (clicks, 100, 10 * MILLION),
    "doubles": (doubles, 10, 10 * MILLION),
    "shapes": (shapes, 10, 5 * MILLION),
    "ten_models": (ten_models, 4, 5 * MILLION),
    "ten_classes": (classes(10), 4, 5 * MILLION),
    "shops": (shops, 6, 5 * MILLION),
    "hundred_classes": (classes(100), 4, 500_000),
    "thousand_classes": (classes(1_000), 4, 50_000),
    "thousand_files": (clicks, 1_001, 100_000),
    "small_files": (clicks, 5_000, 2_000),
    "twenty_million": (clicks, 2, 10 * MILLION),
    "daily": (daily, 101, 3 * MILLION),
    "nights": (nights, 365, 300_000),
    "undated": (undated, 29, 300_000),
    "requests": (requests_with_uuids, 100, 300_000),
    "many_requests": (requests, 100, 2 * MILLION),
    "hours": (hours, 12, 170_000),
    "users": (users, 10, 5 * MILLION),
    "more_users": (users, 10, 10 * MILLION),
    "million_of_users": (users, 1, MILLION),
    "stores": (stores, 360, 30_000),
}
CONVERSIONS = {"one_file": ("clicks", "parquet"), "csv": ("twenty_million", "csv"), "long_csv": ("clicks", "csv")}


def write(name: str) -> None:
    folder, unfinished = DATA / name, DATA / f".{name}"
    if folder.exists():
        return
    unfinished.mkdir(parents=True, exist_ok=True)
    if name in CONVERSIONS:
        original, suffix = CONVERSIONS[name]
        write(original)
        getattr(pl.scan_parquet(DATA / original), f"sink_{suffix}")(unfinished / f"all.{suffix}")
    else:
        make, files, rows = DATASETS[name]

        def write_file(number: int) -> None:
            random = np.random.default_rng([zlib.crc32(name.encode()), number])
            make(random, rows, number).write_parquet(unfinished / f"{number:04}.parquet")

        with ThreadPoolExecutor(2) as pool:
            list(pool.map(write_file, range(files)))
    unfinished.rename(folder)


if __name__ == "__main__":
    for wanted in sys.argv[1:]:
        write(wanted)
