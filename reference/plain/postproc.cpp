#include <algorithm>
#include <bit>
#include <map>
#include <vector>

#include "core/ops/preconditions.h"
#include "reference/plain/hashes.h"
#include "reference/plain/integers.h"
#include "reference/plain/operators.h"

namespace embsim::plain {
namespace {

/// Ids with the bits of their weights, which compare exactly.
using Bag = std::vector<std::pair<RawId, std::uint32_t>>;

constexpr auto kOne = std::bit_cast<std::uint32_t>(1.0F);

Bag bag_of(const JaggedView& batch, std::int64_t number) {
  const Integers offsets{batch.offsets};
  const View<const float> weights = batch.per_sample_weights;
  Bag bag;
  for (std::int64_t i = offsets[number]; i < offsets[number + 1]; ++i) {
    bag.emplace_back(Integers{batch.indices}[i],
                     weights.empty() ? kOne : std::bit_cast<std::uint32_t>(weights[i]));
  }
  return bag;
}

void append(const Bag& bag, bool weighted, JaggedBatch& batch) {
  for (const auto& [id, weight] : bag) {
    batch.indices.push_back(id);
    if (weighted) batch.per_sample_weights.push_back(std::bit_cast<float>(weight));
  }
  batch.offsets.push_back(std::ssize(batch.indices));
}

/// Takes the result's bag `number` through one step.
void apply(const BagStep& step, std::int64_t number, Bag& bag) {
  using enum BagStep::Kind;
  const std::int64_t excess = std::max<std::int64_t>(0, std::ssize(bag) - step.count);
  if (step.kind == keep_first) bag.erase(bag.end() - excess, bag.end());
  if (step.kind == keep_last) bag.erase(bag.begin(), bag.begin() + excess);
  for (std::int64_t position = 0; position < std::ssize(bag); ++position) {
    auto& [id, weight] = bag[position];
    if (step.kind == hash) id = static_cast<RawId>(murmur_finaliser(id) % step.rows);
    if (step.kind == clamp && id != kPruned) id = std::clamp<RawId>(id, 0, step.rows - 1);
    if (step.kind != weigh) continue;
    const float factor = step.position_weights[std::min<std::int64_t>(position, step.count - 1)];
    weight = std::bit_cast<std::uint32_t>(std::bit_cast<float>(weight) * factor);
  }
  for (int k = 0; step.kind == negatives && k < step.count; ++k) {
    const __uint128_t drawn = draw(step.key, step.first_sample + number * step.sample_stride, k);
    bag.emplace_back(static_cast<RawId>(drawn * step.rows >> 64), kOne);
  }
}

/// Calls `visit(position in the pooled output, position in the whole one)` for each of the latter.
template <class Visit>
void each_element(const Expansion& expansion, const Visit& visit) {
  const auto& [shape, inverse, dims] = expansion;
  const std::int64_t samples = inverse.size() / shape.features();
  for (std::int64_t i = 0; i < inverse.size(); ++i) {
    if (inverse[i] < 0 || inverse[i] >= shape.batch_size(static_cast<int>(i / samples), 0))
      throw error_for(Fault::bad_inverse_index, i);
  }
  std::int64_t whole = 0;
  for (std::int64_t sample = 0; sample < samples; ++sample) {
    std::int64_t first = 0;
    for (int f = 0; f < shape.features(); ++f) {
      for (int c = 0; c < dims[f]; ++c)
        visit(first + inverse[f * samples + sample] * dims[f] + c, whole++);
      first += shape.batch_size(f, 0) * dims[f];
    }
  }
}

}  // namespace

void edit_bags(Stream& stream, const BagEdits& edits, BackendBatch& out) {
  JaggedBatch result{out.shape};
  for (int f = 0; f < out.shape.features(); ++f) {
    std::int64_t source = edits.batch.shape.first_bag(edits.sources[f]);
    for (auto number = out.shape.first_bag(f); number < out.shape.first_bag(f + 1); ++number) {
      Bag bag = bag_of(edits.batch, source++);
      for (const BagStep& step : edits.steps_of(f)) apply(step, number, bag);
      append(bag, edits.weighted, result);
    }
  }
  out.assign(stream, result);
}

void deduplicate_bags(Stream& stream, const JaggedView& batch, BackendBatch& out) {
  JaggedBatch result;
  std::vector<std::int64_t> inverse;
  std::vector<std::vector<std::int64_t>> sizes;
  for (int f = 0; f < batch.shape.features(); ++f) {
    std::map<Bag, std::int64_t> numbers;
    for (auto bag = batch.shape.first_bag(f); bag < batch.shape.first_bag(f + 1); ++bag) {
      const auto [entry, is_new] = numbers.emplace(bag_of(batch, bag), numbers.size());
      if (is_new) append(entry->first, !batch.per_sample_weights.empty(), result);
      inverse.push_back(entry->second);
    }
    sizes.push_back({std::ssize(numbers)});
  }
  result.shape = BatchShape::variable(sizes);
  out.assign(stream, result);
  out.inverse_indices.assign(stream, inverse);
}

void expand_pooled(Stream& /*stream*/, const Expansion& expansion, View<const float> pooled,
                   View<float> output) {
  each_element(expansion, [&](std::int64_t from, std::int64_t to) { output[to] = pooled[from]; });
}

void expand_pooled_backward(Stream& /*stream*/, const Expansion& expansion,
                            View<const float> grad_output, View<float> grad_pooled) {
  std::vector<double> sums(grad_pooled.size());
  each_element(expansion,
               [&](std::int64_t to, std::int64_t from) { sums[to] += grad_output[from]; });
  std::ranges::transform(sums, grad_pooled.begin(),
                         [](double sum) { return static_cast<float>(sum); });
}

}  // namespace embsim::plain
