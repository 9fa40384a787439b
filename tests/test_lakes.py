"""Delta and Iceberg tables, file by file, and other folders that keep dead files."""

import json
import struct
import subprocess
import sys
import zlib
from datetime import date
from pathlib import Path

import polars as pl
import pytest
from database_cases import ALL_SHAPES, CASES, TABLES
from deltalake import DeltaTable, Field, Schema, convert_to_deltalake
from pyiceberg.catalog import load_catalog
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat, ManifestContent, ManifestWriterV2
from pyiceberg.transforms import DayTransform
from pyiceberg.typedef import Record
from pyiceberg.types import DoubleType, StringType
from pyroaring import BitMap64
from support import BINNED, assert_same_results, click_log, evaluate

from evalcore import EvalcoreError
from evalcore.sizes import Sizes

pytestmark = pytest.mark.usefixtures("no_pictures", "no_resampling")

KEYS = {"label": "y", "models": {"m": "a"}, "by": "country"}
LOG = click_log(rows=400).with_columns(t=pl.col("day").cast(pl.Datetime("us", "UTC")) + pl.duration(microseconds="id"))
DAYS = LOG.partition_by("day")
IN_RANGES = Sizes(rows_per_partition=70, rows_per_batch=30)


def files(result):
    return tuple(result.run[f"files_{name}"] for name in ("read", "reused", "pruned"))


class Delta:
    def __init__(self, folder, partition_by=(), **configuration):
        self.source, self._options = (
            folder / "table",
            {"partition_by": list(partition_by), "configuration": configuration},
        )

    def append(self, rows, mode="append"):
        rows.write_delta(self.source, mode=mode, delta_write_options=self._options | {"schema_mode": "merge"})

    def overwrite(self, rows):
        self.append(rows, "overwrite")

    def delete(self, condition):
        DeltaTable(self.source).delete(condition)

    @property
    def snapshot(self):
        return str(DeltaTable(self.source).version())

    def commit(self, *actions):
        path = self.source / "_delta_log" / f"{int(self.snapshot) + 1:020}.json"
        path.write_text("\n".join(map(json.dumps, actions)))

    def actions(self, kind):
        lines = (
            line for file in sorted(self.source.glob("_delta_log/*.json")) for line in file.read_text().splitlines()
        )
        return [action[kind] for action in map(json.loads, lines) if kind in action]


class Iceberg:
    def __init__(self, folder, partition_by=(), rows=LOG):
        self.settings = {"uri": f"sqlite:///{folder}/catalog.db", "warehouse": folder.as_uri()}
        catalog = load_catalog("test", **self.settings)
        catalog.create_namespace("db")
        self.table = catalog.create_table("db.t", rows.to_arrow().schema)
        with self.table.update_spec() as spec:
            for name in partition_by:
                spec.add_identity(name)
        self.source = Path(self.table.location().removeprefix("file://"))

    def append(self, rows):
        self.table.append(rows.to_arrow())

    def overwrite(self, rows):
        self.table.overwrite(rows.to_arrow())

    def delete(self, condition):
        self.table.delete(condition)

    @property
    def snapshot(self):
        return str(self.table.current_snapshot().snapshot_id)


EITHER = pytest.mark.parametrize("kind", [Delta, Iceberg])


@EITHER
@pytest.mark.long
def test_every_shape_of_scores_gives_the_same_tables(tmp_path, kind):
    shapes = {f"s{number}": CASES[shape]()[0] for number, shape in enumerate(ALL_SHAPES)}
    rows = pl.DataFrame({"y": shapes["s0"]["y"], **{name: own["s"] for name, own in shapes.items()}})
    table = kind(tmp_path, rows=rows) if kind is Iceberg else kind(tmp_path)
    for half in rows.iter_slices(3_000):
        table.append(half)
    keys = {"label": "y", "models": {name: name for name in shapes}, "sizes": BINNED}
    assert_same_results(evaluate(table.source, **keys), evaluate(rows, **keys), TABLES)


@EITHER
def test_a_night_reads_only_the_files_that_are_new_to_the_table(tmp_path, kind):
    table, keys = kind(tmp_path, ["day"]), KEYS | {"time": "day"}

    def night(rows):
        result = evaluate(table.source, output=tmp_path / "out", **keys)
        assert_same_results(result, evaluate(rows, **keys))
        assert [own["snapshot"] for own in result.run["snapshots"]] == [table.snapshot]
        return files(result)

    table.append(LOG.with_columns(y=~pl.col("y")))
    table.overwrite(LOG[:300])
    assert night(LOG[:300]) == (3, 0, 0)
    table.append(LOG[300:])
    assert night(LOG) == (1, 3, 0)
    table.delete("id < 120")
    assert night(LOG[120:]) == (1, 2, 0)
    for part in ("**/*.parquet", "data" if kind is Iceberg else "day=2026-01-03"):
        with pytest.raises(EvalcoreError, match=f"part of an? {kind.__name__} table.* Give {table.source} as the"):
            evaluate(table.source / part, **keys)


@EITHER
@pytest.mark.parametrize("partition_by", [[], ["day"]], ids=["statistics", "partitions"])
def test_files_are_pruned(tmp_path, kind, partition_by):
    table = kind(tmp_path, partition_by)
    for rows in DAYS:
        table.append(rows)
    last_of_day_two = "2026-01-02 00:00:00.000199+00"
    for keys, rows, pruned in (
        ({"time": "t", "lookback": 2, "as_of": date(2026, 1, 3)}, LOG[100:300], 2),
        ({"where": "day >= '2026-01-03' and country = 'JP'"}, LOG[200:].filter(country="JP"), 2),
        ({"where": f"t >= timestamptz '{last_of_day_two}' and t::date < date '2026-01-04'"}, LOG[199:300], 2),
        ({"where": "id between 150 and 160 and a > 0 and -id < 0"}, LOG[150:161], 3),
    ):
        result = evaluate(table.source, **KEYS, **keys)
        assert (result.run["rows_used"], result.run["files_pruned"]) == (rows.height, pruned), keys


@EITHER
def test_partitions_keep_their_types(tmp_path, kind):
    table = kind(tmp_path, ["country", "y"])
    table.append(rows := LOG.with_columns(pl.when(pl.col("id") % 3 > 0).then(pl.col("country").replace("US", "NA"))))
    for where in ("country is not null", "country is null or a > 0.5"):
        assert_same_results(evaluate(table.source, where=where, **KEYS), evaluate(rows, where=where, **KEYS))


def test_delta_compaction_and_an_added_column(tmp_path):
    table, keys = Delta(tmp_path), KEYS | {"output": tmp_path / "out", "derive": {"country": "coalesce(country, 'US')"}}
    table.append(LOG[:200].drop("country"))
    table.append(LOG[200:])
    rows = pl.concat([LOG[:200].drop("country"), LOG[200:]], how="diagonal")
    expected = evaluate(rows, **keys | {"output": None})
    assert_same_results(evaluate(table.source, **keys), expected)
    DeltaTable(table.source).optimize.compact()
    DeltaTable(table.source).create_checkpoint()
    assert_same_results(result := evaluate(table.source, **keys), expected)
    assert files(result) == (1, 0, 0)


def deletion_vector(file, deleted):
    bitmap = struct.pack("<i", 1681511377) + BitMap64(deleted).serialize()
    file.write_bytes(b"\1" + struct.pack(">i", len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap)))
    place = {"storageType": "p", "pathOrInlineDv": file.as_uri(), "offset": 1}
    return place | {"sizeInBytes": len(bitmap), "cardinality": len(deleted)}


def test_delta_deletion_vectors(tmp_path):
    table, keys = Delta(tmp_path), KEYS | {"output": tmp_path / "out", "sizes": IN_RANGES}
    table.append(LOG[:200])
    table.append(LOG[200:])
    features = {"readerFeatures": ["deletionVectors"], "writerFeatures": ["deletionVectors"]}
    table.commit({"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}})
    for number, deleted in enumerate(([0, 69, 70, 150], [0, 69, 70, 150, 199])):
        added, vector = (
            table.actions("add")[-1 if number else 1],
            deletion_vector(table.source / f"{number}.bin", deleted),
        )
        table.commit({"remove": added}, {"add": added | {"deletionVector": vector}})
        result = evaluate(table.source, **keys)
        assert_same_results(result, evaluate(LOG.filter(~(pl.col("id") - 200).is_in(deleted)), **KEYS))
    assert files(result) == (1, 1, 0)


def test_a_deletion_vector_is_for_its_own_file_alone(tmp_path):
    table = Delta(tmp_path / "all of it")
    for (country,), rows in LOG.group_by("country"):
        rows.drop("country").write_parquet(table.source / f"country={country}" / "0.parquet", mkdir=True)
    convert_to_deltalake(table.source, partition_by=Schema([Field("country", "string")]), partition_strategy="hive")
    features = {"readerFeatures": ["deletionVectors"], "writerFeatures": ["deletionVectors"]}
    table.commit({"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}})
    added = table.actions("add")[0]
    table.commit(
        {"remove": added}, {"add": added | {"deletionVector": deletion_vector(tmp_path / "vector.bin", [0, 1, 2])}}
    )
    assert evaluate(table.source, **KEYS).run["rows_used"] == LOG.height - 3


def test_delta_columns_that_swap_their_names(tmp_path):
    table = Delta(tmp_path, ["country"], **{"delta.columnMapping.mode": "name"})
    LOG.with_columns(scores=pl.struct("a", "b")).write_delta(table.source, delta_write_options=table._options)
    keys = KEYS | {"output": tmp_path / "out", "models": {"m": "a", "nested": "inner"}, "derive": {"inner": "scores.a"}}
    assert_same_results(evaluate(table.source, **keys), evaluate(LOG, **KEYS | {"models": {"m": "a", "nested": "a"}}))
    [metadata] = table.actions("metaData")
    swapped = metadata["schemaString"].replace('"a"', '"_"').replace('"b"', '"a"').replace('"_"', '"b"')
    table.commit({"metaData": metadata | {"schemaString": swapped}})
    assert_same_results(evaluate(table.source, **keys), evaluate(LOG, **KEYS | {"models": {"m": "b", "nested": "b"}}))


def test_a_delta_table_with_a_v2_checkpoint(tmp_path):
    table = Delta(tmp_path)
    table.append(LOG)
    features = {"readerFeatures": ["v2Checkpoint"], "writerFeatures": ["v2Checkpoint"]}
    actions = [
        {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}},
        {"checkpointMetadata": {"version": 0}},
    ]
    actions += [{kind: table.actions(kind)[0]} for kind in ("metaData", "add")]
    log = table.source / "_delta_log"
    (log / f"{0:020}.checkpoint.80a083e8-7026-4e79-81be-64bd76c43a11.json").write_text(
        "\n".join(map(json.dumps, actions))
    )
    assert_same_results(evaluate(table.source, **KEYS), evaluate(LOG, **KEYS))


def test_iceberg_columns_that_are_renamed_dropped_and_widened(tmp_path):
    rows = LOG.with_columns(pl.col("b").cast(pl.Float32), scores=pl.struct("a", "w"))
    table = Iceberg(tmp_path, rows=rows)
    table.append(rows[:200])
    with table.table.update_spec() as spec:
        spec.add_field("t", DayTransform(), "country_")  # a folder's name is no column
    for change in (
        lambda schema: schema.rename_column("a", "old").delete_column("country").rename_column("scores.w", "weight"),
        lambda schema: schema.rename_column("b", "a").add_column("country", StringType()),
        lambda schema: schema.update_column("a", DoubleType()),
    ):
        with table.table.update_schema() as schema:
            change(schema)
    now = LOG.select("id", "day", "y", "w", "t", "country", old="a", a=pl.col("b").cast(pl.Float32).cast(pl.Float64))
    now = now.with_columns(scores=pl.struct(a="old", weight="w"))
    table.append(now[200:])
    keys = KEYS | {"derive": {"cost": "scores.weight"}, "weight": "cost"}
    expected = evaluate(now.with_columns(pl.when(pl.col("id") >= 200).then("country")), **keys)
    assert_same_results(evaluate(table.source, **keys), expected)


def commit_deletes(table, monkeypatch, rows, content):
    """pyiceberg writes no delete files, so its writer of data manifests is made to."""
    rows.write_parquet(path := table.source / "data" / "deletes.parquet")
    figures = {"record_count": rows.height, "file_size_in_bytes": path.stat().st_size, "equality_ids": [1]}
    file = DataFile.from_args(
        content=content, file_path=path.as_uri(), file_format=FileFormat.PARQUET, partition=Record(), **figures
    )
    with monkeypatch.context() as patch, table.table.transaction() as transaction:
        patch.setattr(ManifestWriterV2, "content", lambda self: ManifestContent.DELETES)
        with transaction.update_snapshot().fast_append() as append:
            append.append_data_file(file)


def test_iceberg_position_deletes(tmp_path, monkeypatch):
    table, keys = Iceberg(tmp_path), KEYS | {"output": tmp_path / "out", "sizes": IN_RANGES}
    table.append(LOG[:200])
    [task] = table.table.scan().plan_files()
    table.append(LOG[200:])
    evaluate(table.source, **keys)
    deletes = pl.DataFrame({"file_path": task.file.file_path, "pos": [0, 69, 70, 199]})
    commit_deletes(table, monkeypatch, deletes, DataFileContent.POSITION_DELETES)
    assert_same_results(
        evaluate(table.source, **keys), evaluate(LOG.filter(~pl.col("id").is_in([0, 69, 70, 199])), **KEYS)
    )


def test_iceberg_equality_deletes_are_refused(tmp_path, monkeypatch):
    table = Iceberg(tmp_path)
    table.append(LOG)
    commit_deletes(table, monkeypatch, LOG[:1].select("id"), DataFileContent.EQUALITY_DELETES)
    with pytest.raises(EvalcoreError, match=r"equality deletes\. Rewrite its data files"):
        evaluate(table.source, **KEYS)


def test_an_iceberg_table_by_its_catalog_or_its_metadata_file(tmp_path, monkeypatch):
    table = Iceberg(tmp_path)
    table.append(LOG[:100])
    earlier = table.table.metadata_location.removeprefix("file://")
    table.append(LOG[100:])
    assert evaluate(earlier, **KEYS).run["rows_used"] == 100
    for name, setting in table.settings.items():
        monkeypatch.setenv(f"PYICEBERG_CATALOG__TEST__{name.upper()}", setting)
    call = (
        "import evalcore; print(evalcore.evaluate(dict(catalog='test', table='db.t'), label='y', models=dict(m='a')))"
    )
    assert "400 rows" in subprocess.run([sys.executable, "-c", call], capture_output=True, text=True).stdout
    with pytest.raises(EvalcoreError, match=r"Cannot open the Iceberg table other\.db\.t"):
        evaluate({"catalog": "other", "table": "db.t"}, **KEYS)
    latest = Path(table.table.metadata_location.removeprefix("file://"))
    latest.with_name(f"{latest.name[:6]}failed.metadata.json").write_text("{}")
    with pytest.raises(EvalcoreError, match="do not tell which metadata file"):
        evaluate(table.source, **KEYS)


def test_labels_may_be_a_table_too(tmp_path):
    Delta(tmp_path).append(LOG.select("id", "y"))
    result = evaluate(LOG.drop("y"), labels={"source": tmp_path / "table", "on": "id"}, **KEYS)
    assert_same_results(result, evaluate(LOG, **KEYS))
    assert result.run["snapshots"] == [{"table": str(tmp_path / "table"), "snapshot": "0"}]


def write(folder, *names):
    for name in names:
        LOG.write_parquet(folder / name, mkdir=True)


@pytest.mark.parametrize(
    ("names", "kind"),
    [(["a/1.parquet", ".hoodie/x"], "Hudi"), (["base_0000001/0", "base_0000002/0"], "transactional Hive")],
)
def test_tables_that_cannot_be_read_by_their_files_are_refused(tmp_path, names, kind):
    write(tmp_path, *names)
    for source in (tmp_path, tmp_path / "*" / "*"):
        with pytest.raises(EvalcoreError, match=f"is a {kind} table"):
            evaluate(source, **KEYS)


def test_only_the_files_that_a_spark_stream_committed_count(tmp_path):
    write(tmp_path, *(f"day=1/part-{number}.parquet" for number in range(4)))
    (log := tmp_path / "_spark_metadata").mkdir()
    for name, numbers in (("0", [0]), ("1.compact", [0, 1]), ("2", [3]), (".3.tmp", [2])):
        lines = (
            json.dumps({"path": f"hdfs://elsewhere/day=1/part-{number}.parquet", "action": "add"}) for number in numbers
        )
        (log / name).write_text("\n".join(["v1", *lines]))
    assert [evaluate(source, **KEYS).run["rows_used"] for source in (tmp_path, tmp_path / "day=1")] == [1200, 1200]


def test_only_the_files_that_databricks_committed_and_kept_count(tmp_path):
    write(tmp_path, *(names := [f"part-00000-tid-{number}-abc-c000.snappy.parquet" for number in (1, 2, 3)]))
    for number in (1, 2, 3):
        (tmp_path / f"_started_{number}").touch()
    (tmp_path / "_committed_1").write_text(json.dumps({"added": names[:1], "removed": []}))
    (tmp_path / "_committed_2").write_text(json.dumps({"added": names[1:2], "removed": names[:1]}))
    assert evaluate(tmp_path, **KEYS).run["rows_used"] == 400
