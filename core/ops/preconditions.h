#pragma once

#include <cstdint>
#include <string_view>

#include "embsim/backend.h"
#include "embsim/backward.h"
#include "embsim/batch.h"
#include "embsim/cache.h"
#include "embsim/error.h"
#include "embsim/forward.h"
#include "embsim/linearize.h"
#include "embsim/optimizer.h"
#include "embsim/sharding.h"

// The checks that operators share. Each throws an `Error` placed at the argument's name.

namespace embsim {

void require_memory(const Stream& stream, Memory memory, std::string_view name);

/// A stream of the backend that made the `object`.
void require_owner(const Stream& stream, const Backend& owner, std::string_view object);

void require_size(std::int64_t size, std::int64_t expected, std::string_view name);

/// A view of the stream's memory. An empty one may come from anywhere.
template <class AnyKindOfView>
void require_view(const Stream& stream, const AnyKindOfView& view, std::string_view name) {
  if (view.size() > 0) require_memory(stream, view.memory(), name);
}

template <class AnyKindOfView>
void require_view(const Stream& stream, const AnyKindOfView& view, std::int64_t size,
                  std::string_view name) {
  require_size(view.size(), size, name);
  require_view(stream, view, name);
}

void require_floats(const Stream& stream, ConstAnyView view, std::int64_t size,
                    std::string_view name);
void require_integers(ConstAnyView view, std::string_view name);

/// From 1 to `most`.
void require_count(std::int64_t count, std::int64_t most, std::string_view name);

/// A time on a clock, or a span of it: from 0 to 2^62.
void require_time(std::int64_t time, std::string_view name);

void require_part(const Part& part);

/// A module's batch has a feature for each entry of its map.
void require_features(const BatchShape& shape, std::int64_t features);
void require_feature_table_map(std::span<const int> map, std::int64_t tables);

/// Few enough ids for 32-bit positions and counts.
void require_countable(std::int64_t ids);

/// What the last offset must be.
struct OffsetsEnd {
  std::int64_t position;
  bool or_later = false;  ///< The indices are only a slice of the batch.
};

/// Offsets in host memory that start at 0, never fall, and reach `end`.
void require_offsets(ConstAnyView offsets, OffsetsEnd end);

/// Arrays of the right types, sizes and memory; and sound offsets, if the host can read them.
void require_batch(const Stream& stream, const JaggedView& batch, OffsetsEnd end);

/// A width and type that rows can have, and whole rows. Errors are placed at `name`.
void require_table(const TableView& table, std::string_view name);
void require_row_format(const RowFormat& format);

/// Everything but the contents of the indices. The forward pass that it returns is valid until
/// this thread's next call.
ForwardArgs require_step(const Stream& stream, const BackwardArgs& args);

/// Settings in range, and none that the optimizer would ignore.
void require_optimizer(const Optimizer& optimizer);

/// A number of batches that can hold locks while one more is prefetched.
void require_prefetch_depth(std::int64_t depth, std::string_view name);

/// A cache whose directory can have rows.
void require_rows_allowed(CacheAlgorithm algorithm, std::string_view name);

/// What can be wrong inside an array. Where there are several, the first kind is reported.
enum class Fault : std::uint8_t {
  bad_offset,
  index_outside_table,
  id_outside_space,
  bad_update,
  unquantizable_row,
  bad_inverse_index,
};

/// All that can be said without reading the array, as on a GPU.
Error error_for(Fault fault, std::int64_t position);

Error index_outside_table(std::int64_t position, Row index, int feature, std::int64_t rows);

/// Says what is wrong with an element of `linearize_cache_indices_from_row_idx`.
Error bad_update(std::int64_t position, std::int64_t feature, Row row, const CacheSpace& space);

Error not_the_prefetched_batch();
Error no_forward_waits();

Error id_outside_space(std::int64_t position, LinearId id, LinearId max_index);

}  // namespace embsim
