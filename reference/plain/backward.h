#pragma once

#include <functional>
#include <vector>

#include "core/ops/operator_table.h"
#include "reference/plain/optimizers.h"

namespace embsim::plain {

/// One row's part in a step, before anything is rounded.
struct ExactUpdate {
  int table;
  Row row;
  StoredRow place;  ///< The row's cache line, or else its place in the table.
  Vector gradient;
  ExactRow before;
  ExactRow after{};
};

// These take a step in host memory whose shapes and offsets have been checked, and change nothing.

/// Visits the rows that were looked up, by table and row.
void for_each_exact_update(const BackwardArgs& args, const ForwardArgs& lookup,
                           const CachedRows& cache,
                           const std::function<void(const ExactUpdate&)>& visit);

/// The gradient of each per-sample weight, with its bound.
std::vector<Bounded> exact_weight_gradients(const BackwardArgs& args, const ForwardArgs& lookup,
                                            const CachedRows& cache);

}  // namespace embsim::plain
