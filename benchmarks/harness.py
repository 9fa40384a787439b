"""Times contenders as whole processes, in turn, and checks that their answers agree."""

import compileall
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

DATA = Path(__file__).parent / "data"


@dataclass
class Timings:
    seconds: list[float] = field(default_factory=list)
    peak_gb: float = 0
    answer: Any = None
    """The last line that the contender printed, if that is JSON."""

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    def times_as_fast_as(self, peer: Timings) -> float:
        """The median of the ratios within each round."""
        return statistics.median(theirs / ours for ours, theirs in zip(self.seconds, peer.seconds, strict=True))


def python(*arguments: object) -> list[str]:
    return [sys.executable, *map(str, arguments)]


def race(
    commands: Mapping[str, Sequence[str]], rounds: int = 3, before_each: Callable[[str], object] = str
) -> dict[str, Timings]:
    for package in ("evalcore", "flows"):  # as installing did for the peers
        compileall.compile_dir(Path(__file__).parents[1] / package, quiet=1)
    timings = {name: Timings() for name in commands}
    for _ in range(rounds):
        for name, command in commands.items():
            before_each(name)
            _time_once(command, timings[name])
    return timings


def check_agreement(ours: Mapping[str, float], theirs: Mapping[str, float], tolerance: float) -> None:
    """Every figure of the peer's must be among ours."""
    wrong = {key: (ours[key], value) for key, value in theirs.items() if not abs(ours[key] - value) <= tolerance}
    if wrong or not theirs:
        raise SystemExit(f"The answers differ by more than {tolerance}: {wrong}")


def _time_once(command: Sequence[str], timings: Timings) -> None:
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        timings.seconds.append(time.perf_counter() - started)
    if status:
        raise SystemExit(f"Failed: {' '.join(command)}")
    # Linux counts in KiB. A child starts out with its parent's peak, so this process must stay small.
    timings.peak_gb = max(timings.peak_gb, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9)
    last_line = output.strip().rpartition("\n")[2]
    timings.answer = json.loads(last_line) if last_line.startswith("{") else None


def print_ratios(timings: dict[str, Timings], reference: list[float], heading: str) -> None:
    print(f"\n| contender | seconds | peak GB | {heading} |\n|---|---|---|---|")
    for name, own in timings.items():
        ratio = statistics.median(a / b for a, b in zip(own.seconds, reference, strict=True))
        print(f"| {name} | {own.median:.2f} | {own.peak_gb:.2f} | {ratio:.2f} |")
