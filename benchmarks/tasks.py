"""What one job costs on one core, in seconds and in bytes. The estimate for a cluster rests on these."""

import os
import subprocess
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

from harness import DATA, python

os.environ["POLARS_MAX_THREADS"] = "1"

from evalcore.aggregate.runner import ThreadRunner
from evalcore.pipeline import start_run
from evalcore.spec import ClassificationSpec, parse_spec

HERE = Path(__file__).parent


class TimingRunner(ThreadRunner):
    """Notes the seconds of each job, and the bytes that it adds to the cache."""

    def __init__(self, output: Path) -> None:
        super().__init__(1)
        self._output, self.costs = output, defaultdict(list)

    def map(self, step, jobs):
        for job in jobs:
            started, before = time.process_time(), self._cached_bytes()
            outcome = step(job)
            self.costs[step.__name__].append((time.process_time() - started, self._cached_bytes() - before))
            yield outcome

    def _cached_bytes(self) -> int:
        return sum(file.stat().st_size for file in self._output.rglob("*.state"))


def main() -> None:
    subprocess.run(python(HERE / "datasets.py", "clicks"), check=True)
    with tempfile.TemporaryDirectory() as output:
        keys = {"source": DATA / "clicks", "label": "y", "models": {"a": "a", "b": "b"}, "by": "country"}
        spec = parse_spec(ClassificationSpec, keys | {"output": output, "threads": 1})
        with start_run(spec, runner := TimingRunner(Path(output))) as run:
            run.plan()
            run.aggregate()
            run.merge()
    print(f"\n100M rows in {sum(file.stat().st_size for file in (DATA / 'clicks').iterdir()) / 1e6:.0f} MB")
    for step, costs in runner.costs.items():
        seconds, written = zip(*costs, strict=True)
        print(f"{step}: {len(costs)} jobs of {median(seconds):.2f} s, which write {median(written) / 1e6:.0f} MB each")


if __name__ == "__main__":
    main()
