"""Parquet as its writers save it, compressed text, folders, and formats that Pawl does not read."""

import bz2
import datetime
import decimal
import gzip
import lzma
import os
import shutil
import struct
import subprocess
import uuid
import zipfile

import numpy as np
import pytest
from harness.processes import BIN, call

# Arrow and DuckDB each hold an S3 client, which must never look for credentials.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="none",
    AWS_SECRET_ACCESS_KEY="none",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
)

import duckdb  # noqa: E402
import pandas as pd  # noqa: E402
import polars as pl  # noqa: E402
import pyarrow as pa  # noqa: E402
import pyarrow.feather  # noqa: E402
import pyarrow.orc  # noqa: E402
import pyarrow.parquet as pq  # noqa: E402

ROWS = 2400  # More than one read of the Parquet reader.
JOB = dict(
    model="linear",
    label="clicked",
    numeric=["I*", "flag"],
    categorical=["C*", "dt"],
    lists=["tags"],
    weight="w",
    epochs=1,
    batch_size=600,
    workers=1,
    shards=1,
)


def make_columns():
    """For each column: its type, and pairs of a value and its text in a csv file."""
    time, day, number = datetime.datetime, datetime.date, decimal.Decimal
    null = None, ""
    choices = {
        "clicked": (pa.bool_(), [(True, "1"), (False, "0")]),
        "w": (pa.float32(), [(0.1, "0.1"), (2.0, "2")]),
        "I1": (pa.float64(), [(0.1, "0.1"), (-1e-7, "-1e-7"), (float("nan"), "NaN"), null]),
        "I2": (pa.int16(), [(-3, "-3"), (300, "300"), null]),
        "I3": (pa.decimal128(12, 3), [(number("-0.005"), "-0.005"), (number(12), "12"), null]),
        "flag": (pa.bool_(), [(True, "true"), (False, "0"), null]),
        "C1": (pa.string(), [("São Paulo", "São Paulo"), ("b", "b"), ("", ""), null]),
        "C2": (pa.int64(), [(100000, "100000"), (-7, "-7"), (10**15, str(10**15)), null]),
        "C3": (pa.uint64(), [(2**64 - 1, str(2**64 - 1)), (0, "0")]),
        "C4": (pa.date32(), [(day(2024, 6, 1), "2024-06-01"), null]),
        "C5": (
            pa.timestamp("us"),
            [
                (time(2024, 6, 1, 10), "2024-06-01 10:00:00"),
                (time(1969, 1, 2, 3, 4, 50, 250000), "1969-01-02 03:04:50.25"),
                null,
            ],
        ),
        "C6": (pa.decimal128(9, 2), [(number("0.50"), "0.50"), (number("-12.25"), "-12.25")]),
        "C7": (pa.binary(), [(b"ab", "ab"), null]),
        "C8": (pa.float64(), [(2.5, "2.5"), (1e-5, "1e-05"), (3.0, "3.0")]),
        "C9": (pa.uuid(), [(uuid.UUID(int=n).bytes, str(uuid.UUID(int=n))) for n in (5, 7**45)]),
        "tags": (pa.list_(pa.int32()), [([3, 1], "3|1"), ([2, None], "2"), ([], ""), null]),
    }
    random = np.random.default_rng(1)
    columns = {
        name: (kind, [pairs[i] for i in random.integers(len(pairs), size=ROWS)])
        for name, (kind, pairs) in choices.items()
    }
    days = [("2024-06-01 a/b",) * 2, null]
    return {**columns, "dt": (pa.string(), [days[2 * i // ROWS] for i in range(ROWS)])}


COLUMNS = make_columns()
TABLE = pa.table(
    {name: pa.array([value for value, _ in cells], kind) for name, (kind, cells) in COLUMNS.items()}
)
TEXTS = [[name, *(text for _, text in cells)] for name, (_, cells) in COLUMNS.items()]
CSV = "".join(",".join(row) + "\n" for row in zip(*TEXTS, strict=True)).encode()


def zstd(data):
    return pa.compress(data, "zstd", asbytes=True)


def retyped(**kinds):
    table = TABLE
    for name, kind in kinds.items():
        table = table.set_column(table.column_names.index(name), name, table[name].cast(kind))
    return table


def write_pandas(path):
    """Its integers with nulls are floats, and its index is saved."""
    frame = TABLE.drop_columns("C9").to_pandas()
    frame.insert(TABLE.column_names.index("C9"), "C9", [text for _, text in COLUMNS["C9"][1]])
    frame["C1"] = frame["C1"].astype("category")
    frame.index = pd.Index(np.arange(ROWS) ** 2)
    frame.to_parquet(path)


def write_polars(path):
    frame = pl.from_arrow(TABLE.drop_columns("C9"))
    uuids = pl.Series("C9", [text for _, text in COLUMNS["C9"][1]], pl.Categorical)
    frame.with_columns(uuids).write_parquet(path)


def write_duckdb(path, options=""):
    with duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1}) as database:
        database.register("samples", TABLE)
        database.sql(f"COPY samples TO '{path}' (FORMAT parquet{options})")


def write_other_types(path):
    table = retyped(
        C1=pa.string_view(),
        C5=pa.timestamp("ms", "Asia/Tokyo"),
        C6=pa.decimal256(40, 2),
        C7=pa.large_binary(),
        I2=pa.float16(),
        dt=pa.large_string(),
        tags=pa.large_list(pa.string()),
    )
    pq.write_table(table, path, row_group_size=700, compression="zstd", data_page_version="2.0")


def write_like_spark(path):
    pq.write_to_dataset(
        TABLE, path, ["dt"], use_deprecated_int96_timestamps=True, use_threads=False
    )
    (path / "_SUCCESS").touch()
    (path / ".part-0.crc").write_text("junk")
    (path / "part-0.parquet").touch()
    pq.write_table(TABLE.schema.empty_table(), path / "part-1.parquet")


WRITERS = {
    "pyarrow": lambda path: pq.write_table(TABLE, path),
    "other_types": write_other_types,
    "pandas": write_pandas,
    "polars": write_polars,
    "duckdb": write_duckdb,
    "duckdb_partitions": lambda path: write_duckdb(path, ", PARTITION_BY (dt)"),
    "like_spark": write_like_spark,
}


def refusal(run, **settings):
    pawl = run.start(**settings)
    assert pawl.wait() == 2, pawl.output
    assert not run.events("step")
    return pawl.last_lines


def predict(run, data, **options):
    command = [BIN / "pawl", "predict", run.dir, "--data", data, "--out", "/dev/stdout"]
    done = subprocess.run(command, capture_output=True, timeout=60, **options)
    return done.returncode, done.stdout.decode(), done.stderr.decode()


def trained(new_run, format, path):
    run = new_run(**JOB, format=format, train=path)
    return run, run.train()


@pytest.fixture
def csv_file(tmp_path):
    (tmp_path / "clicks.csv").write_bytes(CSV)
    return tmp_path / "clicks.csv"


@pytest.fixture
def parquet_file(tmp_path):
    pq.write_table(TABLE, tmp_path / "clicks.parquet", write_page_checksum=True)
    return tmp_path / "clicks.parquet"


def test_csv_zstd_and_parquet_of_every_writer_give_one_digest(new_run, csv_file, tmp_path):
    run, digest = trained(new_run, "csv", csv_file)
    status, scores, _ = predict(run, csv_file)
    assert (status, len(scores.split())) == (0, ROWS)

    packed = tmp_path / "clicks.csv.zst"
    packed.write_bytes(zstd(CSV[:1001]) + zstd(CSV[1001:]))
    assert trained(new_run, "csv", packed)[1] == digest
    for piped in CSV, gzip.compress(CSV), packed.read_bytes():
        assert predict(run, "-", input=piped)[:2] == (0, scores)

    # A pipe is in no partition folder.
    (tmp_path / "dt=1").mkdir()
    status, _, error = predict(run, "-", input=CSV.replace(b",dt", b",day"), cwd=tmp_path / "dt=1")
    assert (status, "no column 'dt'" in error) == (2, True), error

    for name, write in WRITERS.items():
        write(tmp_path / name)
        run, its_digest = trained(new_run, "parquet", tmp_path / name)
        assert its_digest == digest, name
    assert predict(run, tmp_path / "like_spark")[:2] == (0, scores)
    pq.write_table(TABLE.drop_columns(["clicked", "w"]), tmp_path / "unlabelled")
    assert predict(run, tmp_path / "unlabelled")[:2] == (0, scores)


def test_a_bad_parquet_file_is_refused_with_its_name(new_run, parquet_file, tmp_path):
    whole = parquet_file.read_bytes()
    bad = tmp_path / "bad.parquet"
    run = new_run(**JOB, format="parquet", train=parquet_file)
    bad.write_bytes(whole[: len(whole) // 2])
    assert f"{bad}: it is damaged, cut off" in refusal(run, eval=bad)
    run.train()

    def error_for(contents):
        if isinstance(contents, bytes):
            bad.write_bytes(contents)
        else:
            pq.write_table(contents, bad)
        status, _, error = predict(run, bad)
        assert (status, str(bad) in error) == (2, True), error
        return error

    for size in 4, 100, len(whole) - 1:
        assert "cut off" in error_for(whole[:size])
    pages = pq.read_metadata(parquet_file).row_group(0).column(TABLE.column_names.index("C2"))
    flipped = bytearray(whole)
    flipped[pages.dictionary_page_offset + pages.total_compressed_size - 3] ^= 1
    assert "checksum" in error_for(bytes(flipped))
    assert "inside gzip or zstd" in error_for(gzip.compress(whole))
    assert 'data.format = "csv"' in error_for(CSV)
    assert "the file has no column 'C2'" in error_for(TABLE.drop_columns("C2"))

    def with_column(name, values):
        return TABLE.drop_columns(name).append_column(name, pa.array(values))

    assert "only data.lists takes a list" in error_for(with_column("C2", [[1]] * ROWS))
    assert "struct<a: int64>, which Pawl" in error_for(with_column("C2", [{"a": 1}] * ROWS))
    infinite = [0.0] * (ROWS - 1) + [np.inf]
    assert f"row {ROWS}: column I1: 'inf'" in error_for(with_column("I1", infinite))
    status, _, error = predict(run, "-", input=whole)
    assert (status, "Parquet cannot be read from a pipe" in error) == (2, True), error


def test_without_the_plugin_it_says_how_to_get_it(new_run, parquet_file, tmp_path):
    run, _ = trained(new_run, "parquet", parquet_file)
    alone = tmp_path / "prefix" / "bin" / "pawl"
    alone.parent.mkdir(parents=True)
    shutil.copy(BIN / "pawl", alone)
    result = call(alone, "predict", run.dir, "--data", parquet_file, "--out", tmp_path / "out")
    assert result.returncode == 2
    assert "without Apache Arrow" in result.stderr and "tools/install_deps.sh" in result.stderr


def test_another_format_is_named(new_run, csv_file, parquet_file, tmp_path):
    run, _ = trained(new_run, "csv", csv_file)
    plain = TABLE.select(["clicked", "C1"])
    pyarrow.orc.write_table(plain, tmp_path / "orc")
    pyarrow.feather.write_feather(plain, tmp_path / "feather")
    with zipfile.ZipFile(tmp_path / "zip", "w") as archive:
        archive.writestr("clicks.csv", CSV)
    record = struct.pack("<QI", 4, 0) + b"\n\x02\n\x00" + bytes(4)
    files = {
        'data.format = "parquet"': parquet_file.read_bytes(),
        'data.format = "libsvm"': b"1 3:0.5 4:1\n",
        'data.format = "libffm"': b"1 0:3:0.5\n",
        "it is ORC": (tmp_path / "orc").read_bytes(),
        "it is Arrow IPC": (tmp_path / "feather").read_bytes(),
        "it is a zip": (tmp_path / "zip").read_bytes(),
        "it is Avro": b"Obj\x01\x04\x16avro.schema",
        "it is TFRecord": gzip.compress(record),
        "it is bzip2": bz2.compress(CSV),
        "it is xz": lzma.compress(CSV),
        "it is lz4": pa.compress(CSV, "lz4", asbytes=True),
        "it is JSON": zstd(b'{"clicked": 1, "C1": "a"}\n'),
        "truncated inside its zstd data": zstd(CSV)[:-5],
    }
    for words, contents in files.items():
        (tmp_path / "data").write_bytes(contents)
        status, _, error = predict(run, tmp_path / "data")
        assert (status, words in error) == (2, True), error


SMALL = dict(model="linear", label="y", epochs=1, batch_size=8, workers=1, shards=1)


def small_frame(**columns):
    return pd.DataFrame({"y": [0, 1] * 4, "u": range(8), **columns})


def output_of(new_run, **settings):
    run = new_run(**{**SMALL, "categorical": ["u"], **settings})
    pawl = run.start()
    assert pawl.wait() == 0, pawl.output
    return run, pawl.output


def test_a_search_says_what_it_skips_or_finds_twice(new_run, tmp_path):
    data = tmp_path / "data"
    for format in "csv", "parquet":
        (data / f"spark.{format}").mkdir(parents=True)
        for name in f"plain.{format}", f"_b.{format}", f"spark.{format}/part-0":
            getattr(small_frame(), f"to_{format}")(data / name)
        (data / f"empty.{format}").touch()

    run, output = output_of(new_run, format="parquet", train=data / "*.parquet")
    assert "warning: skipped 1 empty Parquet file" in output
    assert len(predict(run, data / "*.parquet")[1].split()) == 16

    plain = data / "plain.csv"
    run, output = output_of(new_run, format="csv", train=data / "*.csv", eval=plain)
    assert output.count("skipped 2 files") == 1
    assert f"warning: skipped 1 folder: {data}/spark.csv" in output
    assert f"is trained on, since data.train has it too: {plain}" in output
    (data / "latest.csv").symlink_to(plain)
    _, scores, notes = predict(run, data / "*.csv")
    assert (len(scores.split()), "**" in notes, "reached twice" in notes) == (16, True, True)
    assert "reached twice" in output_of(new_run, format="csv", train=data / "*.csv")[1]
    assert "warning" not in output_of(new_run, format="csv", train=plain, eval=plain)[1]


def test_lists_with_another_separator_get_a_warning(new_run, tmp_path):
    cells = dict(a="N1 N2 N3", b="a1, b2", c="{a,b}", fine="Science Fiction|Drama")
    small_frame(**cells).to_csv(tmp_path / "lists.csv")
    job = dict(format="csv", train=tmp_path / "lists.csv")
    _, output = output_of(new_run, **job, lists=list(cells))
    assert [name for name in cells if f"column '{name}' is read" in output] == ["a", "b", "c"]
    assert "'{a' in the column" in output_of(new_run, **job, lists=["c"], list_separator=",")[1]


def test_ids_that_floats_have_rounded_and_types_that_arrow_lacks(new_run, tmp_path):
    path = tmp_path / "ids.parquet"
    small_frame(u=2.0**53 - 1, l=[[1.0]] * 8).to_parquet(path)
    run, _ = output_of(new_run, format="parquet", train=path, lists=["l"])
    for columns in dict(u=-(2.0**60)), dict(u=np.float32(2**24)), dict(l=[[1.0, 2.0**53]] * 8):
        small_frame(**{"l": [[1.0]] * 8, **columns}).to_parquet(path)
        status, _, error = predict(run, path)
        assert (status, '"Int64"' in error) == (2, True), error
    small_frame(u=2.0**60).to_csv(tmp_path / "ids.csv")
    assert '"Int64"' in output_of(new_run, format="csv", train=tmp_path / "ids.csv")[1]

    pl.DataFrame({"u": pl.Series([5], dtype=pl.Int128)}).write_parquet(path)
    status, _, error = predict(run, path)
    assert (status, "Int128" in error, "damaged" in error) == (2, True, False), error
