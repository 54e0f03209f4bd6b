#include "traces/reading/sample_store.h"

#include <algorithm>
#include <utility>

namespace embsim {

SampleStore::SampleStore(TraceReader& trace, std::vector<bool> raw, std::int64_t kept_samples)
    : trace_(trace),
      raw_(std::move(raw)),
      kept_samples_(kept_samples),
      starts_(trace.sample_starts()),
      batches_(trace.batches()) {}

TraceBatch SampleStore::read(std::size_t index) {
  const TraceSchema& schema = trace_.schema();
  TraceBatch batch;
  trace_.read(static_cast<std::int64_t>(index), batch, raw_);
  const JaggedBatch from = std::exchange(batch.sparse, {batch.sparse.shape});
  JaggedBatch& to = batch.sparse;
  to.indices.reserve(from.indices.size());
  to.offsets.reserve(from.offsets.size());
  std::vector<std::uint8_t> drops_pruned;
  for (const FeatureSpec& feature : schema.features)
    drops_pruned.push_back(raw_[feature.table] && prunes(schema.tables[feature.table].ids) ? 1 : 0);
  for (std::int64_t sample = 0; sample < batch.samples; ++sample) {
    for (std::size_t f = 0; f < drops_pruned.size(); ++f) {
      const std::int64_t* bag = &from.offsets[f * batch.samples + sample];
      for (std::int64_t i = bag[0]; i < bag[1]; ++i) {
        if (drops_pruned[f] != 0 && from.indices[i] == kPruned) continue;
        to.indices.push_back(from.indices[i]);
        if (schema.has_weights) to.per_sample_weights.push_back(from.per_sample_weights[i]);
      }
      to.offsets.push_back(std::ssize(to.indices));
    }
  }
  return batch;
}

std::shared_ptr<const TraceBatch> SampleStore::batch_at(std::size_t index) {
  const std::lock_guard lock(mutex_);
  if (batches_[index]) return batches_[index];
  for (; samples_ > kept_samples_ && kept_.size() > 1; kept_.pop_front())
    samples_ -= std::exchange(batches_[kept_.front()], nullptr)->samples;
  batches_[index] = std::make_shared<TraceBatch>(read(index));
  kept_.push_back(index);
  samples_ += batches_[index]->samples;
  return batches_[index];
}

void SampleStore::get(std::int64_t number, Sample& sample) {
  const TraceSchema& schema = trace_.schema();
  const std::size_t index = std::ranges::upper_bound(starts_, number) - starts_.begin() - 1;
  const std::shared_ptr batch = batch_at(index);
  const std::int64_t at = number - starts_[index];
  const JaggedBatch& sparse = batch->sparse;
  sample.number = number;
  sample.bags.resize(schema.features.size());
  sample.weights.resize(schema.has_weights ? sample.bags.size() : 0);
  const std::int64_t* bag = &sparse.offsets[at * sample.bags.size()];
  for (std::size_t f = 0; f < sample.bags.size(); ++f, ++bag) {
    sample.bags[f].assign(sparse.indices.begin() + bag[0], sparse.indices.begin() + bag[1]);
    if (schema.has_weights)
      sample.weights[f].assign(sparse.per_sample_weights.begin() + bag[0],
                               sparse.per_sample_weights.begin() + bag[1]);
  }
  const auto dense = batch->dense.begin() + at * schema.dense_features;
  sample.dense.assign(dense, dense + schema.dense_features);
  sample.label = schema.has_labels ? std::optional(batch->labels[at]) : std::nullopt;
  sample.timestamp = schema.has_timestamps ? std::optional(batch->timestamps[at]) : std::nullopt;
}

}  // namespace embsim
