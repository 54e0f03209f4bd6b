#include "core/ops/preconditions.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "core/base/text.h"
#include "core/names.h"
#include "core/portable/int_array.h"

namespace embsim {
namespace {

constexpr const char* kOffsetsHint =
    "offsets start at 0, never decrease, and end at the number of indices";
constexpr const char* kIndexHint =
    "fold the id into the table, make the table taller, or mark the id as pruned with -1";
constexpr const char* kIdHint =
    "linear ids run from 0 to the sentinel, which is the number of cached rows";
constexpr const char* kUpdateHint =
    "features and rows count from 0; a negative row is a pruned one";

/// Whether offsets that start at 0 decrease anywhere. The loop has no branch, and becomes vector
/// code: an offset that is negative, or below the one before it, leaves a sign bit.
template <class Offset>
bool falls_somewhere(View<const Offset> offsets) {
  using Bits = std::make_unsigned_t<Offset>;
  Bits signs = 0;
  for (std::int64_t i = 1; i < offsets.size(); ++i) {
    const auto offset = static_cast<Bits>(offsets[i]);
    signs |= offset | (offset - static_cast<Bits>(offsets[i - 1]));
  }
  return static_cast<Offset>(signs) < 0;
}

}  // namespace

void require_memory(const Stream& stream, Memory memory, std::string_view name) {
  if (memory == stream.backend().memory()) return;
  throw Error(std::string(name),
              fmt::format("is in {} memory, but the stream belongs to the {} backend",
                          name_of(memory), stream.backend().name()),
              "copy it into a Buffer of that backend");
}

void require_owner(const Stream& stream, const Backend& owner, std::string_view object) {
  if (&stream.backend() == &owner) return;
  if (stream.backend().name() == owner.name()) {
    throw Error("stream", fmt::format("is on another GPU than the {}", object),
                fmt::format("give it the `device` of the stream that made the {}", object));
  }
  throw Error("stream",
              fmt::format("belongs to the {} backend, but the {} to {}", stream.backend().name(),
                          object, owner.name()),
              fmt::format("use a stream of the backend that made the {}", object));
}

void require_size(std::int64_t size, std::int64_t expected, std::string_view name) {
  if (size == expected) return;
  throw Error(std::string(name),
              fmt::format("has {}, not {}", pluralize(size, "element"), expected),
              "give it the length that the other arguments imply");
}

void require_count(std::int64_t count, std::int64_t most, std::string_view name) {
  if (count >= 1 && count <= most) return;
  throw Error(std::string(name), fmt::format("is {}", count),
              "give from 1 to " + with_commas(most));
}

void require_time(std::int64_t time, std::string_view name) {
  if (in_range(time, std::int64_t{1} << 62)) return;
  throw Error(std::string(name), fmt::format("is {}", time), "times run from 0 to 2^62");
}

void require_part(const Part& part) {
  if (part.count > 0 && in_range(part.index, part.count)) return;
  throw Error("part", fmt::format("{} is not one of {}", part.index, part.count),
              "parts count from 0");
}

void require_features(const BatchShape& shape, std::int64_t features) {
  if (shape.features() == features) return;
  throw Error("batch",
              fmt::format("has {}, but the module has {}", pluralize(shape.features(), "feature"),
                          features),
              "a module has a feature for each entry of feature_table_map, or else each table");
}

void require_feature_table_map(std::span<const int> map, std::int64_t tables) {
  for (std::size_t f = 0; f < map.size(); ++f) {
    if (in_range(map[f], tables)) continue;
    throw Error(
        fmt::format("feature_table_map[{}]", f),
        fmt::format("is {}, which names none of the {}", map[f], pluralize(tables, "table")),
        "tables are numbered from 0");
  }
}

void require_countable(std::int64_t ids) {
  if (ids <= std::numeric_limits<std::int32_t>::max()) return;
  throw Error("ids", fmt::format("{} are too many for one batch", pluralize(ids, "id")),
              "split the batch so that each part has fewer than 2^31");
}

void require_offsets(ConstAnyView offsets, OffsetsEnd end) {
  const auto fail = [](std::int64_t position, const std::string& cause) {
    throw Error(fmt::format("offsets[{}]", position), cause, kOffsetsHint);
  };
  visit_ints(offsets, [&](auto values) {
    if (values[0] != 0) fail(0, fmt::format("is {}, not 0", values[0]));
    if (falls_somewhere(values)) {
      const auto fall = std::is_sorted_until(values.begin(), values.end()) - values.begin();
      fail(fall, fmt::format("is {}, less than the {} before it", values[fall], values[fall - 1]));
    }
    const std::int64_t last = values[values.size() - 1];
    if (end.or_later ? last < end.position : last != end.position) {
      fail(values.size() - 1, fmt::format("is {}, but the indices end at {}", last, end.position));
    }
  });
}

void require_floats(const Stream& stream, ConstAnyView view, std::int64_t size,
                    std::string_view name) {
  require_view(stream, view, size, name);
  if (!is_float(view.dtype()))
    throw Error(std::string(name), "holds integers", "pass fp32, fp16 or bf16");
}

void require_integers(ConstAnyView view, std::string_view name) {
  if (is_float(view.dtype()))
    throw Error(std::string(name), "are not integers", "pass int32 or int64");
  if (view.dtype() == DType::uint8)
    throw Error(std::string(name), "are bytes", "pass int32 or int64");
}

void require_row_format(const RowFormat& format) {
  if (format.bits < 2 || format.bits > 16 || !std::has_single_bit<unsigned>(format.bits))
    throw Error("bits", fmt::format("is {}", format.bits), "choose 16, 8, 4 or 2");
  if (format.row_alignment > 128 || !std::has_single_bit<unsigned>(format.row_alignment) ||
      format.row_alignment < 1) {
    throw Error("row_alignment", fmt::format("is {}", format.row_alignment),
                "choose a power of two from 1 to 128");
  }
}

void require_table(const TableView& table, std::string_view name) {
  const auto fail = [&](const std::string& cause, const std::string& hint) {
    throw Error(std::string(name), cause, hint);
  };
  if (table.is_quantized()) {
    try {
      require_row_format(table.format);
    } catch (const Error& error) {
      throw error.within(std::string(name));
    }
    if (table.format.bits == 16 && reinterpret_cast<std::uintptr_t>(table.weights.data()) % 2 != 0)
      fail("starts at an odd address", "fp16 rows must be aligned to two bytes");
  } else if (!is_float(table.weights.dtype())) {
    fail("holds integers", "store rows as fp32, fp16 or bf16, or quantised as uint8");
  }
  if (table.dim < 1 || table.dim > kMaxDim)
    fail(fmt::format("has rows of width {}", table.dim),
         fmt::format("widths run from 1 to {}", kMaxDim));
  if (table.weights.size() % table.stride() != 0) {
    fail(fmt::format("{} do not make whole rows of width {}",
                     pluralize(table.weights.size(), "element"), table.dim),
         table.is_quantized() ? fmt::format("in this format a row has {} bytes", table.stride())
                              : "pass the rows packed, with no padding");
  }
}

void require_batch(const Stream& stream, const JaggedView& batch, OffsetsEnd end) {
  require_integers(batch.indices, "indices");
  require_integers(batch.offsets, "offsets");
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

JaggedView fitted_to(std::int64_t size, const JaggedView& batch) {
  return size == batch.indices.size() ? batch : batch.trimmed();
}

View<float> clear_padding(Stream& stream, View<float> gradients, std::int64_t padded,
                          std::int64_t length) {
  if (gradients.size() != padded || length == padded) return gradients;
  require_view(stream, gradients, "grad_per_sample_weights");
  stream.fill(gradients.subview(length, padded - length), 0);
  return gradients.subview(0, length);
}

void require_rows_allowed(CacheAlgorithm algorithm, std::string_view name) {
  if (algorithm != CacheAlgorithm::direct_mapped) return;
  throw Error(std::string(name), "fbgemm-direct is for replay only, and holds no rows",
              "choose fbgemm-lru or fbgemm-lfu");
}

Error error_for(Fault fault, std::int64_t position) {
  if (fault == Fault::bad_offset) {
    return {fmt::format("offsets[{}]", position), "is out of order or out of range", kOffsetsHint};
  }
  if (fault == Fault::index_outside_table) {
    return {fmt::format("indices[{}]", position), "is outside its table", kIndexHint};
  }
  if (fault == Fault::unquantizable_row) {
    return {fmt::format("row {}", position),
            "holds NaN, an infinity, or values too far apart for its format",
            "fp16, and all scales and biases but fused int8's, reach only 65,504"};
  }
  if (fault == Fault::bad_inverse_index) {
    return {fmt::format("inverse_indices[{}]", position), "names no bag of its feature",
            "they count from each feature's first bag"};
  }
  if (fault == Fault::bad_update) {
    return {fmt::format("update {}", position), "names no feature, or a row outside its table",
            kUpdateHint};
  }
  return {fmt::format("ids[{}]", position), "is negative or above the sentinel", kIdHint};
}

Error index_outside_table(std::int64_t position, Row index, int feature, std::int64_t rows) {
  return {fmt::format("indices[{}]", position),
          fmt::format("feature {} has id {}, but its table has {}", feature, index,
                      pluralize(rows, "row")),
          kIndexHint};
}

Error bad_update(std::int64_t position, std::int64_t feature, Row row, const CacheSpace& space) {
  return {fmt::format("update {}", position),
          in_range(feature, space.features())
              ? fmt::format("feature {} has row {}, but its table has {}", feature, row,
                            pluralize(space.rows(static_cast<int>(feature)), "row"))
              : fmt::format("names feature {}, but there are {}", feature, space.features()),
          kUpdateHint};
}

Error not_the_prefetched_batch() {
  return {"forward", "the batch is not the next one that was prefetched",
          "pass batches in the order that they were prefetched, or call release_all"};
}

Error no_forward_waits() {
  return {"backward", "no forward is waiting for it",
          "call it once, before the next forward; to keep several batches, give forward and "
          "backward the contexts that prefetch returns"};
}

Error id_outside_space(std::int64_t position, LinearId id, LinearId max_index) {
  return {fmt::format("ids[{}]", position), fmt::format("is {}, outside [0, {}]", id, max_index),
          kIdHint};
}

}  // namespace embsim
