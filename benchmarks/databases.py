"""50 million rows in PostgreSQL, in a DuckDB file and on Spark:  python benchmarks/databases.py [PART...]"""

import json
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import DATA, check_agreement, python, race
from matrix import HERE, ONE, SLICED, command

sys.path.append(str(HERE.parent / "tests"))
from postgres import postgres_server

FILES = 5
COLUMN_BYTES = {"one model": 50e6 * (1 + 4), "two models, 50 slices": 50e6 * (1 + 4 + 4 + 9.8)}
"""A boolean, float32 scores, and the text of the slices, with nothing around them."""
JOBS = {"one model": {"label": "y", "models": ONE}, "two models, 50 slices": {"label": "y", **SLICED}}


def free_socket() -> socket.socket:
    return socket.create_server(("127.0.0.1", 0))


@contextmanager
def counting_relay(port: int) -> Iterator[tuple[int, list[int]]]:
    """A port that leads to this one, and the size of all that passes through it either way."""
    sizes: list[int] = []

    def forward(source: socket.socket, target: socket.socket) -> None:
        while block := source.recv(1 << 16):
            sizes.append(len(block))
            target.sendall(block)

    def accept(listener: socket.socket) -> None:
        while True:
            ends = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
            for direction in (ends, ends[::-1]):
                threading.Thread(target=forward, args=direction, daemon=True).start()

    with free_socket() as listener:
        threading.Thread(target=accept, args=[listener], daemon=True).start()
        yield listener.getsockname()[1], sizes


def contenders(job: dict[str, object], *names: str) -> dict[str, list[str]]:
    return {name: python(HERE / "contenders.py", name, json.dumps(job)) for name in names}


def report(title: str, commands: dict[str, list[str]], rounds: int = 3) -> None:
    (_, ours), *peers = race(commands, rounds).items()
    for name, peer in peers:
        check_agreement(ours.answer, {key: value for key, value in peer.answer.items() if "//" in key}, 1e-4)
        ratio = ours.times_as_fast_as(peer)
        print(f"| {title} | {ours.median:.1f} | {name} | {peer.median:.1f} | **{ratio:.2f}** |", flush=True)


def on_postgres(folder: Path) -> None:
    with free_socket() as probe:
        port = probe.getsockname()[1]
    with postgres_server(port) as url:
        race({"": python(__file__, "load", folder, url)}, 1)  # in a process of its own, so that this one stays small
        for title, keys in JOBS.items():
            with counting_relay(port) as (relay, sizes):
                source = {"database": url.replace(f":{port}/", f":{relay}/"), "table": "log"}
                race(contenders({"source": source, **keys}, "evalcore"), 1)
            print(
                f"{title}: {sum(sizes) / 1e6:.2f} MB on the wire, {sum(sizes) / COLUMN_BYTES[title]:.2%} of the columns"
            )
            job = {"source": {"database": url, "table": "log"}, **keys}
            report(f"PostgreSQL, {title}", contenders(job, "evalcore", "postgres_fetch"), 1 if "by" in keys else 3)
            if "by" not in keys:
                report(f"PostgreSQL, {title}", contenders(job, "evalcore", "postgres_window"), 1)


def on_duckdb(folder: Path) -> None:
    race({"": python(__file__, "load", folder, file := folder.parent / "log.duckdb")}, 1)
    for title, keys in JOBS.items():
        ours = contenders({"source": {"database": str(file), "table": "log"}, **keys}, "evalcore")
        report(f"DuckDB file, {title}", ours | contenders({"source": str(folder), **keys}, "duckdb_window"))


def on_spark(folder: Path) -> None:
    race({"": python(__file__, "shapes", folder.parent)}, 1)
    job = {"source": str(folder), **JOBS["one model"]}
    report("Spark, one model", contenders(job, "evalcore_on_spark", "spark"), 1)


def load(folder: str, database: str) -> None:
    import adbc_driver_postgresql.dbapi as adbc
    import duckdb

    if "://" not in database:
        duckdb.connect(database).read_parquet(f"{folder}/*").create("log")
        return
    with adbc.connect(database, autocommit=True) as connection, connection.cursor() as cursor:
        cursor.adbc_ingest("log", duckdb.read_parquet(f"{folder}/*").to_arrow_reader())
        cursor.execute("vacuum analyze log")


def shapes(folder: str) -> None:
    """Spark must give the tables of a frame, on what the tests give the other engines."""
    from contenders import spark_table
    from database_cases import CASES, assert_as_from_a_frame

    for number, (frame, keys) in enumerate(case() for case in CASES.values()):
        frame.write_parquet(path := f"{folder}/{number}.parquet")
        assert_as_from_a_frame(spark_table(path), frame, **keys)


def main(parts: list[str]) -> None:
    command("evalcore", "clicks", {})
    print("\n| 50M rows | evalcore, s | peer | s | times as fast |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory(dir=DATA) as name:
        (folder := Path(name, "log")).mkdir()
        for file in sorted((DATA / "clicks").iterdir())[:FILES]:
            (folder / file.name).hardlink_to(file)
        for part in parts or ("postgres", "duckdb", "spark"):
            globals()[f"on_{part}"](folder)


if __name__ == "__main__":
    if sys.argv[1:2] in (["load"], ["shapes"]):
        globals()[sys.argv[1]](*sys.argv[2:])
    else:
        main(sys.argv[1:])
