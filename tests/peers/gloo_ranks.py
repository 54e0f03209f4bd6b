"""Runs a function on four ranks of this machine, which form a gloo process group."""

import logging
import multiprocessing
import os
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from datetime import timedelta

import torch
from torch import distributed

RANKS = 4


def as_rank(rank, store, host_size, function, arguments):
    os.environ |= {"LOCAL_WORLD_SIZE": str(host_size), "GLOO_SOCKET_IFNAME": "lo"}
    torch.set_num_threads(1)
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    distributed.init_process_group(
        "gloo", store, timeout=timedelta(minutes=2), world_size=RANKS, rank=rank
    )
    results = [function(rank, argument, host_size) for argument in arguments]
    distributed.barrier()
    return results


def on_ranks(host_size, function, arguments):
    """Gives for each argument the results of `function(rank, argument, host_size)`, by rank."""
    # Forked ranks need not import TorchRec again, which takes longer than all else that they do.
    pool = ProcessPoolExecutor(RANKS, multiprocessing.get_context("fork"))
    with tempfile.TemporaryDirectory() as folder, pool:
        job = (f"file://{folder}/store", host_size, function, arguments)
        ranks = [pool.submit(as_rank, rank, *job) for rank in range(RANKS)]
        return list(zip(*(rank.result() for rank in ranks), strict=True))
