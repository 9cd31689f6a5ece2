"""What is kept on disk from one start to the next."""

import os
import subprocess
import sys

import pytest

from engine.api import cache_files
from engine.model.model import Model
from engine.steering.tuning import Tuning
from tests.engine.conftest import save_random_model, steering_for, write


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Starts afresh, and returns a text and when each stored file was written."""
    monkeypatch.setattr("engine.model.store.cache_folder", lambda: tmp_path / "cache")
    save_random_model(tmp_path / "model", "llama")

    def start(topic="space", **fields):
        steering = steering_for(
            Model.load(str(tmp_path / "model"), "cpu"), [], Tuning(), guarded=False
        )
        (done,) = write(
            steering, {"prompt": "Hi", "topic": topic, "seed": 0, "max_tokens": 8} | fields
        )
        return done, {path: path.stat().st_ino for path in tmp_path.glob("cache/*/*")}

    return start


def test_a_later_start_writes_nothing_and_a_damaged_file_is_rebuilt(start):
    first, files = start()
    later, same = start()
    assert (later.text, same) == (first.text, files)

    named = {path.stem: path for path in files}
    content = bytearray(named["layer-3"].read_bytes())
    for at in range(len(content) // 3, len(content) // 2):
        content[at] ^= 1
    whole = {name: named[name].read_bytes() for name in ("layer-3", "space-offset", "units")}
    for name, damaged in zip(whole, (content, whole["space-offset"][:999], b""), strict=True):
        named[name].unlink()  # an earlier start may still have it mapped
        named[name].write_bytes(damaged)
    assert start()[0].text == first.text
    assert all(len(named[name].read_bytes()) == len(whole[name]) for name in whole)
    assert named["layer-3"].read_bytes() != content


def test_a_persons_words_are_not_stored(start):
    files = start("space, art")[1]
    words = ["secret", *"abcdefghij"]
    assert start("secret", bags={"secret": words})[1].items() <= files.items()


def test_a_folder_that_cannot_be_written_only_costs_time(start, tmp_path):
    (tmp_path / "cache").write_text("a file in its way")
    text = start()[0].text
    (tmp_path / "cache").unlink()
    assert start()[0].text == text


def test_a_new_format_outdates_every_file_and_partial_ones_are_swept(start, monkeypatch):
    files = start()[1]
    folder = next(iter(files)).parent
    (left := folder / "tmpkilled").mkdir()
    (left / "partial").touch()
    monkeypatch.setattr("engine.model.store.FORMAT", 0)
    times = {path: path.stat().st_mtime_ns for path in files}
    with cache_files.replacing(folder / "another") as being_written:
        being_written.touch()
        start()
    assert not left.exists() and (folder / "another").exists()
    assert all(path.stat().st_mtime_ns > time for path, time in times.items())


@pytest.mark.slow
def test_a_kernel_runs_whatever_has_become_of_its_cache(tmp_path):
    (tmp_path / "run.py").write_text(
        """
from engine.kernels import cache, jit

def double(x):
    return 2 * x

def is_cached():
    kernel = jit.serial(double)
    assert kernel(21) == 42
    return bool(kernel.stats.cache_hits)

assert [is_cached(), is_cached()] == [False, True]
(path,) = cache._FOLDER.iterdir()
whole = path.read_bytes()
for damaged in (b"", whole[:999], whole[:999] + bytes(50) + whole[1049:]):
    path.write_bytes(damaged)
    assert [is_cached(), is_cached()] == [False, True]
cache._FOLDER = path / "a file is in its way"
assert [is_cached(), is_cached()] == [False, False]
"""
    )
    environment = os.environ | {"HF_ASSETS_CACHE": str(tmp_path / "cache")}
    subprocess.run([sys.executable, tmp_path / "run.py"], env=environment, check=True)


def test_the_method_paper_is_refused_where_its_copy_would_not_fit(start, monkeypatch):
    monkeypatch.setattr("engine.steering.steering.memory_of", lambda _: 1000)
    assert "second copy" in start(method="paper")[0].reason
