"""NumPy kernels into which a test can plant a fault.

A kernel passes each of its quantities through `spoil`, under a name. A fault changes one of them.
"""

import functools

import numpy as np

from embsim.testing import check_kernel


def narrowed(dtype):
    return lambda values: values.astype(dtype).astype(np.int64)


def at_most(limit):
    return lambda values: np.minimum(values, limit)


def spoiler(name=None, change=None):
    return lambda what, values: change(values) if what == name else values


def lookups(spoil, tables, indices, offsets, pooling, weights):
    """For each table, gives the rows that are read, with their samples and factors."""
    samples = (len(offsets) - 1) // len(tables)
    offsets = spoil("offset", offsets.astype(np.int64))
    for t in range(len(tables)):
        bounds = offsets[t * samples : (t + 1) * samples + 1]
        lengths = spoil("length", np.diff(bounds)).clip(0)
        sample = np.repeat(np.arange(samples), lengths)
        within = np.arange(lengths.sum()) - (np.cumsum(lengths) - lengths)[sample]
        at = spoil("position in batch", bounds[sample] + spoil("position", within))
        factor = np.ones(len(at), np.float32) if weights is None else weights[at]
        if pooling == "mean":
            factor = factor / spoil("divisor", lengths).clip(1)[sample].astype(np.float32)
        kept = (indices[at] >= 0) & (spoil("sample", sample) == sample)
        yield spoil("row", indices[at][kept].astype(np.int64)), sample[kept], factor[kept, None]


def elements(spoil, name, array, rows):
    """Gives the positions of some rows in the flattened array."""
    dim, size = array.shape[1], array.itemsize
    starts = spoil(f"{name} byte", spoil(f"{name} element", rows * dim) * size) // size
    return starts[:, None] + np.arange(dim)


def forward(spoil):
    def kernel(tables, indices, offsets, pooling, per_sample_weights=None):
        samples = (len(offsets) - 1) // len(tables)
        starts = np.cumsum([0] + [table.shape[1] for table in tables])
        output = np.zeros((samples, starts[-1]), np.float32)
        found = lookups(spoil, tables, indices, offsets, pooling, per_sample_weights)
        for t, (rows, sample, factor) in enumerate(found):
            table = tables[spoil("table", np.int64(t))]
            values = table.reshape(-1)[elements(spoil, "table", table, rows)].astype(np.float32)
            first = spoil("column", starts[t])
            output[:, first : first + table.shape[1]] = sums(
                spoil, sample, values * factor, samples
            )
        return spoil("output", output)

    return kernel


def sums(spoil, groups, terms, count):
    """Adds terms up by their groups. The longest group chooses the accumulator."""
    terms = spoil("terms", terms)
    dtype = spoil("accumulator", np.float32) if np.bincount(groups).max(initial=0) > 2000 else None
    totals = np.zeros((count, terms.shape[1]), dtype or np.float32)
    flat = groups[:, None] * terms.shape[1] + np.arange(terms.shape[1])  # Flat arrays are faster.
    np.add.at(totals.ravel(), flat.ravel(), terms.astype(totals.dtype).ravel())
    return totals.astype(np.float32)


def backward(spoil):
    """Row-wise Adagrad."""

    def kernel(tables, indices, offsets, pooling, grad_output, optimizer, state):
        starts = np.cumsum([0] + [table.shape[1] for table in tables])
        gradient = grad_output.astype(np.float32).reshape(-1, starts[-1])
        found = lookups(spoil, tables, indices, offsets, pooling, None)
        for t, (rows, sample, factor) in enumerate(found):
            t = spoil("table", np.int64(t))
            table, squares = tables[t], state[t]["momentum1"]
            _, first, group, counts = np.unique(
                spoil("sort key", rows), return_index=True, return_inverse=True, return_counts=True
            )
            order = np.argsort(group, kind="stable")
            rank = np.arange(len(rows)) - np.repeat(np.cumsum(counts) - counts, counts)
            kept = order[rank < spoil("count", counts)[group[order]]]
            terms = gradient[sample[kept], starts[t] : starts[t + 1]] * factor[kept]
            distinct = spoil("distinct", np.int64(len(first)))
            total, rows = sums(spoil, group[kept], terms, len(first))[:distinct], rows[first]
            at = elements(spoil, "state", squares, rows[:distinct])
            squares.reshape(-1)[at] += (total * total).mean(axis=1, keepdims=True)
            size = np.sqrt(squares.reshape(-1)[at]) + np.float32(optimizer["eps"])
            change = np.float32(optimizer["learning_rate"]) / size * total
            table.reshape(-1)[elements(spoil, "table", table, rows[:distinct])] -= change
            spoil("afterwards", table)
        return {"tables": tables, "state": state}

    return kernel


POOLED = {"pooling": ["sum", "mean"]}
ROW_WISE = POOLED | {
    "optimizer": "exact_row_wise_adagrad",
    "dtype": np.float32,
    "weight_decay": 0,
    "max_norm": 0,
    "max_gradient": np.inf,
}
KERNELS = {"tbe_forward": (forward, POOLED), "tbe_backward": (backward, ROW_WISE)}


def check(op, spoil, limits=None, spoilt_dims=None, **options):
    """Checks a kernel that has its fault at every width, or on its path for the `spoilt_dims`."""
    make, supports = KERNELS[op]
    spoilt, right = make(spoil), make(spoiler())

    @functools.wraps(spoilt)
    def kernel(tables, **more):
        is_spoilt = spoilt_dims is None or tables[0].shape[1] in spoilt_dims
        return (spoilt if is_spoilt else right)(tables, **more)

    return check_kernel(op, kernel, supports=supports | (limits or {}), **options)
