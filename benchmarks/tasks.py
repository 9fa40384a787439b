"""What one task costs on one core, in seconds and in bytes. The estimate for a cluster rests on these."""

import os
import subprocess
import tempfile
import time
from pathlib import Path

from harness import DATA, python

os.environ["POLARS_MAX_THREADS"] = "1"

import evalcore
from evalcore.tasks.classification import cache

HERE = Path(__file__).parent


def timed(step, work):
    started = time.process_time()
    outcome = step(work)
    print(f"{step.__name__}: {time.process_time() - started:.2f} s of one core")
    return outcome


def main() -> None:
    subprocess.run(python(HERE / "datasets.py", "clicks"), check=True)
    file, tally_chunk, seen = DATA / "clicks" / "0000.parquet", cache.tally_chunk, []
    cache.tally_chunk = lambda work: seen.append(work) or tally_chunk(work)
    with tempfile.TemporaryDirectory() as output:
        evalcore.evaluate(DATA / "clicks", label="y", models={"a": "a", "b": "b"}, by="country", output=output)
        entry = timed(tally_chunk, seen[0])
        print(f"10M rows: {file.stat().st_size / 1e6:.0f} MB read, {entry.stat().st_size / 1e6:.0f} MB written")
        shares = [cache.Share(path) for path in sorted(entry.parent.glob("*.zip"))[:8]]
        job = seen[0].job
        merged = timed(cache.merge_tallies, cache.MergeJob(shares, job.plan, job.bins, Path(output)))
        print(f"8 entries become {merged.path.stat().st_size / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
