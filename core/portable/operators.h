#pragma once

#include "core/ops/operator_table.h"
#include "core/portable/keyed_rows.h"
#include "core/portable/linearize.h"
#include "core/portable/pruning.h"
#include "core/portable/reassigned_rows.h"

namespace embsim::portable {

/// Adds every portable operator to a backend's tuned ones.
template <class Launcher>
constexpr OperatorTable with_portable_operators(OperatorTable table) {
  table.linearize_cache_indices_from_row_idx = linearize_cache_indices_from_row_idx<Launcher>;
  table.pruned_lookup = pruned_lookup<Launcher>;
  table.init_rows = init_rows<Launcher>;
  table.restart_rows = restart_rows<Launcher>;
  table.prune_rows = prune_rows<Launcher>;
  table.count_rows = count_rows<Launcher>;
  table.use_cached_rows = use_cached_rows<Launcher>;
  table.drop_cached_rows = drop_cached_rows<Launcher>;
  return table;
}

}  // namespace embsim::portable
