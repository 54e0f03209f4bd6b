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

/// Requires `memory` to be that of the stream's backend.
void require_memory(const Stream& stream, Memory memory, std::string_view name);

/// Requires a stream of `owner`, the backend that made the thing called `object`.
void require_owner(const Stream& stream, const Backend& owner, std::string_view object);

/// Requires an array to have `expected` elements.
void require_size(std::int64_t size, std::int64_t expected, std::string_view name);

/// Requires a view to be in the stream's memory. An empty view may come from anywhere.
template <class AnyKindOfView>
void require_view(const Stream& stream, const AnyKindOfView& view, std::string_view name) {
  if (view.size() > 0) require_memory(stream, view.memory(), name);
}

/// Requires a view of `size` elements in the stream's memory.
template <class AnyKindOfView>
void require_view(const Stream& stream, const AnyKindOfView& view, std::int64_t size,
                  std::string_view name) {
  require_size(view.size(), size, name);
  require_view(stream, view, name);
}

/// Requires `size` elements of fp32, fp16 or bf16 in the stream's memory.
void require_floats(const Stream& stream, ConstAnyView view, std::int64_t size,
                    std::string_view name);
/// Requires elements of int32 or int64.
void require_integers(ConstAnyView view, std::string_view name);

/// Requires a count from 1 to `most`.
void require_count(std::int64_t count, std::int64_t most, std::string_view name);

/// Requires a time on a clock, or a span of time, from 0 up to 2^62.
void require_time(std::int64_t time, std::string_view name);

/// Requires a part's index to lie below its count.
void require_part(const Part& part);

/// Requires a batch to have as many features as its module.
void require_features(const BatchShape& shape, std::int64_t features);
/// Requires each entry of a map to name one of `tables` tables.
void require_feature_table_map(std::span<const int> map, std::int64_t tables);

/// Requires few enough ids for 32-bit positions and counts.
void require_countable(std::int64_t ids);

/// What the last offset must be.
struct OffsetsEnd {
  std::int64_t position;
  bool or_later = false;  ///< The indices are only a slice of the batch.
};

/// Requires offsets, which are in host memory, to start at 0, never fall, and reach `end`.
void require_offsets(ConstAnyView offsets, OffsetsEnd end);

/// Requires a batch's arrays to have the right types, sizes and memory. The offsets' values are
/// checked too if the host can read them.
void require_batch(const Stream& stream, const JaggedView& batch, OffsetsEnd end);

/// The batch that goes with a caller's array of `size` elements, one for each id. A padded batch
/// keeps its padding if the array covers that too, and is otherwise trimmed.
JaggedView fitted_to(std::int64_t size, const JaggedView& batch);

/// If a caller's gradients of the weights cover all `padded` ids of a batch, gives 0 to those past
/// its `length`, and returns the others. Gradients of any other size are returned whole.
View<float> clear_padding(Stream& stream, View<float> gradients, std::int64_t padded,
                          std::int64_t length);

/// Requires a table to have a possible width and type, and whole rows.
void require_table(const TableView& table, std::string_view name);
/// Requires a format's bits and alignment to be ones that the operators support.
void require_row_format(const RowFormat& format);

/// Checks all of a backward step but the contents of its indices. Returns the step's forward pass,
/// which is valid until this thread's next call.
ForwardArgs require_step(const Stream& stream, const BackwardArgs& args);

/// Requires an optimizer's settings to be in range, and none to be set that it would ignore.
void require_optimizer(const Optimizer& optimizer);

/// Requires a kind of cache that can hold rows, which the direct-mapped one cannot.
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

/// The error for a fault of which only the kind and position are known, as on a GPU.
Error error_for(Fault fault, std::int64_t position);

/// The error for an index that is not among the `rows` of its feature's table.
Error index_outside_table(std::int64_t position, Row index, int feature, std::int64_t rows);

/// The error for a bad element of `linearize_cache_indices_from_row_idx`.
Error bad_update(std::int64_t position, std::int64_t feature, Row row, const CacheSpace& space);

/// The error for a forward pass whose batch is not the next one that was prefetched.
Error not_the_prefetched_batch();
/// The error for a backward pass that follows no forward pass.
Error no_forward_waits();

/// The error for a linear id outside [0, max_index].
Error id_outside_space(std::int64_t position, LinearId id, LinearId max_index);

}  // namespace embsim
