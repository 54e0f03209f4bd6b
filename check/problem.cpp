#include "check/problem.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "core/base/text.h"
#include "core/names.h"
#include "core/portable/half.h"
#include "embsim/error.h"
#include "reference/plain/operators.h"

namespace embsim {
namespace {

/// How element `i` differs from the right one, or nothing if they are equal.
std::string difference(const HostArray& got, const HostArray& right, std::int64_t i) {
  const auto of = [](auto value, auto expected) {
    return value == expected ? std::string() : fmt::format("got {}, expected {}", value, expected);
  };
  return is_float(right.dtype()) ? of(got.number(i), right.number(i))
                                 : of(got.integer(i), right.integer(i));
}

}  // namespace

Verdict Problem::check(Stream& stream) const {
  try {
    return judge(run(stream));
  } catch (const Error& error) {
    return {.failure = error.what()};
  }
}

void Problem::require_output(const std::string& name, const std::vector<std::string>& names) const {
  if (std::find(names.begin(), names.end(), name) != names.end()) return;
  throw Error(printable(name), fmt::format("is not an output of this {}", op()),
              "its outputs are " + joined(names));
}

void Problem::note_unrounded(const std::string& name, const HostArray& output, DType stored,
                             std::vector<std::string>& spots) {
  for (std::int64_t i = 0; output.dtype() != stored && i < output.size(); ++i) {
    const float value = output.number(i);
    if (rounded_to(stored, value) == value || std::isnan(value)) continue;
    return spots.push_back(fmt::format(
        "{} has values that {} cannot hold, so its bound allows for a rounding that did not "
        "happen; dump what the kernel stored",
        name, name_of(stored)));
  }
}

Verdict Problem::judge_size(const std::string& name, const HostArray& output, std::int64_t size) {
  if (output.size() == size) return {};
  return {.failure = fmt::format("{} has {}, not {}", name, pluralize(output.size(), "value"),
                                 with_commas(size)),
          .misshapen = true};
}

Verdict Problem::judge_equal(const std::string& name, const HostArray& output,
                             const HostArray& right) const {
  Verdict verdict = judge_size(name, output, right.size());
  verdict.values_compared = verdict.passed() ? output.size() : 0;
  for (std::int64_t i = 0; i < verdict.values_compared; ++i) {
    const std::string wrong = difference(output, right, i);
    if (wrong.empty() || verdict.values_wrong++ > 0) continue;
    const WrongValue value{name, i, place_in(name, i), wrong,
                           std::numeric_limits<double>::infinity()};
    verdict.first_wrong = verdict.worst_wrong = value;
    verdict.failure = value.place + ": " + value.difference;
  }
  return verdict;
}

std::string Problem::place_in(const std::string& name, std::int64_t position) const {
  return fmt::format("{}[{}]", name, position);
}

Stream& oracle() {
  thread_local const auto stream = plain::backend().make_stream({.threads = 1});
  return *stream;
}

Parts all_parts(std::int64_t count) {
  Parts parts(count);
  std::iota(parts.begin(), parts.end(), 0);
  return parts;
}

HostArray pick(const HostArray& array, const Parts& rows, std::optional<std::int64_t> width) {
  HostArray picked(array.dtype(),
                   width ? std::vector{std::ssize(rows), *width} : std::vector{std::ssize(rows)});
  const std::int64_t bytes = width.value_or(1) * size_of(array.dtype());
  const auto* from = static_cast<const std::byte*>(array.view().data());
  std::byte* to = picked.bytes().data();
  for (const std::int64_t row : rows) to = std::copy_n(from + row * bytes, bytes, to);
  return picked;
}

HostArray converted(const std::vector<std::int64_t>& values, DType dtype) {
  HostArray array(dtype, {std::ssize(values)});
  for (std::int64_t i = 0; i < array.size(); ++i) array.set_integer(i, values[i]);
  return array;
}

void fold_ids(JaggedBatch& batch, const std::vector<std::int64_t>& rows) {
  for (int f = 0; f < batch.shape.features(); ++f) {
    for (auto i = batch.first_index(f); i < batch.first_index(f + 1); ++i) {
      if (batch.indices[i] != kPruned) batch.indices[i] %= rows[f];
    }
  }
}

TypedBatch::TypedBatch(const JaggedBatch& batch, DType index_type, DType offset_type)
    : shape(batch.shape),
      indices(converted(batch.indices, index_type)),
      offsets(converted(batch.offsets, offset_type)),
      per_sample_weights(batch.per_sample_weights) {}

TypedBatch TypedBatch::only(const Parts& positions) const {
  JaggedBatch kept{shape, pick(indices, positions).integers(), offsets.integers()};
  for (std::int64_t& offset : kept.offsets)
    offset = std::ranges::lower_bound(positions, offset) - positions.begin();
  for (const std::int64_t i : per_sample_weights.empty() ? Parts() : positions)
    kept.per_sample_weights.push_back(per_sample_weights[i]);
  return {kept, indices.dtype(), offsets.dtype()};
}

int TypedBatch::feature_at(std::int64_t position) const {
  int f = 0;
  while (offsets.integer(shape.first_bag(f + 1)) <= position) ++f;
  return f;
}

}  // namespace embsim
