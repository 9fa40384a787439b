"""The same 1,000 files as a folder, a Delta table and an Iceberg table: a full read, and a night after an append."""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

from harness import DATA, check_agreement, python, race
from matrix import HERE, ONE, SLICED, command

KINDS = ("parquet", "delta", "iceberg")


def add_files(folder: Path, files: list[Path]) -> None:
    """The tables get links to the files, so that all three read the same bytes."""
    import pyarrow.parquet as pq
    from deltalake import DeltaTable
    from deltalake.transaction import AddAction
    from pyiceberg.catalog.sql import SqlCatalog

    schema = pq.read_schema(files[0])
    for kind in KINDS:
        (folder / kind).mkdir(exist_ok=True)
        for file in files:
            os.link(file, folder / kind / file.name)
    added = [
        AddAction(file.name, file.stat().st_size, {}, 0, True, json.dumps({"numRecords": 100_000})) for file in files
    ]
    DeltaTable.create(folder / "delta", schema, mode="ignore").create_write_transaction(added, "append", schema)
    catalog = SqlCatalog("benchmark", uri=f"sqlite:///{folder}/catalog.db", warehouse=folder.as_uri())
    catalog.create_namespace_if_not_exists("db")
    table = catalog.create_table_if_not_exists("db.t", schema, location=(folder / "iceberg").as_uri())
    table.add_files([(folder / "iceberg" / file.name).as_uri() for file in files])


def commands(folder: Path, keys: dict[str, object], is_published: bool = False) -> dict[str, list[str]]:
    jobs = {kind: {"source": str(folder / kind), "label": "y", **keys} for kind in KINDS}
    outputs = {kind: {"output": str(folder / "out" / kind)} if is_published else {} for kind in KINDS}
    return {kind: python(HERE / "contenders.py", "evalcore", json.dumps(jobs[kind] | outputs[kind])) for kind in KINDS}


def report(title: str, timings: dict) -> None:
    plain, *tables = timings.values()
    for table in tables:
        check_agreement(table.answer, plain.answer, 1e-11)
    ratios = " | ".join(f"{table.median:.1f} | **{plain.times_as_fast_as(table):.2f}**" for table in tables)
    print(f"| {title} | {plain.median:.1f} | {ratios} |", flush=True)


def main() -> None:
    command("evalcore", "thousand_files", {})
    print("\n| 100M rows in 1,000 files | folder | Delta | ratio | Iceberg | ratio |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory(dir=DATA) as name:
        folder = Path(name)
        race({"": python(__file__, folder, 0, 1000)}, 1)  # in a process of its own, so that this one stays small
        report("one model", race(commands(folder, {"models": ONE})))
        report("two models, 50 slices", race(commands(folder, SLICED)))
        nightly = commands(folder, {"models": ONE}, is_published=True)
        race(nightly, 1)
        (folder / "out").rename(folder / "yesterday")
        race({"": python(__file__, folder, 1000, 1001)}, 1)

        def restore(kind: str) -> None:
            shutil.rmtree(folder / "out" / kind, ignore_errors=True)
            shutil.copytree(folder / "yesterday" / kind, folder / "out" / kind)

        nights = race(nightly, 3, restore)
        check_agreement(nights["parquet"].answer, {"files read": 1}, 0)
        report("one model, published, after an append of one file", nights)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        add_files(Path(sys.argv[1]), sorted((DATA / "thousand_files").iterdir())[int(sys.argv[2]) : int(sys.argv[3])])
    else:
        main()
