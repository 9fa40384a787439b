"""The same job through the Python call, the command line, the flow and SQL."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from harness import DATA, print_ratios, python, race
from matrix import ONE, command

SQL = "with picked as (from tallies) from tally_auc('picked')"


@contextmanager
def prefect_server(home: Path) -> Iterator[None]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}/api"
    os.environ.update(PREFECT_HOME=str(home), PREFECT_API_URL=url, PREFECT_LOGGING_LEVEL="WARNING")
    os.environ.update(PREFECT_SERVER_ANALYTICS_ENABLED="false", DO_NOT_TRACK="1")
    start = python("-m", "prefect", "server", "start", "--host", "127.0.0.1", "--port", port)
    with subprocess.Popen(start, stdout=subprocess.DEVNULL) as server:
        try:
            for _ in range(120):
                time.sleep(1)
                with suppress(OSError), urllib.request.urlopen(f"{url}/health"):
                    break
            yield
        finally:
            server.terminate()


def time_dataset(dataset: str, folder: Path) -> str:
    evalcore, spec, output = python("-m", "evalcore"), folder / "spec.toml", folder / "out"
    spec.write_text(f'source = "{DATA / dataset}"\nlabel = "y"\nmodels.a = "a"')
    evaluate = [*evalcore, "evaluate", str(DATA / dataset), "--label", "y", "--score", "a"]
    commands = {
        "call": command("evalcore", dataset, {"models": ONE}),
        "command": evaluate,
        "flow": [*evalcore, "run", str(spec)],
        "published": [*evaluate, "--output", str(output)],
        "sql": [*evalcore, "query", str(output), SQL],
    }
    timings = race(commands, before_each=lambda name: name == "published" and shutil.rmtree(output, ignore_errors=True))
    return f"| {dataset} | {' | '.join(f'{timing.median:.2f}' for timing in timings.values())} |"


def start_up() -> None:
    evaluate = ["-m", "evalcore", "evaluate", str(DATA / "thousand"), "--label", "y", "--score", "a"]
    command("evalcore", "thousand", {"models": ONE})  # writes the data
    timings = race(
        {"imports": python("-c", "import polars, duckdb, numpy, pydantic"), "1,000 rows": python(*evaluate)}, 11
    )
    print_ratios(timings, timings["imports"].seconds, "time over the imports'")


def main() -> None:
    start_up()
    print(f"\n`evalcore --help`: {race({'help': python('-m', 'evalcore', '--help')}, 5)['help'].median:.2f} s\n")
    print(
        "| rows | Python call | command | flow | command with tables, plots and report | SQL macro |"
        "\n|---|---|---|---|---|---|"
    )
    with tempfile.TemporaryDirectory() as folder, prefect_server(Path(folder) / "prefect"):
        for dataset in ("thousand", "million", "clicks"):
            print(time_dataset(dataset, Path(folder)), flush=True)


if __name__ == "__main__":
    main()
