#include "runtime/tables/kv/keyed_bags.h"

#include "core/ops/preconditions.h"
#include "runtime/tables/owned_buckets.h"

namespace embsim {

KeyedBags::KeyedBags(const Backend& backend, std::unique_ptr<KeyedRows> rows,
                     std::vector<int> feature_table_map, Pooling pooling, const Part& part)
    : rows_(std::move(rows)),
      feature_table_map_(std::move(feature_table_map)),
      all_read_the_pool_(feature_table_map_.size()),
      pooling_(pooling),
      part_(part),
      ahead_(backend),
      current_(backend),
      slots_(backend) {}

std::int64_t KeyedBags::output_size(const JaggedView& batch) const {
  require_features(batch.shape, std::ssize(feature_table_map_));
  const TableView table{rows_->pool().table().weights, rows_->config().layout.dim};
  return forward_output_size({{&table, 1}, all_read_the_pool_, batch, pooling_});
}

void KeyedBags::prefetch(Stream& stream, const JaggedView& batch) {
  output_size(batch);
  rows_->prefetch(stream, keys_of(stream, batch, ahead_));
}

void KeyedBags::admit(Stream& stream, const JaggedView& batch) {
  const KeyBatch keys = keys_of(stream, batch, current_);
  rows_->admit(stream, keys, slots_.resize(keys.keys.size()));
}

void KeyedBags::forward(Stream& stream, const JaggedView& batch, AnyView output, std::int64_t now) {
  require_floats(stream, output, output_size(batch), "output");
  require_time(now, "clock");
  admit(stream, batch);
  rows_->pool().update_usage(stream, slots_.view(), now);
  const TableView table{rows_->pool().table().weights, rows_->config().layout.dim};
  tbe_forward(stream, {{&table, 1}, all_read_the_pool_, current_.with(slots_.view()), pooling_},
              output);
}

void KeyedBags::backward(Stream& stream, ConstAnyView grad_output, const Optimizer& optimizer,
                         std::int64_t step, View<float> grad_per_sample_weights) {
  const TrainedTable table = rows_->pool().table();
  tbe_backward(stream,
               {{&table, 1},
                all_read_the_pool_,
                current_.with(slots_.view()),
                pooling_,
                grad_output,
                optimizer,
                step,
                grad_per_sample_weights},
               rows_->pool().identities());
}

KeyBatch KeyedBags::keys_of(Stream& stream, const JaggedView& batch, RawBatch& kept) const {
  kept.take(stream, batch, feature_table_map_);
  for (const auto [table, first, count] : kept.runs())
    OwnedBuckets(rows_->config().tables[table], part_)
        .require_own(stream, kept.ids().subview(first, count));
  return {kept.ids(), kept.runs()};
}

}  // namespace embsim
