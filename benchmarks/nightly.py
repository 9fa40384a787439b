"""What a nightly run costs: one more day on a log of 100, and a query over 1,000 stored runs."""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

from harness import DATA, check_agreement, python, race
from matrix import HERE, ONE, SLICED, command

SPECS = {
    "one model": {"models": ONE},
    "two models, 50 slices": SLICED,
    "one model by day": {"models": ONE, "time": "day"},
}


def one_more_day(title: str, keys: dict[str, Any], folder: Path) -> str:
    command("evalcore", "daily", keys)
    *days, new_day = map(str, sorted((DATA / "daily").iterdir()))

    def run(source: list[str], output: str) -> list[str]:
        job = {"source": source, "label": "y", "output": str(folder / output), **keys}
        return python(HERE / "contenders.py", "evalcore", json.dumps(job))

    def prepare(name: str) -> None:
        shutil.rmtree(folder / name, ignore_errors=True)
        if name == "nightly":
            shutil.copytree(folder / "yesterday", folder / name)

    shutil.rmtree(folder / "yesterday", ignore_errors=True)
    race({"yesterday": run(days, "yesterday")}, 1)
    full, nightly = race({name: run([*days, new_day], name) for name in ("full", "nightly")}, 3, prepare).values()
    check_agreement(nightly.answer, full.answer, 1e-11)
    return f"| {title} | {full.median:.1f} | {nightly.median:.1f} | **{full.times_as_fast_as(nightly):.2f}** |"


def query_history(folder: Path) -> str:
    """The runs are copies of one, since a query's time does not depend on their values."""
    race({"run": command("evalcore", "million", SLICED | {"output": str(folder)})}, 1)
    [run] = folder.glob("*/runs/*")
    for number in range(999):
        shutil.copytree(run, run.with_name(f"2020{number:04}"), ignore=shutil.ignore_patterns("plots", "*.html"))
    where = "where metric = 'roc_auc' and slice_by = 'all'"
    queries = {
        view: python("-m", "evalcore", "query", folder, f"select avg(value) from {view} {where}")
        for view in ("metrics", "metrics_history")
    }
    return "With 1,000 stored runs: " + ", ".join(
        f"`{view}` {timing.median:.2f} s" for view, timing in race(queries).items()
    )


def main() -> None:
    print("\n| 300M rows in 100 daily files | full run | one more day | ratio |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for title, keys in SPECS.items():
            print(one_more_day(title, keys, Path(folder)), flush=True)
        print(f"\n{query_history(Path(folder) / 'history')}")


if __name__ == "__main__":
    main()
