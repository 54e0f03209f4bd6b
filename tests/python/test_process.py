"""The GIL, signals and ranks."""

import os
import shutil
import signal
import subprocess
import sys
import threading
import time

import pytest

import embsim

ENDLESS = {
    "generate": "embsim.generate_trace('big.h5', rows=10, pooling=1, tables=1, batches=10**7)",
    "train": "embsim.train(trace, epochs=10**6, output='big.h5', checkpoint_every=10**9)",
    "pipeline": "embsim.pipeline(trace, ranks=512, steps=1000)",
    "check": "[embsim.check() for _ in range(1000)]",
}


@pytest.mark.parametrize("job", ENDLESS)
def test_ctrl_c_ends_a_job_but_not_python(trace, job):
    script = f"""
import embsim, os, signal, threading, time
trace = {str(trace)!r}
threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    {ENDLESS[job]}
except KeyboardInterrupt:
    print(embsim.trace_stats(trace)["batches"])
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=30
    )
    assert done.stdout == "12\n", done.stderr
    assert set(os.listdir()) <= ({"big.h5"} if job == "train" else set())


def test_ctrl_c_ends_the_command_and_leaves_no_file():
    words = ["trace", "generate", "-o", "big.h5", "--tables", "1", "--batches", "1000000"]
    with subprocess.Popen([sys.executable, "-m", "embsim", *words]) as process:
        while not os.listdir() and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
    assert (process.returncode, os.listdir()) == (-signal.SIGINT, [])


def test_python_runs_while_a_job_waits_for_it():
    os.mkfifo("ids.txt")

    def feed():
        with open("ids.txt", "w") as pipe:
            time.sleep(0.1)
            pipe.write("1\n2\n")

    threading.Thread(target=feed, daemon=True).start()
    assert embsim.import_trace("ids.txt", "t.h5")["samples"] == 2


def test_jobs_on_several_threads_agree(trace):
    results = []

    def work(name):
        embsim.generate_trace(name, tables=1, rows=100, batch_size=8, batches=50)
        results.append((embsim.replay(name), embsim.curve(trace)))

    threads = [threading.Thread(target=work, args=[f"{k}.h5"]) for k in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == [results[0]] * 4


def on_two_ranks(script):
    if not shutil.which("mpirun"):
        pytest.skip("there is no mpirun")
    as_root = ["--allow-run-as-root"] * (os.geteuid() == 0)
    words = ["mpirun", *as_root, "--oversubscribe", "-n", "2", sys.executable, "-c", script]
    done = subprocess.run(words, capture_output=True, text=True, timeout=60)
    if "has no MPI" in done.stderr:
        pytest.skip("this build has no MPI")
    return done


SHARDED = """
import embsim
module = embsim.ShardedEmbedding([{"name": "t", "rows": 10, "dim": 2}], sharding="rw")
"""


def test_ranks_read_each_others_rows():
    lookup = "output = module.forward(embsim.Batch([0, 9], [0, 2])).tolist()\n"
    done = on_two_ranks(SHARDED + lookup + "open(f'{module.rank}', 'w').write(str(output))")
    assert done.returncode == 0, done.stderr
    alone = {}
    exec(SHARDED + lookup, alone)
    for rank in "01":
        with open(rank) as file:
            assert file.read() == str(alone["output"])


def test_an_exception_on_one_rank_ends_the_job():
    done = on_two_ranks(SHARDED + "1 / module.rank\nmodule.forward(embsim.Batch([0], [0, 1]))")
    assert done.returncode != 0
    assert "ZeroDivisionError" in done.stderr


def test_a_job_on_one_rank_alone_waits_for_no_other(trace):
    done = on_two_ranks(f"""
import embsim, os
if os.environ["OMPI_COMM_WORLD_RANK"] == "0":
    print(embsim.curve({str(trace)!r})["batches"])
""")
    assert (done.returncode, done.stdout) == (0, "12\n"), done.stderr


LOOKUP = "module.forward(embsim.Batch([0], [0, 1]))\n"


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (SHARDED + "if module.rank == 0: module.save('m.h5')\n" + LOOKUP, "rank 1: is at forward"),
        (SHARDED + "if module.rank == 1: raise SystemExit\n" + LOOKUP, "rank 1: is at its exit"),
        (
            SHARDED.replace('"dim": 2', '"dim": 4 + 4 * int(os.environ["OMPI_COMM_WORLD_RANK"])'),
            "rank 1: has another dim",
        ),
    ],
)
def test_a_rank_that_goes_its_own_way_ends_the_job_and_is_named(script, message):
    done = on_two_ranks("import os\n" + script)
    assert done.returncode != 0
    assert message in done.stderr


def test_rocksdb_makes_do_with_few_file_descriptors():
    script = """
import resource, numpy, embsim
resource.setrlimit(resource.RLIMIT_NOFILE, (48, 48))
module = embsim.KeyValueEmbedding(
    [{"name": "k", "dim": 256}], store="rocksdb", folder="rows", memory_bytes=2**20, cache_sets=8
)
for step in range(60):
    ids = numpy.arange(2000) * 60 + step
    module.backward(module.forward(embsim.Batch(ids, [0, len(ids)])))
print(module.counters()["rows"])
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    if "has no RocksDB" in done.stderr:
        pytest.skip("this build has no RocksDB")
    assert done.stdout == "120000\n", done.stderr
