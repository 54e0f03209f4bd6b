#include "core/preconditions.h"

#include <algorithm>
#include <limits>

#include "core/int_array.h"
#include "core/names.h"
#include "core/text.h"

namespace embsim {

void require_memory(const Stream& stream, Memory memory, std::string_view name) {
  if (memory == stream.backend().memory()) return;
  throw Error(std::string(name),
              formatted("is in {} memory, but the stream belongs to the {} backend",
                        name_of(memory), stream.backend().name()),
              "copy it into a Buffer of that backend");
}

void require_size(std::int64_t size, std::int64_t expected, std::string_view name) {
  if (size == expected) return;
  throw Error(std::string(name), formatted("has {}, not {}", counted(size, "element"), expected),
              "give it the length that the other arguments imply");
}

void require_countable(std::int64_t ids) {
  if (ids <= std::numeric_limits<std::int32_t>::max()) return;
  throw Error("ids", formatted("{} are too many for one batch", counted(ids, "id")),
              "split the batch so that each part has fewer than 2^31");
}

void require_offsets(ConstAnyView offsets, OffsetsEnd end) {
  const auto fail = [](std::int64_t position, const std::string& cause) {
    throw Error(formatted("offsets[{}]", position), cause,
                "offsets start at 0, never decrease, and end at the number of indices");
  };
  visit_ints(offsets, [&](auto values) {
    if (values[0] != 0) fail(0, formatted("is {}, not 0", values[0]));
    const std::int64_t fall = std::is_sorted_until(values.begin(), values.end()) - values.begin();
    if (fall < values.size()) {
      fail(fall, formatted("is {}, less than the {} before it", values[fall], values[fall - 1]));
    }
    const std::int64_t last = values[values.size() - 1];
    if (end.or_later ? last < end.position : last != end.position) {
      fail(values.size() - 1, formatted("is {}, but the indices end at {}", last, end.position));
    }
  });
}

void require_batch(const Stream& stream, const JaggedView& batch, OffsetsEnd end) {
  if (is_float(batch.indices.dtype()) || is_float(batch.offsets.dtype())) {
    throw Error(is_float(batch.indices.dtype()) ? "indices" : "offsets", "are not integers",
                "pass int32 or int64");
  }
  require_view(stream, batch.indices, "indices");
  require_view(stream, batch.offsets, batch.shape.bags() + 1, "offsets");
  if (!batch.per_sample_weights.empty()) {
    require_view(stream, batch.per_sample_weights, batch.indices.size(), "per_sample_weights");
  }
  if (batch.offsets.memory() == Memory::host) {
    require_offsets(batch.offsets, end);
  } else if (batch.shape.bags() == 0 && batch.indices.size() > 0) {
    // No kernel would run to find this.
    throw Error("indices", "are not empty, but the batch has no bags", "check the batch's shape");
  }
}

Error index_outside_table(std::int64_t position, Row index, int feature, std::int64_t rows) {
  return {
      formatted("indices[{}]", position),
      formatted("feature {} has id {}, but its table has {}", feature, index, counted(rows, "row")),
      "fold the id into the table, make the table taller, or mark the id as pruned with -1"};
}

Error id_outside_space(std::int64_t position, LinearId id, LinearId max_index) {
  return {formatted("ids[{}]", position), formatted("is {}, outside [0, {}]", id, max_index),
          "linear ids run from 0 to the sentinel, which is the number of cached rows"};
}

}  // namespace embsim
