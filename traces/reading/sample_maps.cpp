#include "traces/reading/sample_maps.h"

#include <algorithm>
#include <tuple>

#include "core/base/text.h"
#include "embsim/error.h"
#include "traces/jagged.h"

namespace embsim {
namespace {

void take_sample(const SampleBatch& batch, std::int64_t s, bool weighted, Sample& sample) {
  const JaggedBatch& sparse = batch.sparse;
  sample.number = batch.numbers[s];
  sample.bags.resize(sparse.shape.features());
  sample.weights.resize(weighted ? sample.bags.size() : 0);
  for (int f = 0; f < sparse.shape.features(); ++f) {
    const std::int64_t* bag = &sparse.offsets[f * batch.samples + s];
    sample.bags[f].assign(sparse.indices.begin() + bag[0], sparse.indices.begin() + bag[1]);
    if (weighted)
      sample.weights[f].assign(sparse.per_sample_weights.begin() + bag[0],
                               sparse.per_sample_weights.begin() + bag[1]);
  }
  const std::int64_t width = std::ssize(batch.dense) / batch.samples;
  sample.dense.assign(batch.dense.begin() + s * width, batch.dense.begin() + (s + 1) * width);
  sample.label = batch.labels.empty() ? std::nullopt : std::optional(batch.labels[s]);
  sample.timestamp = batch.timestamps.empty() ? std::nullopt : std::optional(batch.timestamps[s]);
}

/// What all samples of a batch must have in common.
auto form_of(const Sample& sample) {
  return std::tuple(sample.bags.size(), sample.dense.size(), sample.weights.empty(),
                    sample.label.has_value(), sample.timestamp.has_value());
}

bool has_a_weight_for_each_id(const Sample& sample) {
  const auto size = [](const auto& bag) { return bag.size(); };
  return std::ranges::equal(sample.bags, sample.weights, {}, size, size);
}

}  // namespace

void map_samples(const std::vector<std::function<void(Sample&)>>& maps, bool weighted,
                 SampleBatch& batch) {
  if (maps.empty() || batch.samples == 0) return;
  SampleBatch mapped{{batch.samples}};
  std::vector<JaggedBatch> features;
  Sample sample;
  decltype(form_of(sample)) form;
  for (std::int64_t s = 0; s < batch.samples; ++s) {
    take_sample(batch, s, weighted, sample);
    for (const auto& map : maps) map(sample);
    if (s == 0) form = form_of(sample);
    if (form_of(sample) != form || !(sample.weights.empty() || has_a_weight_for_each_id(sample))) {
      throw Error(fmt::format("sample {}", sample.number),
                  "has other fields than the rest of its batch, or not a weight for each id",
                  "a map must treat all samples alike");
    }
    features.resize(sample.bags.size());
    for (std::size_t f = 0; f < features.size(); ++f) {
      append_all(features[f].indices, sample.bags[f]);
      if (!sample.weights.empty()) append_all(features[f].per_sample_weights, sample.weights[f]);
      features[f].offsets.push_back(std::ssize(features[f].indices));
    }
    mapped.numbers.push_back(sample.number);
    append_all(mapped.dense, sample.dense);
    if (sample.label) mapped.labels.push_back(*sample.label);
    if (sample.timestamp) mapped.timestamps.push_back(*sample.timestamp);
  }

  mapped.sparse.shape = BatchShape::fixed(static_cast<int>(features.size()), batch.samples);
  for (const JaggedBatch& feature : features) append_bags(mapped.sparse, feature, 0, batch.samples);
  batch = std::move(mapped);
}

}  // namespace embsim
