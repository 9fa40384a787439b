"""How often 95% intervals cover the truth, and equal models differ.

python benchmarks/intervals.py [TRIALS [CONDITION...]]
"""

import sys
from pathlib import Path

import polars as pl

sys.path += [str(Path(__file__).parents[1] / folder) for folder in ("tests", "tests/detection")]
from detection_support import detector_trials
from trials import CONDITIONS, run_trials

DETECTORS = {
    "100 images": (100, 1),
    "1,000 images": (1_000, 1),
    "200 videos of 5 frames": (1_000, 5),
    "1,000 images, 30 classes": (1_000, 1, 30),
}


def main(trials: int, names: list[str]) -> None:
    print("| condition | numbers | cover, median | cover 92-98% | equal models differ, most | outside these |")
    print("|---|---|---|---|---|---|")
    for name in names or (*CONDITIONS, *DETECTORS):
        found = detector_trials(trials, *DETECTORS[name]) if name in DETECTORS else run_trials(name, trials)
        is_inside = pl.col("covers").is_between(0.92, 0.98).fill_null(False)
        outside = [
            f"`{row['metric']}` {row['class'] * (row['class'] != 'true') if row['class'] else row['average'] or ''} "
            f"{row['covers'] or 0:.1%} and {row['differs'] or 0:.1%}"
            + f", {row['missing']:.0%} null"
            * (row["missing"] > 0.02)
            for row in found.filter(~is_inside | (pl.col("differs") > 0.08) | (pl.col("missing") > 0.02)).to_dicts()
        ]
        figures = f"{found['covers'].median():.1%} | {found.filter(is_inside).height} | {found['differs'].max():.1%}"
        print(f"| {name} | {found.height} | {figures} | {'; '.join(outside)} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 500, sys.argv[2:])
