"""The embedding modules as `torch.nn.Module`s, which take and give TorchRec's types.

Each can stand in for an `EmbeddingBagCollection`, or without pooling for an `EmbeddingCollection`.
The rows are not parameters: their fused optimizer updates them during `backward`, as in FBGEMM.
"""

from embsim._errors import optional as _optional

_optional("torch", "embsim.torch")
_optional("torchrec", "embsim.torch")

from embsim.torch._modules import (  # noqa: E402
    KeyValueEmbedding,
    ManagedCollisionEmbedding,
    QuantizedCollection,
    TableBatchedEmbedding,
)

__all__ = [
    "KeyValueEmbedding",
    "ManagedCollisionEmbedding",
    "QuantizedCollection",
    "TableBatchedEmbedding",
]
