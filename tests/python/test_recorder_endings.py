"""However a job ends, what it recorded can be read."""

import os
import pathlib
import shutil
import signal
import subprocess
import sys

import pytest

import embsim

JOB = """
import multiprocessing, os, resource, signal, sys, embsim
def batch(step):
    return embsim.Batch([step] * 100, [0, 100], keys=["a"])
recorder = embsim.Recorder("t.h5")
for step in range(200):
    recorder.record(batch(step))
"""


def run(ending, **environment):
    words = [sys.executable, "-c", JOB + ending]
    return subprocess.run(
        words, capture_output=True, text=True, timeout=30, env=os.environ | environment
    )


def steps_in(path="t.h5"):
    return [int(batch.indices[0]) for batch in embsim.Trace(path, raw=True)]


@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL"])
def test_a_killed_job_leaves_every_batch(name):
    assert run(f"os.kill(os.getpid(), signal.{name})").returncode == -getattr(signal, name)
    assert steps_in() == list(range(200))
    assert embsim.import_trace("t.h5", "whole.h5")["batches"] == 200
    assert pathlib.Path("whole.h5").read_bytes().startswith(b"\x89HDF")


def test_a_job_that_starts_again_spoils_no_earlier_recording():
    run("os._exit(0)")
    (folder,) = pathlib.Path().glob("t.h5.recording-*")
    run("recorder.record(batch(200))")
    assert (len(steps_in()), len(steps_in(folder))) == (201, 200)


def test_a_share_that_is_cut_anywhere_gives_whole_batches():
    run("os._exit(0)")
    (share,) = pathlib.Path().glob("t.h5.recording-*/rank-0")
    whole = share.read_bytes()
    for cut in range(1, 2000, 97):
        share.write_bytes(whole[:-cut])
        steps = steps_in()
        assert steps == list(range(len(steps)))
        assert 197 <= len(steps) < 200
    share.write_bytes(whole[:90_000] + b"?" + whole[90_001:])
    with pytest.warns(embsim.Caution, match="damaged"):
        assert 90 < len(steps_in()) < 110


@pytest.mark.parametrize("ending", ["", "1 / 0", "sys.exit(3)", "del recorder"])
def test_a_recorder_that_nobody_closes_leaves_a_trace(ending):
    run(ending)
    assert (os.listdir(), len(steps_in())) == (["t.h5"], 200)


def test_a_full_disk_stops_the_recording_and_not_the_job():
    done = run("""
resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))
for step in range(200, 400):
    recorder.record(batch(step))
recorder.close()
print(recorder.batches)
""")
    assert done.returncode == 0
    assert "recording stops" in done.stderr
    assert 200 < int(done.stdout) < 400
    assert steps_in() == list(range(int(done.stdout)))


def test_a_forked_child_that_exits_leaves_the_recording_alone():
    run("if os.fork() == 0: sys.exit()\nos.wait()\nrecorder.record(batch(200))")
    assert steps_in() == list(range(201))


def test_a_signals_handler_may_close_it_in_the_middle_of_a_batch():
    done = run("""
class Slow:
    def __array__(self, *_, **__):
        os.kill(os.getpid(), signal.SIGTERM)
        return __import__("numpy").array([0, 1])
signal.signal(signal.SIGTERM, lambda *_: recorder.close())
recorder.record(embsim.Batch([200], Slow(), keys=["a"]))
""")
    assert done.returncode == 0, done.stderr
    assert (os.listdir(), len(steps_in())) == (["t.h5"], 200)


def test_living_workers_keep_nobody_from_the_trace():
    done = run("""
multiprocessing.get_context("fork").Process(target=signal.pause, daemon=True).start()
recorder.close()
print(len(embsim.Trace("t.h5")))
""")
    assert done.stdout == "200\n", done.stderr


def failing(call, error, folder):
    """A library to preload, in which that system call always fails."""
    source = f'#include <cerrno>\nextern "C" int {call}() {{ errno = {error}; return -1; }}'
    words = ["c++", "-shared", "-fPIC", "-o", folder / "failing.so", "-x", "c++", "-"]
    subprocess.run(words, input=source, text=True, check=True)
    return str(folder / "failing.so")


def test_it_needs_no_locks(tmp_path_factory):
    library = failing("flock", "ENOLCK", tmp_path_factory.mktemp("nfs"))
    done = run("recorder.close()\nprint(len(embsim.Trace('t.h5')))", LD_PRELOAD=library)
    assert (done.stdout, os.listdir()) == ("200\n", ["t.h5"]), done.stderr


def test_a_disk_that_is_full_from_the_start_stops_no_job(tmp_path_factory):
    library = failing("mkdir", "ENOSPC", tmp_path_factory.mktemp("full"))
    done = run("recorder.close()\nprint(recorder.skipped)", LD_PRELOAD=library)
    assert done.stdout == "200\n", done.stderr
    assert "nothing will be recorded" in done.stderr


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_recording_in_a_worker_is_an_error(start):
    done = run(f"""
worker = multiprocessing.get_context("{start}").Process(target=recorder.record, args=[batch(0)])
worker.start()
worker.join()
""")
    assert "worker" in done.stderr.splitlines()[-2] + done.stderr.splitlines()[-1]
    assert len(steps_in()) == 200


def test_a_stored_recording_of_version_1_opens_whole(bags_in):
    shutil.copytree(
        pathlib.Path(__file__).parents[1] / "data/recording_v1", ".", dirs_exist_ok=True
    )
    assert bags_in("ids.h5") == {"a": [[1, 2], [4], [5], []], "b": [[3], [], [6], [7]]}
    assert [batch.labels.tolist() for batch in embsim.Trace("ids.h5")] == [[0, 1], [1, 0]]
