#pragma once

#include <memory>
#include <vector>

#include "embsim/sharding.h"
#include "runtime/tables/kv/keyed_rows.h"

namespace embsim {

/// Forward and backward over keyed rows: a batch's keys become slots, and the pool is their table.
/// Batches are in the host's memory or the backend's.
class KeyedBags {
 public:
  /// The map is spelt out. Every key must be of the part's buckets.
  KeyedBags(const Backend& backend, std::unique_ptr<KeyedRows> rows,
            std::vector<int> feature_table_map, Pooling pooling, const Part& part = {});

  KeyedRows& rows() const { return *rows_; }
  std::int64_t output_size(const JaggedView& batch) const;

  void prefetch(Stream& stream, const JaggedView& batch);
  /// Brings the batch's rows into the pool for a `backward`, with no lookup. `forward` does so too.
  void admit(Stream& stream, const JaggedView& batch);
  void forward(Stream& stream, const JaggedView& batch, AnyView output, std::int64_t now);
  /// Of the last `forward`. Nothing but a `prefetch` may come between them.
  void backward(Stream& stream, ConstAnyView grad_output, const Optimizer& optimizer,
                std::int64_t step, View<float> grad_per_sample_weights = {});

 private:
  KeyBatch keys_of(Stream& stream, const JaggedView& batch, RawBatch& kept) const;

  std::unique_ptr<KeyedRows> rows_;
  std::vector<int> feature_table_map_;
  std::vector<int> all_read_the_pool_;
  Pooling pooling_;
  Part part_;
  RawBatch ahead_, current_;
  Buffer<Slot> slots_;
};

}  // namespace embsim
