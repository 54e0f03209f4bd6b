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
      only_(backend) {}

std::int64_t KeyedBags::output_size(const JaggedView& batch) const {
  require_features(batch.shape, std::ssize(feature_table_map_));
  const TableView table{rows_->pool().table().weights, rows_->config().layout.dim};
  return forward_output_size({{&table, 1}, all_read_the_pool_, batch, pooling_});
}

void KeyedBags::prefetch(Stream& stream, const JaggedView& batch, KeyedBatch& kept) {
  output_size(batch);
  kept.raw.take(stream, batch, feature_table_map_);
  const ConstRawIdView keys = kept.raw.ids();
  for (const auto [table, first, count] : kept.raw.runs())
    OwnedBuckets(rows_->config().tables[table], part_)
        .require_own(stream, keys.subview(first, count));
  kept.slots.resize(keys.size());
  if (kept.is_training) kept.ticket = rows_->prefetch(stream, kept.raw);
}

void KeyedBags::admit(Stream& stream, KeyedBatch& kept) {
  forget_slots();
  rows_->admit(stream, kept.raw, std::move(kept.ticket), kept.slots.view());
  in_pool_ = &kept;
}

void KeyedBags::forward(Stream& stream, KeyedBatch& kept, AnyView output, std::int64_t now) {
  if (kept.is_training) {
    require_time(now, "clock");
    admit(stream, kept);
    rows_->pool().update_usage(stream, kept.slots.view(), now);
  } else {
    forget_slots();
    rows_->find(stream, kept.raw, kept.slots.view());
  }
  const TableView table{rows_->pool().table().weights, rows_->config().layout.dim};
  tbe_forward(stream, {{&table, 1}, all_read_the_pool_, kept.raw.with(kept.slots.view()), pooling_},
              output);
}

void KeyedBags::backward(Stream& stream, KeyedBatch& kept, ConstAnyView grad_output,
                         const Optimizer& optimizer, std::int64_t step,
                         View<float> grad_per_sample_weights) {
  if (in_pool_ != &kept) admit(stream, kept);
  const TrainedTable table = rows_->pool().table();
  const JaggedView slots = kept.raw.with(kept.slots.view());
  tbe_backward(stream,
               {std::span(&table, 1), all_read_the_pool_, slots, pooling_, grad_output, optimizer,
                step, grad_per_sample_weights},
               rows_->pool().identities());
}

}  // namespace embsim
