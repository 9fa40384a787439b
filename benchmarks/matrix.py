"""The whole benchmark matrix, as Markdown:  python benchmarks/matrix.py [--rounds N] [CASE...]"""

import argparse
import json
import subprocess
from pathlib import Path
from typing import Any, NamedTuple

from harness import DATA, Timings, python, race

HERE = Path(__file__).parent
ONE, TWO = {"a": "a"}, {"a": "a", "b": "b"}
SLICED = {"models": TWO, "by": ["country"]}
EXACT_SLICED = {"models": ONE, "by": ["country"], "tolerance": 0}
USUAL_PEERS = ("numpy_sort",)
SLOWER_PEERS = ("scors", "rapidstats", "duckdb_window", "polars_ds", "sklearn", "torchmetrics", "spark")
OTHER_PARTS = (
    "interfaces",
    "nightly",
    "production",
    "lakes",
    "databases",
    "groups",
    "intervals",
    "many_rows",
    "tasks",
    "detection",
)

ROUNDS = {"one": 5, "sliced": 5} | dict.fromkeys(
    ["slower_peers", "long_csv", "most_slices", "billion", "billion_exact"], 1
)
# Bins have an error of their own, and so have sums in float32.
PEERS_OWN_ERROR = {"duckdb_bins": 1e-5, "spark": 1e-5, "torchmetrics": 1e-5}


class Case(NamedTuple):
    title: str
    dataset: str
    keys: dict[str, Any]
    peers: tuple[str, ...] = USUAL_PEERS


def shape(title: str, score: str = "a", peers: tuple[str, ...] = USUAL_PEERS, **keys: Any) -> Case:
    return Case(f"50M rows, {title}", "shapes", {"models": {"m": score}} | keys, peers)


CASES = {
    "one": Case("100M rows, one model", "clicks", {"models": ONE}),
    "slower_peers": Case("the same, beside the slower peers", "clicks", {"models": ONE}, SLOWER_PEERS),
    "sliced": Case("100M rows, two models, 50 slices", "clicks", SLICED, ("duckdb_bins",)),
    "exact32": Case("100M rows, exact, float32", "clicks", {"models": ONE, "tolerance": 0}),
    "exact64": Case("100M rows, exact, float64", "doubles", {"models": ONE, "tolerance": 0}),
    "one_file": Case("100M rows in one file", "one_file", {"models": ONE}),
    "small_files": Case("10M rows in 5,000 files", "small_files", {"models": ONE}),
    "float64": shape("float64", "float64"),
    "logits": shape("logits", "logit"),
    "ties": shape("100 distinct scores", "tied", ("numpy_sort", "duckdb_window")),
    "narrow": shape("scores of 1000 ± 0.01", "narrow"),
    "text": shape("text labels", label="word", positive="fraud"),
    "weights": shape("weights", peers=("scors",), weight="w"),
    "hard": shape("hard labels", peers=("duckdb_counts",), models={"m": {"prediction": "guess"}}),
    "segments": shape("10,000 slices", by=["segment"]),
    "batches": shape("360 slices in file order", by=["batch"]),
    "periods": shape("365 days", time="day"),
    "shops": Case("30M rows, float64, 2,000 uneven slices", "shops", {"models": ONE, "by": ["shop"]}),
    "models": Case("20M rows, 10 models", "ten_models", {"models": {f"m{n}": f"m{n}" for n in range(10)}}),
    "classes": Case("20M rows, 10 classes", "ten_classes", {"models": {"m": "p_{class}"}}),
    "hundred_classes": Case("2M rows, 100 classes", "hundred_classes", {"models": {"m": "p_{class}"}}),
    "many_classes": Case("200,000 rows, 1,000 classes", "thousand_classes", {"models": {"m": "p_{class}"}}),
    "million": Case("1M rows", "million", {"models": ONE}, ("numpy_sort", "sklearn")),
    "thousand": Case("1,000 rows", "thousand", {"models": ONE}, ("numpy_sort", "sklearn")),
}

# evalcore against itself: the title, the two jobs, and whether the second also pays for a bare scan of the first.
RATIOS = {
    "paired": (
        "100M rows, paired comparison ÷ plain run",
        ("clicks", {"models": TWO, "baseline": "a"}),
        ("clicks", {"models": TWO}),
        False,
    ),
    "paired_sliced": ("the same with 50 slices", ("clicks", SLICED | {"baseline": "a"}), ("clicks", SLICED), False),
    "csv": (
        "20M-row CSV ÷ (its bare scan + the Parquet run)",
        ("csv", {"models": ONE}),
        ("twenty_million", {"models": ONE}),
        True,
    ),
    "long_csv": ("100M-row CSV ÷ 20M-row CSV", ("long_csv", {"models": ONE}), ("csv", {"models": ONE}), False),
    "limited": (
        "100M rows, exact, 50 slices: `memory_limit` of 1 GB ÷ none",
        ("clicks", EXACT_SLICED | {"memory_limit": "1GB"}),
        ("clicks", EXACT_SLICED),
        False,
    ),
    "most_slices": (
        "50M rows, 200,000 slices, `memory_limit` of 1 GB ÷ 10,000 slices",
        ("shapes", {"models": ONE, "by": ["user"], "memory_limit": "1GB"}),
        ("shapes", {"models": ONE, "by": ["segment"]}),
        False,
    ),
    "billion": ("1B rows ÷ 100M, two models, 50 slices", ("billion", SLICED), ("clicks", SLICED), False),
    "billion_exact": (
        "1B rows ÷ 100M, exact",
        ("billion", {"models": ONE, "tolerance": 0}),
        ("clicks", {"models": ONE, "tolerance": 0}),
        False,
    ),
}


def command(contender: str, dataset: str, keys: dict[str, Any]) -> list[str]:
    subprocess.run(python(HERE / "datasets.py", dataset), check=True)
    return python(HERE / "contenders.py", contender, json.dumps({"source": str(DATA / dataset), "label": "y"} | keys))


def check_within_bounds(ours: Timings, name: str, peer: Timings) -> None:
    slack = PEERS_OWN_ERROR.get(name, 1e-7)
    wrong = [
        key
        for key, value in peer.answer.items()
        if not abs(ours.answer[key] - value) <= ours.answer[f"{key} bound"] + slack
    ]
    if wrong or not peer.answer:
        raise SystemExit(f"{name} disagrees: {[(key, ours.answer[key], peer.answer[key]) for key in wrong[:5]]}")


def run_case(case: Case, rounds: int) -> str:
    timings = race({name: command(name, case.dataset, case.keys) for name in ("evalcore", "scan", *case.peers)}, rounds)
    ours, scan = timings.pop("evalcore"), timings.pop("scan")
    for name, peer in timings.items():
        check_within_bounds(ours, name, peer)
    fastest = min(timings.values(), key=lambda peer: peer.median)
    peers = ", ".join(f"{name.replace('_', ' ')} {peer.median:.1f}" for name, peer in timings.items())
    speed = f"**{ours.times_as_fast_as(fastest):.3g}** | {scan.times_as_fast_as(ours):.1f}"
    return f"| {case.title} | {ours.median:.1f} | {ours.peak_gb:.2f} | {peers} | {speed} |"


def run_ratio(name: str, rounds: int) -> str:
    title, job, base, with_scan = RATIOS[name]
    commands = {"job": command("evalcore", *job), "base": command("evalcore", *base)}
    timings = race(commands | ({"scan": command("scan", *job)} if with_scan else {}), rounds)
    ours = timings.pop("job")
    others = Timings([sum(round_) for round_ in zip(*(part.seconds for part in timings.values()), strict=True)])
    ratio = others.times_as_fast_as(ours)
    return f"| {title} | {ours.median:.1f} | {ours.peak_gb:.2f} | {others.median:.1f} | **{ratio:.2f}** |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=", ".join([*CASES, *RATIOS, *OTHER_PARTS]))
    parser.add_argument("--rounds", type=int, help="by default 3, or as ROUNDS says")
    arguments = parser.parse_args()
    chosen = arguments.cases or [*CASES, *RATIOS, *OTHER_PARTS]
    if cases := [name for name in chosen if name in CASES]:
        print(
            "| case | seconds | peak GB | peers' seconds | times as fast | times the scan |\n|---|---|---|---|---|---|"
        )
    for name in cases:
        print(run_case(CASES[name], arguments.rounds or ROUNDS.get(name, 3)), flush=True)
    if ratios := [name for name in chosen if name in RATIOS]:
        print("\n| case | seconds | peak GB | divisor's seconds | ratio |\n|---|---|---|---|---|")
    for name in ratios:
        print(run_ratio(name, arguments.rounds or ROUNDS.get(name, 3)), flush=True)
    for name in chosen:
        if name not in CASES | RATIOS:
            subprocess.run(python(HERE / f"{name}.py"), check=True)


if __name__ == "__main__":
    main()
