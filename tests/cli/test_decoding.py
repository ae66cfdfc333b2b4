"""Encoded and compressed files, and the files that a command must not leave behind."""

import gzip
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

FIT = "fit --target y --holdout 0 --n-estimators 5 --out model.json"
TEXT = "x,y\n" + "1.25,a\n7.5,b\n" * 20


@pytest.fixture(autouse=True)
def temporary(tmp_path, monkeypatch):
    """The folder for temporary files, which every test must leave empty."""
    folder = tmp_path / "temporary"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setenv("TMPDIR", str(folder))
    yield
    assert list(folder.iterdir()) == []


@pytest.mark.parametrize(
    ("encoding", "word"),
    [
        ("latin-1", "Besançon"),
        ("cp1252", "œuvre€"),
        ("utf-16", "Ωmega"),
        ("utf-16-be", "Ωmega"),
        ("utf-32", "Ωmega"),
        ("shift_jis", "東京"),
    ],
)
def test_another_encoding_is_named_not_guessed(cli, write, encoding, word):
    write("t.csv", ["town,y", f"{word},a", "Oslo,b"], encoding)
    assert "not utf-8 text; give its --encoding" in cli.error(FIT, "t.csv")
    assert f"{word!r}, 'Oslo'" in cli(FIT, "t.csv", "--encoding", encoding).line("town")
    scored = cli("predict model.json t.csv --keep town --encoding", encoding)
    assert (scored.column("town"), scored.column("prediction")) == ([word, "Oslo"], ["a", "b"])


def test_the_wrong_encoding_is_named(cli, write):
    write("t.csv", ["town,y", "Besançon,a"])
    assert "t.csv: it is not ascii text" in cli.error(FIT, "t.csv", "--encoding", "ascii")


@pytest.mark.parametrize(("suffix", "codec"), [("gz", "gzip"), ("zst", "zstd")])
def test_a_compressed_file_reads_as_the_plain_one(cli, write, suffix, codec):
    packed = pytest.importorskip("pyarrow").compress(TEXT.encode("utf-16"), codec, asbytes=True)
    Path(f"t.csv.{suffix}").write_bytes(packed)
    cli(FIT, f"t.csv.{suffix}", "--encoding", "utf-16")
    scored = cli(f"predict model.json t.csv.{suffix} --encoding utf-16")
    assert scored == cli("predict model.json", write("t.csv", TEXT))


def test_a_damaged_gzip_file_gives_no_output(cli, write):
    cli(FIT, write("t.csv", TEXT))
    packed = gzip.compress(TEXT.encode(), compresslevel=0)
    damaged = [packed[:-1], packed[:-8], packed[:100]]
    for place in range(20, len(packed), 23):
        damaged.append(packed[:place] + bytes([packed[place] ^ 1]) + packed[place + 1 :])
    for content in damaged:
        Path("t.csv.gz").write_bytes(content)
        assert "damaged or cut short" in cli.error("predict model.json t.csv.gz --out out.csv")
        assert not Path("out.csv").exists()


# The command signals itself when its output is written but not yet in place.
SIGNALLED = """
import os, signal, sys
from gpustump.cli import main
os.fsync = lambda file: signal.raise_signal(int(sys.argv[1]))
sys.exit(main(sys.argv[2:]))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such signals")
@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("SIGTERM", "predict model.json t.csv.gz --out new"),
        ("SIGHUP", "fit t.csv.gz --target y --backend numpy --out new"),
    ],
)
def test_a_signal_leaves_nothing_behind(cli, root, name, command):
    Path("t.csv.gz").write_bytes(gzip.compress(TEXT.encode()))
    cli(FIT, "t.csv.gz")
    before, number = sorted(os.listdir()), getattr(signal, name)
    result = subprocess.run(
        [sys.executable, "-c", SIGNALLED, str(int(number)), *command.split()],
        env=os.environ | {"PYTHONPATH": str(root)},
        capture_output=True,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),  # nohup would have it ignored.
    )
    assert (result.returncode, result.stderr) == (-number, b"")
    assert sorted(os.listdir()) == before
