"""FBGEMM's public modules on the CPU, filled with given rows, and without a bounds check."""

import importlib
from collections.abc import Sequence
from typing import Any

import torch

importlib.import_module(".fbgemm", __package__)  # It loads the wheel so that it has its vectors.
_common = importlib.import_module("fbgemm_gpu.split_table_batched_embeddings_ops_common")
_configs = importlib.import_module("fbgemm_gpu.split_embedding_configs")
_inference = importlib.import_module("fbgemm_gpu.split_table_batched_embeddings_ops_inference")
_training = importlib.import_module("fbgemm_gpu.split_table_batched_embeddings_ops_training")


def for_training(tables: Sequence[torch.Tensor]) -> Any:
    """The optimizer is row-wise Adagrad, with a rate of 0.01 and an eps of 1e-8."""
    place = (_common.EmbeddingLocation.HOST, _training.ComputeDevice.CPU)
    module = _training.SplitTableBatchedEmbeddingBagsCodegen(
        [(*weights.shape, *place) for weights in tables],
        optimizer=_configs.EmbOptimType.EXACT_ROWWISE_ADAGRAD,
        bounds_check_mode=_common.BoundsCheckMode.NONE,
    )
    for own, weights in zip(module.split_embedding_weights(), tables, strict=True):
        own.copy_(weights)
    return module


def for_inference(tables: Sequence[Any]) -> Any:
    """The tables are those of `embsim.ops.quantize_rows`, and the output is fp32."""
    types = {8: _configs.SparseType.INT8, 4: _configs.SparseType.INT4}
    module = _inference.IntNBitTableBatchedEmbeddingBagsCodegen(
        [
            (
                "",
                len(table["bytes"]),
                table["dim"],
                types[table["bits"]],
                _common.EmbeddingLocation.HOST,
            )
            for table in tables
        ],
        device="cpu",
        output_dtype=_configs.SparseType.FP32,
        bounds_check_mode=_common.BoundsCheckMode.NONE,
    )
    module.initialize_weights()
    for (own, _), table in zip(module.split_embedding_weights(False), tables, strict=True):
        own.copy_(torch.from_numpy(table["bytes"]))
    return module
