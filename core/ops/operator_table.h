#pragma once

#include <memory>
#include <string>
#include <type_traits>

#include "core/event.h"
#include "core/ops/bag_edits.h"
#include "core/ops/collision.h"
#include "core/ops/key_index.h"
#include "core/ops/key_value.h"
#include "core/ops/row_moves.h"
#include "core/ops/step_state.h"
#include "embsim/backward.h"
#include "embsim/bounds_check.h"
#include "embsim/bucketize.h"
#include "embsim/cache.h"
#include "embsim/error.h"
#include "embsim/forward.h"
#include "embsim/linearize.h"
#include "embsim/quantize.h"
#include "embsim/unique.h"

namespace embsim {

/// A backend's operators. The public function of the same name checks the arguments and skips
/// empty work before it calls one; what it leaves to the backend is the content of the arrays
/// (except offsets in host memory). A null entry is an operator that the backend lacks.
struct OperatorTable {
  void (*tbe_forward)(Stream&, const ForwardArgs&, const CachedRows&, AnyView output) = nullptr;
  /// `lookup` is the forward pass that `args` describes.
  void (*tbe_backward)(Stream&, const BackwardArgs& args, const ForwardArgs& lookup,
                       const CachedRows&) = nullptr;
  decltype(&embsim::bounds_check_indices) bounds_check_indices = nullptr;
  decltype(&embsim::linearize_cache_indices) linearize_cache_indices = nullptr;
  decltype(&embsim::linearize_cache_indices_from_row_idx) linearize_cache_indices_from_row_idx =
      nullptr;
  decltype(&embsim::get_unique_indices) get_unique_indices = nullptr;
  decltype(&make_cache_directory) make_lru_directory = nullptr;
  decltype(&make_cache_directory) make_lfu_directory = nullptr;
  decltype(&make_cache_directory) make_direct_directory = nullptr;
  void (*move_rows)(Stream&, const RowMoves&) = nullptr;
  decltype(&embsim::quantize_rows) quantize_rows = nullptr;
  decltype(&embsim::pruned_lookup) pruned_lookup = nullptr;
  decltype(&embsim::block_bucketize) block_bucketize = nullptr;
  std::unique_ptr<KeyIndex> (*make_key_index)(Stream&) = nullptr;
  void (*init_rows)(Stream&, const RowInits&) = nullptr;
  void (*move_records)(Stream&, const RecordMoves&) = nullptr;
  void (*select_evicted)(Stream&, const EvictionChoice&) = nullptr;
  void (*count_rows)(Stream&, const RowCounting&) = nullptr;
  void (*kv_cache_populate)(Stream&, const KeyPlacing&) = nullptr;
  void (*list_misses)(Stream&, const MissListing&) = nullptr;
  void (*use_cached_rows)(Stream&, const CachedRowUse&) = nullptr;
  void (*drop_cached_rows)(Stream&, const CachedRowDrops&) = nullptr;
  void (*mch_find)(Stream&, std::span<const MchTable>, const MapLookup&) = nullptr;
  void (*mch_record)(Stream&, std::span<const MchTable>, const MapBatch&) = nullptr;
  std::int64_t (*mch_update)(Stream&, std::span<const MchTable>, const Reassignments&) = nullptr;
  void (*hash_find)(Stream&, std::span<const HashTable>, const MapLookup&) = nullptr;
  std::int64_t (*hash_insert)(Stream&, std::span<const HashTable>, const HashInsertion&) = nullptr;
  void (*restart_rows)(Stream&, const RowRestarts&) = nullptr;
  void (*prune_rows)(Stream&, const RowPruning&) = nullptr;

  void (*edit_bags)(Stream&, const BagEdits&, BackendBatch& out) = nullptr;
  decltype(&embsim::deduplicate_bags) deduplicate_bags = nullptr;
  decltype(&embsim::expand_pooled) expand_pooled = nullptr;
  decltype(&embsim::expand_pooled_backward) expand_pooled_backward = nullptr;

  /// Marks the present point of a stream. Only backends whose streams run behind the host have
  /// this.
  std::unique_ptr<Event> (*record_event)(Stream&) = nullptr;
  // Only backends whose streams can be captured have these two.
  void (*count_step)(Stream&, StepState* state, BatchStep* batch) = nullptr;
  void (*prepare_update)(Stream&, const UpdatePreparation&) = nullptr;
};

/// The function type of an entry, with which a backend declares its own operator.
template <auto kEntry>
using Operator = std::remove_pointer_t<std::decay_t<decltype(OperatorTable().*kEntry)>>;

/// Returns an operator of the stream's backend, or throws if that backend lacks it. No other
/// backend ever stands in.
template <class Function>
Function implementation(const Stream& stream, Function OperatorTable::*entry, const char* name) {
  const Function function = stream.backend().operators().*entry;
  if (function == nullptr) {
    throw Error(name,
                "the " + std::string(stream.backend().name()) + " backend lacks this operator",
                "choose another backend");
  }
  return function;
}

}  // namespace embsim
