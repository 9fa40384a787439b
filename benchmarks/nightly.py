"""Whole specs as users write them, published: the first run, one more night, and queries over many stored runs."""

import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

from harness import DATA, check_agreement, python, race
from matrix import HERE, ONE, SLICED, TWO, command

NIGHTLY = {
    "models": TWO,
    "by": ["country"],
    "time": "day",
    "windows": [7],
    "baseline": "a",
    "operating_points": {"fpr": [0.01], "f1": True},
    "gates": [{"metric": "roc_auc", "min": 0.5, "by": "country", "periods": 7}],
}
EVEN_BINS_ERROR = 1e-3
"""Covers the peer's 1,000 even bins. evalcore's own bound comes on top."""
OTHER_SPECS = {
    "300M rows in 100 daily files, two models, 50 slices": ("daily", SLICED),
    "the same rows, one model by day": ("daily", {"models": ONE, "time": "day"}),
    "2M rows in 12 files, by hour, 5 slices, `windows = [168]`": (
        "hours",
        {"models": ONE, "by": ["country"], "time": "served", "period": "hour", "windows": [168]},
    ),
    "11M rows in 360 daily files, 1,000 slices": ("stores", {"models": ONE, "by": ["store"]}),
}


def megabytes(folder: Path) -> float:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()) / 1e6


class Log:
    """The first files of a dataset, and the output of a run that came before the last of them."""

    def __init__(self, dataset: str, keys: dict[str, Any], folder: Path, files: int | None = None) -> None:
        command("evalcore", dataset, keys)
        self.source, self.output, self._yesterday = folder / "log", folder / "output", folder / "yesterday"
        self._job = {"source": str(self.source), "label": "y", **keys}
        self.source.mkdir(parents=True)
        *earlier, last = sorted((DATA / dataset).iterdir())[:files]
        for file in earlier:
            (self.source / file.name).symlink_to(file)
        race({"yesterday": self.command(output=str(self._yesterday))}, 1)
        (self.source / last.name).symlink_to(last)
        self.published = self.command(output=str(self.output))

    def command(self, contender: str = "evalcore", **keys: Any) -> list[str]:
        return python(HERE / "contenders.py", contender, json.dumps(self._job | keys))

    def prepare(self, name: str) -> None:
        shutil.rmtree(self.output, ignore_errors=True)
        if name.startswith("night"):
            shutil.copytree(self._yesterday, self.output)
        os.sync()


def against_sql(folder: Path) -> None:
    log, year = Log("nights", NIGHTLY, folder / "100", 100), Log("nights", NIGHTLY, folder / "365")
    commands = {"sql": log.command("duckdb_nightly"), "first": log.published, "night 100": log.published}
    timings = race(
        commands | {"night 365": year.published}, 5, lambda name: (year if "365" in name else log).prepare(name)
    )
    sql, first, night, late_night = timings.values()
    bound = max(value for key, value in first.answer.items() if key.endswith("bound"))
    check_agreement(first.answer, sql.answer, bound + EVEN_BINS_ERROR)
    check_agreement(night.answer, first.answer | {"files read": 1}, 1e-11)
    print("\n| run | seconds | peak GB | divided by | its seconds | ratio |\n|---|---|---|---|---|---|")
    for title, ours, name, theirs in (
        ("the first, of 100 days", first, "the SQL", sql),
        ("night 100", night, "the SQL", sql),
        ("night 365", late_night, "night 100", night),
    ):
        ratio = theirs.times_as_fast_as(ours)
        print(f"| {title} | {ours.median:.1f} | {ours.peak_gb:.2f} | {name} | {theirs.median:.1f} | **{ratio:.2f}** |")
    print(f"\nThe log takes {megabytes(log.source):.0f} MB, and the output {megabytes(log.output):.0f} MB.")


def one_more_file(title: str, log: Log) -> str:
    first, night = race({"first": log.published, "night": log.published}, 3, log.prepare).values()
    check_agreement(night.answer, first.answer | {"files read": 1}, 1e-11)
    sizes = f"{megabytes(log.source):.0f} | {megabytes(log.output):.0f}"
    return f"| {title} | {first.median:.1f} | {first.peak_gb:.2f} | {night.median:.1f} | {sizes} |"


def publishing_many_slices(output: Path) -> str:
    keys = {"models": ONE, "by": ["segment"]}
    commands = {"plain": keys, "published": keys | {"output": str(output)}}
    plain, published = race(
        {name: command("evalcore", "shapes", job) for name, job in commands.items()},
        before_each=lambda _: shutil.rmtree(output, ignore_errors=True),
    ).values()
    return (
        f"50M rows in 10,000 slices take {published.median:.1f} s and {published.peak_gb:.2f} GB when published, "
        f"{plain.times_as_fast_as(published):.2f} times as long as otherwise, and leave {megabytes(output):.0f} MB."
    )


def query_history(folder: Path) -> str:
    """The runs are copies of one, since a query's time does not depend on their values."""
    race({"run": command("evalcore", "million", SLICED | {"output": str(folder)})}, 1)
    [run] = folder.glob("*/runs/*")
    for number in range(999):
        copy = run.with_name(f"20200101T{number:012}Z-000000")
        shutil.copytree(run, copy, ignore=shutil.ignore_patterns("plots", "*.html"))
    where = "where metric = 'roc_auc' and slice_by = 'all'"
    queries = {
        view: python("-m", "evalcore", "query", folder, f"select avg(value) from {view} {where}")
        for view in ("metrics", "metrics_history")
    }
    return "With 1,000 stored runs: " + ", ".join(
        f"`{view}` {timing.median:.2f} s" for view, timing in race(queries).items()
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        against_sql(folder := Path(name))
        print("\n| spec | first run | peak GB | one more file | log's MB | output's MB |\n|---|---|---|---|---|---|")
        for number, (title, (dataset, keys)) in enumerate(OTHER_SPECS.items()):
            print(one_more_file(title, Log(dataset, keys, folder / str(number))), flush=True)
        print(f"\n{publishing_many_slices(folder / 'slices')}")
        print(f"\n{query_history(folder / 'history')}")


if __name__ == "__main__":
    main()
