"""The fbgemm-gpu-cpu wheel's quantised bytes and lookups, pruning, routing and hash ZCH reads."""

import itertools
import random

import torch
from cases import draw_lookup, failures
from fbgemm_gpu import split_table_batched_embeddings_ops_inference as inference
from fbgemm_gpu.tbe.utils.quantize import quantize_embs

OPS = torch.ops.fbgemm
SEEDS = 100
TYPES = {16: "fp16", 8: "int8", 4: "int4", 2: "int2"}


def tbe_bytes(rows, bits):
    codes, header = quantize_embs(rows, inference.SparseType(TYPES[bits]))
    return codes if header is None else torch.cat([header, codes], dim=1)


def quantize_case(rng):
    bits = rng.choice(list(TYPES))
    rows = torch.randn(12, 8 * rng.choice([1, 2, 9, 32])) * rng.choice([1e-6, 0.01, 1, 300])
    rows[0] = rows[0, 0]
    rows[1] = torch.arange(rows.shape[1]) / 2
    rows[2] += 50
    layout = "tbe" if bits == 16 else rng.choice(["tbe", "fused"])
    if layout == "tbe":
        coded = tbe_bytes(rows, bits)
    elif bits == 8:
        coded = OPS.FloatToFused8BitRowwiseQuantized(rows)
    else:
        coded = OPS.FloatToFusedNBitRowwiseQuantizedSBHalf(rows, bits)
    return "quantize_rows", {"rows": rows, "bits": bits, "layout": layout}, {"bytes": coded}


def forward_case(rng):
    lookup = draw_lookup(rng.getrandbits(30), vbe=False)
    if lookup["pooling"] == "none":
        lookup["pooling"] = "sum"
    # The wheel quantises only to an even number of bytes.
    tables = [
        (table, rng.choice([bits for bits in TYPES if bits * table.shape[1] % 16 == 0]))
        for table in lookup["tables"]
    ]
    module = inference.IntNBitTableBatchedEmbeddingBagsCodegen(
        [
            ("", *table.shape, inference.SparseType(TYPES[bits]), inference.EmbeddingLocation.HOST)
            for table, bits in tables
        ],
        feature_table_map=lookup["feature_table_map"],
        pooling_mode=inference.PoolingMode[lookup["pooling"].upper()],
        device="cpu",
        output_dtype=inference.SparseType.FP32,
    )
    module.initialize_weights()
    module.assign_embedding_weights(
        [quantize_embs(table, inference.SparseType(TYPES[bits])) for table, bits in tables]
    )
    output = module(lookup["indices"], lookup["offsets"], lookup.get("per_sample_weights"))
    lookup["tables"] = [
        {"bytes": tbe_bytes(table, bits), "dim": table.shape[1], "bits": bits}
        for table, bits in tables
    ]
    return "tbe_forward_quantized", lookup, {"output": output}


def pruned_case(rng):
    rows = rng.choice([1, 20, 100])
    new_rows = torch.tensor([rng.choice([-1, row // 2]) for row in range(rows)])
    indices = torch.randint(rows, (50,))
    offsets, whole = torch.tensor([0, 50]), torch.tensor([0, rows])
    if rng.random() < 0.5:
        entries, found = new_rows, OPS.pruned_array_lookup(indices, offsets, new_rows, whole)
    else:
        entries, slots = torch.full((2 * rows, 2), -1), torch.tensor([0, 2 * rows])
        OPS.pruned_hashmap_insert(torch.arange(rows), new_rows, whole, entries, slots)
        found = OPS.pruned_hashmap_lookup(indices, offsets, entries, slots)
    maps = [{"entries": entries, "hashed": entries.dim() == 2}]
    inputs = {"maps": maps, "indices": indices, "offsets": offsets}
    return "pruned_lookup", inputs, {"indices": found}


def bucketize_case(rng):
    features, ranks, keep = rng.randint(1, 3), rng.choice([1, 2, 3, 8]), rng.random() < 0.3
    lengths = torch.randint(6, (features * rng.randint(1, 9),)) + 1
    ids = [rng.randrange(rng.choice([50, 5000, 2**63])) for _ in range(lengths.sum())]
    inputs = {
        "lengths": lengths,
        "indices": torch.tensor(ids),
        "weights": torch.randn(len(ids)),
        "block_sizes": torch.tensor(rng.choices([1, 7, 1000], k=features)),
    }
    if rng.random() < 0.5:
        inputs["total_num_blocks"] = ranks * torch.randint(1, 4, (features,))
    lengths, indices, weights, _, permute = OPS.block_bucketize_sparse_features(
        **inputs, bucketize_pos=False, sequence=True, my_size=ranks, keep_orig_idx=keep
    )
    inputs |= {"world_size": ranks, "keep_orig_idx": [int(keep)] * features}
    outputs = {"lengths": lengths, "indices": indices, "weights": weights}
    return "block_bucketize", inputs, outputs | {"unbucketize_permute": permute}


def hash_case(rng):
    """The wheel only reads, so its own answers, slot by slot, fill the map."""
    buckets, size = rng.choice([1, 3]), rng.choice([1, 7, 50])
    settings = {"max_probe": rng.choice([1, 4, 128]), "disable_fallback": rng.random() < 0.5}
    identities = torch.full((buckets * size, 1), -1)

    def read(ids, **options):
        sizes, firsts = torch.full_like(ids, size), ids % buckets * size
        return OPS.zero_collision_hash(
            ids,
            identities,
            circular_probe=True,
            readonly=True,
            local_sizes=sizes,
            offsets=firsts,
            **options,
        )[0]

    ids = torch.tensor([rng.getrandbits(rng.choice([12, 63])) for _ in range(2 * len(identities))])
    ids = ids.unique()
    for place, home in enumerate(read(ids, max_probe=1).tolist()):
        first = home // size * size
        probed = [first + (home + k) % size for k in range(min(size, 6))]
        free = [slot for slot in probed if identities[slot] == -1]
        if free and rng.random() < 0.4:
            identities[free[0]] = ids[place]
    inputs = {"zch_size": len(identities), "total_num_buckets": buckets, "readonly": True}
    inputs |= settings | {"identities": identities, "batches": [ids]}
    return "hash_remap", inputs, {"remapped": read(ids, **settings)}


def main():
    cases = {}
    kinds = (quantize_case, forward_case, pruned_case, bucketize_case, hash_case)
    for draw, seed in itertools.product(kinds, range(SEEDS)):
        torch.manual_seed(seed)
        op, inputs, outputs = draw(random.Random(seed))
        cases[f"{op}-{seed}.json"] = {"op": op, "inputs": inputs, "outputs": outputs}
    wrong = failures(cases)
    assert not wrong, {name: check["failure"] for name, check in wrong.items()}
    print(f"{len(cases)} cases agree")


if __name__ == "__main__":
    main()
