#include <algorithm>

#include "check/cases/case_readers.h"
#include "core/base/text.h"
#include "core/ops/preconditions.h"
#include "core/portable/element_math.h"

namespace embsim {
namespace {

BatchShape shape_from_b_offsets(const CaseValue& value) {
  const std::vector<std::int64_t> starts = value.integers(1).integers();
  if (starts.size() < 2 || starts.front() != 0 || !std::is_sorted(starts.begin(), starts.end())) {
    throw value.error("must rise from 0, with an entry for each feature and one more");
  }
  std::vector<std::vector<std::int64_t>> sizes;
  for (std::size_t f = 1; f < starts.size(); ++f) sizes.push_back({starts[f] - starts[f - 1]});
  return BatchShape::variable(sizes);
}

BatchShape fixed_shape(const CaseValue& array, std::int64_t size, std::int64_t extra,
                       std::int64_t features) {
  const std::int64_t bags = size - extra;
  if (bags >= 0 && bags % features == 0)
    return BatchShape::fixed(static_cast<int>(features), bags / features);
  throw Error(array.place(),
              fmt::format("has {}, which does not suit {}", pluralize(size, "element"),
                          pluralize(features, "feature")),
              fmt::format("it needs one for each feature and sample{}",
                          extra == 0 ? "" : ", and one more"));
}

}  // namespace

TypedBatch read_batch(const CaseValue& inputs, std::int64_t features, bool variable) {
  TypedBatch batch;
  batch.indices = inputs["indices"].integers(1);
  batch.offsets = inputs["offsets"].integers(1);
  if (!variable) batch.shape = fixed_shape(inputs["offsets"], batch.offsets.size(), 1, features);
  return batch;
}

TypedBatch read_batch_with_b_offsets(const CaseValue& inputs, std::int64_t features) {
  const auto b_offsets = inputs.find("B_offsets");
  TypedBatch batch = read_batch(inputs, features, b_offsets.has_value());
  if (b_offsets) batch.shape = shape_from_b_offsets(*b_offsets);
  return batch;
}

TypedBatch read_batch_of_lengths(const CaseValue& inputs, std::int64_t features) {
  TypedBatch batch;
  batch.indices = inputs["indices"].integers(1);
  const CaseValue given = inputs["lengths"];
  const HostArray lengths = given.integers(1);
  std::vector<std::int64_t> offsets{0};
  for (const std::int64_t length : lengths.integers()) {
    if (!in_range(length, batch.indices.size() + 1))
      throw given.error(fmt::format("has a length of {}", length));
    offsets.push_back(offsets.back() + length);
  }
  if (offsets.back() != batch.indices.size())
    throw given.error(fmt::format("add up to {}, but there are {} indices", offsets.back(),
                                  batch.indices.size()));
  batch.offsets = converted(offsets, lengths.dtype());
  const auto b_offsets = inputs.find("B_offsets");
  batch.shape = b_offsets ? shape_from_b_offsets(*b_offsets)
                          : fixed_shape(given, lengths.size(), 0, features);
  require_size(lengths.size(), batch.shape.bags(), given.place());
  return batch;
}

void read_weights(const CaseValue& inputs, const char* key, TypedBatch& batch) {
  const auto given = inputs.find(key);
  if (!given) return;
  const HostArray weights = read_fp32(*given, 1);
  if (weights.size() != batch.indices.size()) throw given->error("needs one for each index");
  batch.per_sample_weights.assign(weights.as<float>().begin(), weights.as<float>().end());
}

HostArray read_fp32(const CaseValue& value, std::optional<std::size_t> dimensions) {
  HostArray array = value.floats(dimensions);
  if (array.dtype() == DType::fp32) return array;
  HostArray widened(DType::fp32, array.shape());
  for (std::int64_t i = 0; i < array.size(); ++i) widened.set_number(i, array.number(i));
  return widened;
}

RowFormat read_format(const CaseValue& object, RowLayout usual) {
  RowFormat format{object["bits"].as<int>(), usual};
  object.optional("layout", format.layout);
  object.optional("row_alignment", format.row_alignment);
  try {
    require_row_format(format);
  } catch (const Error& error) {
    throw error.within(object.place());
  }
  return format;
}

}  // namespace embsim
