#include "traces/reading/sample_store.h"

#include <algorithm>
#include <utility>

#include "core/portable/prefetch.h"

namespace embsim {
namespace {

/// Where a sample lies in the trace.
struct Place {
  const std::int64_t* bag(std::int64_t feature) const {
    return &batch->sparse.offsets[feature * batch->samples + sample];
  }

  std::shared_ptr<const TraceBatch> batch;
  std::int64_t sample;
};

// Shuffled samples lie far apart, so their offsets and then their ids are requested well before.
void gather_bags(const std::vector<Place>& places, std::int64_t feature, bool drops_pruned,
                 JaggedBatch& to) {
  constexpr std::size_t kAhead = 16;
  for (std::size_t s = 0; s < places.size(); ++s) {
    if (s + 2 * kAhead < places.size()) {
      const Place& later = places[s + kAhead];
      request_line(places[s + 2 * kAhead].bag(feature));
      request_line(later.batch->sparse.indices.data() + *later.bag(feature));
    }
    const JaggedBatch& from = places[s].batch->sparse;
    const std::int64_t* bag = places[s].bag(feature);
    for (std::int64_t i = bag[0]; i < bag[1]; ++i) {
      if (drops_pruned && from.indices[i] == kPruned) continue;
      to.indices.push_back(from.indices[i]);
      if (!from.per_sample_weights.empty())
        to.per_sample_weights.push_back(from.per_sample_weights[i]);
    }
    to.offsets.push_back(std::ssize(to.indices));
  }
}

template <class T>
void gather_values(const std::vector<Place>& places, std::vector<T> TraceBatch::*array,
                   TraceBatch& to) {
  (to.*array).clear();
  for (const auto& [batch, sample] : places) {
    const std::vector<T>& from = *batch.*array;
    const std::int64_t width = std::ssize(from) / batch->samples;
    std::copy_n(from.begin() + sample * width, width, std::back_inserter(to.*array));
  }
}

}  // namespace

SampleStore::SampleStore(TraceReader& trace, std::vector<bool> raw, std::int64_t kept_samples)
    : trace_(trace),
      raw_(std::move(raw)),
      kept_samples_(kept_samples),
      starts_(trace.sample_starts()),
      batches_(trace.batches()) {}

const std::shared_ptr<const TraceBatch>& SampleStore::batch_at(std::size_t index) {
  if (batches_[index]) return batches_[index];
  for (; samples_ > kept_samples_ && kept_.size() > 1; kept_.pop_front())
    samples_ -= std::exchange(batches_[kept_.front()], nullptr)->samples;
  const auto batch = std::make_shared<TraceBatch>();
  trace_.read(static_cast<std::int64_t>(index), *batch, raw_);
  kept_.push_back(index);
  samples_ += batch->samples;
  return batches_[index] = batch;
}

void SampleStore::gather(SampleBatch& batch) {
  std::vector<Place> places;
  for (const std::lock_guard lock(mutex_); const std::int64_t number : batch.numbers) {
    const std::size_t index = std::ranges::upper_bound(starts_, number) - starts_.begin() - 1;
    places.push_back({batch_at(index), number - starts_[index]});
  }

  const TraceSchema& schema = trace_.schema();
  batch.samples = std::ssize(places);
  batch.sparse.shape = BatchShape::fixed(static_cast<int>(schema.features.size()), batch.samples);
  batch.sparse.indices.clear();
  batch.sparse.per_sample_weights.clear();
  batch.sparse.offsets.resize(1);
  for (std::int64_t f = 0; f < std::ssize(schema.features); ++f) {
    const int table = schema.features[f].table;
    gather_bags(places, f, raw_[table] && prunes(schema.tables[table].ids), batch.sparse);
  }
  gather_values(places, &TraceBatch::dense, batch);
  gather_values(places, &TraceBatch::labels, batch);
  gather_values(places, &TraceBatch::timestamps, batch);
}

}  // namespace embsim
