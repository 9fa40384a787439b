"""A lookback on a long log, and a night whose late labels restate a week. Both publish the nightly spec."""

import json
import os
import shutil
import sys
import tempfile
from datetime import date, timedelta
from pathlib import Path
from typing import Any

from harness import DATA, check_agreement, python, race
from matrix import HERE, command
from nightly import EVEN_BINS_ERROR, NIGHTLY

FIRST_DAY = date(2026, 1, 1)
CLICKS = {"missing": False, "maturity": "0d"}
LABELS = {
    "300,000 rows a day, each labelled, ids that count up": ("requests", "id", {}),
    "the same with only the 8% of clicks, and UUIDs as text": ("requests", "uuid", CLICKS),
    "2 million rows a day, only clicks, ids that count up": ("many_requests", "id", CLICKS),
}


def contender(name: str, **keys: Any) -> list[str]:
    return python(HERE / "contenders.py", name, json.dumps({"label": "y", **NIGHTLY, **keys}, default=str))


def restore(yesterday: Path, output: Path, is_night: bool = True) -> None:
    """Cached files are never changed, so links will do for a copy."""
    shutil.rmtree(output, ignore_errors=True)
    if is_night:
        shutil.copytree(yesterday, output, copy_function=os.link)
    os.sync()


def lookback(folder: Path) -> None:
    command("evalcore", "undated", {})
    files, today, commands = sorted((DATA / "undated").iterdir()), date(2026, 12, 31), {}
    for days in (28, 1000):
        for back in range(days):
            (partition := folder / str(days) / f"day={today - timedelta(back)}").mkdir(parents=True)
            os.link(files[back % len(files)], partition / "0.parquet")
    for days in (28, 1000):  # only now, since a new link changes a file's stamp
        keys = {"source": folder / str(days), "lookback": 28}
        race({"": contender("evalcore", output=folder / f"yesterday {days}", as_of=today - timedelta(1), **keys)}, 1)
        commands |= dict.fromkeys(
            [f"first {days}", f"night {days}"], contender("evalcore", output=folder / "out", as_of=today, **keys)
        )
    timings = race(
        commands, 5, lambda name: restore(folder / f"yesterday {name.split()[1]}", folder / "out", "night" in name)
    )
    print("\n| a `lookback` of 28 days | on 1,000 days | on 28 days | ratio |\n|---|---|---|---|")
    for title, run in (("the first run", "first"), ("one more night", "night")):
        long, short = timings[f"{run} 1000"], timings[f"{run} 28"]
        check_agreement(long.answer, short.answer, 1e-11)
        print(f"| {title} | {long.median:.1f} | {short.median:.1f} | **{short.times_as_fast_as(long):.2f}** |")


def write_tables(folder: Path, title: str) -> None:
    """A file of predictions and one of labels for each day. The last day's two lie apart."""
    import polars as pl

    dataset, key, only_clicks = LABELS[title]
    files = sorted((DATA / dataset).iterdir())
    for number, file in enumerate(files):
        own, day = folder / "today" if file == files[-1] else folder, FIRST_DAY + timedelta(number)
        pl.read_parquet(file, columns=[key, "day", "country", "a", "b"]).write_parquet(
            own / "log" / file.name, mkdir=True
        )
        has_arrived = pl.col("day") + pl.duration(days="delay") == day
        labels = pl.scan_parquet(files[max(0, number - 6) : number + 1]).filter(
            has_arrived, pl.col("y") | (not only_clicks)
        )
        labels.select(key, "y").collect().write_parquet(own / "labels" / file.name, mkdir=True)


def late_labels(folder: Path, title: str) -> str:
    dataset, key, rule = LABELS[title]
    command("evalcore", dataset, {})
    race({"": python(__file__, folder, title)}, 1)  # in a process of its own, so that this one stays small
    keys = {"source": folder / "log", "labels": {"source": folder / "labels", "on": key, **rule}}
    [first] = race({"": contender("evalcore", output=folder / "yesterday", **keys)}, 1).values()
    for file in folder.glob("today/*/*"):
        file.rename(folder / file.parent.name / file.name)
    commands = {"night": contender("evalcore", output=folder / "out", **keys)}
    commands |= {name: contender(name, **keys) for name in ("duckdb_join", "duckdb_nightly")}
    night, join, whole = race(
        commands, 3, lambda name: name == "night" and restore(folder / "yesterday", folder / "out")
    ).values()
    bound = max(value for name, value in night.answer.items() if name.endswith("bound"))
    check_agreement(night.answer, whole.answer, bound + EVEN_BINS_ERROR)
    check_agreement(night.answer, {"files read": 7}, 0)
    shutil.rmtree(folder)
    peers = (f"{peer.median:.1f} | **{night.times_as_fast_as(peer):.2f}**" for peer in (join, whole))
    return f"| {title} | {first.median:.0f} | {night.median:.1f} | {night.peak_gb:.2f} | {' | '.join(peers)} |"


def main() -> None:
    with tempfile.TemporaryDirectory(dir=DATA) as name:
        lookback(Path(name))
        print(
            "\n| labels | first run | a night | peak GB | join and tally | times as fast | "
            "join and nightly SQL | times as fast |"
        )
        print("|---" * 8 + "|")
        for number, title in enumerate(LABELS):
            print(late_labels(Path(name) / f"labels {number}", title), flush=True)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        write_tables(Path(sys.argv[1]), sys.argv[2])
    else:
        main()
