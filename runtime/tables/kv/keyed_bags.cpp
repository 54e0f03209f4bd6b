#include "runtime/tables/kv/keyed_bags.h"

#include "core/ops/preconditions.h"
#include "runtime/tables/owned_buckets.h"
#include "runtime/tables/raw_batch.h"

namespace embsim {

KeyedBags::KeyedBags(const Backend& backend, std::unique_ptr<KeyedRows> rows,
                     std::vector<int> feature_table_map, Pooling pooling, const Part& part,
                     std::vector<int> increments)
    : rows_(std::move(rows)),
      feature_table_map_(std::move(feature_table_map)),
      all_read_the_pool_(feature_table_map_.size()),
      pooling_(pooling),
      part_(part),
      increments_(std::move(increments)),
      only_(backend) {}

std::int64_t KeyedBags::output_size(const JaggedView& batch) const {
  require_features(batch.shape, std::ssize(feature_table_map_));
  const TableView table{rows_->pool().table().weights, rows_->config().layout.dim};
  return forward_output_size({{&table, 1}, all_read_the_pool_, batch, pooling_});
}

void KeyedBags::prefetch(Stream& stream, const JaggedView& batch, KeyedBatch& kept) {
  output_size(batch);
  kept.copy.assign(stream, batch);
  require_own(stream, batch);
  kept.slots.resize(batch.indices.size());
  if (kept.is_training) kept.ticket = rows_->prefetch(stream, keys_of(kept));
}

void KeyedBags::take_again(Stream& stream, const JaggedView& batch, KeyedBatch& kept) {
  JaggedBatch earlier;
  JaggedBatch again;
  copy_to_host(stream, kept.copy.view(), earlier);
  copy_to_host(stream, batch, again);
  if (again.indices != earlier.indices ||
      runs_of(again.shape, again.offsets, feature_table_map_) !=
          runs_of(earlier.shape, earlier.offsets, feature_table_map_))
    throw not_the_prefetched_batch();
  kept.copy.assign(stream, batch);
}

void KeyedBags::require_own(Stream& stream, const JaggedView& batch) const {
  if (part_.count == 1) return;
  JaggedBatch host;
  copy_to_host(stream, {batch.shape, batch.indices, batch.offsets}, host);
  for (const auto [table, first, count] : runs_of(host.shape, host.offsets, feature_table_map_)) {
    const OwnedBuckets buckets(rows_->config().tables[table], part_);
    for (const RawId key : std::span(host.indices).subspan(first, count)) buckets.require_own(key);
  }
}

void KeyedBags::admit(Stream& stream, KeyedBatch& kept, std::int64_t now) {
  forget_slots();
  rows_->admit(stream, keys_of(kept), std::move(kept.ticket), kept.slots.view(), now);
  in_pool_ = &kept;
}

void KeyedBags::forward(Stream& stream, KeyedBatch& kept, AnyView output, std::int64_t now) {
  if (kept.is_training) {
    require_time(now, "clock");
    admit(stream, kept, now);
  } else {
    forget_slots();
    rows_->find(stream, keys_of(kept), kept.slots.view());
  }
  const TableView table{rows_->pool().table().weights, rows_->config().layout.dim};
  tbe_forward(stream,
              {{&table, 1}, all_read_the_pool_, kept.copy.with(kept.slots.view()), pooling_},
              output);
}

void KeyedBags::backward(Stream& stream, KeyedBatch& kept, ConstAnyView grad_output,
                         const Optimizer& optimizer, std::int64_t step,
                         View<float> grad_per_sample_weights) {
  if (in_pool_ != &kept) admit(stream, kept, kUncounted);
  const TrainedTable table = rows_->pool().table();
  const JaggedView slots = kept.copy.with(kept.slots.view());
  tbe_backward(stream,
               {std::span(&table, 1), all_read_the_pool_, slots, pooling_, grad_output, optimizer,
                step, grad_per_sample_weights},
               rows_->pool().identities());
}

}  // namespace embsim
