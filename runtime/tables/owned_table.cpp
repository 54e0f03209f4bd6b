#include "runtime/tables/owned_table.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "core/base/text.h"
#include "core/host_array.h"
#include "core/names.h"
#include "core/ops/preconditions.h"

namespace embsim {
namespace {

Residence residence_of(const TableSpec& spec) {
  return spec.placement == Placement::device ? Residence::device : Residence::host;
}

Buffer<float> zero_state(Stream& stream, const TableSpec& spec, std::int64_t rows, int width) {
  const bool on_device = width == 1 && spec.placement == Placement::cached;
  Buffer<float> state(stream.backend(), rows * width,
                      on_device ? Residence::device : residence_of(spec));
  stream.fill(state.view(), 0);
  return state;
}

void draw_weights(Stream& stream, const TableSpec& spec, const TableSlice& slice,
                  std::uint64_t seed, View<std::byte> out) {
  const RowRange& range = slice.rows;
  const std::int64_t chunk_rows = std::min<std::int64_t>(range.count, (1 << 20) / spec.dim);
  const std::int64_t row_bytes = std::int64_t{spec.dim} * size_of(spec.dtype);
  const auto limit = OwnedTable::init_range(spec);
  HostArray chunk(spec.dtype, {chunk_rows, spec.dim});
  for (Row first = 0; first < range.count; first += chunk_rows) {
    const std::int64_t rows = std::min(chunk_rows, range.count - first);
    for (Row row = 0; row < rows; ++row) {
      Random random(seed, range.first + first + row);
      random.skip(slice.first_column);
      const bool is_padding = range.first + first + row == spec.padding_row();
      for (int c = 0; c < spec.dim; ++c) {
        chunk.set_number(row * spec.dim + c, is_padding ? 0 : limit * random.signed_unit());
      }
    }
    stream.copy(chunk.bytes().subview(0, rows * row_bytes),
                out.subview(first * row_bytes, rows * row_bytes));
  }
}

}  // namespace

OwnedTable::OwnedTable(Stream& stream, const TableSpec& spec, const TableSlice& slice,
                       OptimizerType optimizer, std::uint64_t seed)
    : rows_(slice.rows),
      seed_(seed),
      weights_(stream.backend(), allocated_rows() * spec.dim * size_of(spec.dtype),
               residence_of(spec)),
      momentum1_(
          zero_state(stream, spec, slice.rows.count, state_widths(optimizer, spec.dim).momentum1)),
      momentum2_(
          zero_state(stream, spec, slice.rows.count, state_widths(optimizer, spec.dim).momentum2)),
      view_{{weights_.data(), slice.rows.count * spec.dim, spec.dtype, stream.backend().memory()},
            spec.dim,
            momentum1_.view(),
            momentum2_.view()} {
  draw_weights(stream, spec, slice, seed, weights_.view());
}

std::int64_t OwnedTable::row_bytes(const TableSpec& spec, OptimizerType optimizer) {
  const auto [first, second] = state_widths(optimizer, spec.dim);
  return spec.dim * size_of(spec.dtype) + (first + second) * size_of(DType::fp32);
}

float OwnedTable::init_range(const TableSpec& spec) {
  return static_cast<float>(1 / std::sqrt(spec.rows));
}

void OwnedTable::load(Stream& stream, const StoredTable& values) const {
  std::vector<std::tuple<const char*, ConstAnyView, AnyView>> parts{
      {"weights", values.weights, view_.weights}};
  if (!values.momentum1.empty()) parts.emplace_back("momentum1", values.momentum1, view_.momentum1);
  if (!values.momentum2.empty()) parts.emplace_back("momentum2", values.momentum2, view_.momentum2);
  for (const auto& [name, from, to] : parts) {
    require_size(from.size(), to.size(), name);
    if (from.memory() != Memory::host) require_view(stream, from, name);
    if (from.dtype() == to.dtype()) continue;
    throw Error(
        name,
        fmt::format("are {}, but the table is {}", name_of(from.dtype()), name_of(to.dtype())),
        "convert them first");
  }
  for (const auto& [name, from, to] : parts) stream.copy(from, to);
}

}  // namespace embsim
