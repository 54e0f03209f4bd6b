#pragma once

#include <memory>
#include <vector>

#include "embsim/sharding.h"
#include "runtime/tables/kv/batch_copy.h"
#include "runtime/tables/kv/keyed_rows.h"

namespace embsim {

/// A batch of keys, and the slots of their rows.
struct KeyedBatch {
  explicit KeyedBatch(const Backend& backend) : copy(backend), slots(backend) {}

  bool is_training = true;
  KeyAdmission admission{};
  BatchCopy copy;
  KeyedRows::Ticket ticket;  ///< The store's reading, from the prefetch to the forward.
  Buffer<Slot> slots;
};

/// Forward and backward over keyed rows: a batch's keys become slots, and the pool is their table.
/// Batches are in the host's memory or the backend's.
class KeyedBags {
 public:
  /// The feature map is spelt out, and every key must lie in the part's buckets. `KeyBatch`
  /// explains the `increments`.
  KeyedBags(const Backend& backend, std::unique_ptr<KeyedRows> rows,
            std::vector<int> feature_table_map, Pooling pooling, const Part& part = {},
            std::vector<int> increments = {});

  KeyedRows& rows() const { return *rows_; }
  std::int64_t output_size(const JaggedView& batch) const;

  void prefetch(Stream& stream, const JaggedView& batch, KeyedBatch& kept);
  /// Takes a batch that must have the prefetched keys, but may have other bags or weights.
  void take_again(Stream& stream, const JaggedView& batch, KeyedBatch& kept);
  void forward(Stream& stream, KeyedBatch& kept, AnyView output, std::int64_t now);
  /// Updates the batch's rows. Brings them into the pool again, if others have been there since.
  void backward(Stream& stream, KeyedBatch& kept, ConstAnyView grad_output,
                const Optimizer& optimizer, std::int64_t step,
                View<float> grad_per_sample_weights = {});
  /// Forgets which batch is in the pool. Call this before an eviction, which may move rows.
  void forget_slots() { in_pool_ = nullptr; }

  // These two take one batch at a time, and keep it themselves.
  void forward(Stream& stream, const JaggedView& batch, AnyView output, std::int64_t now) {
    prefetch(stream, batch, only_);
    forward(stream, only_, output, now);
  }
  void backward(Stream& stream, ConstAnyView grad_output, const Optimizer& optimizer,
                std::int64_t step) {
    backward(stream, only_, grad_output, optimizer, step);
  }

 private:
  KeyBatch keys_of(const KeyedBatch& kept) const {
    return {kept.copy.view(), feature_table_map_, increments_, kept.admission};
  }
  /// Throws if a key lies in another part's bucket.
  void require_own(Stream& stream, const JaggedView& batch) const;
  void admit(Stream& stream, KeyedBatch& kept, std::int64_t now);

  std::unique_ptr<KeyedRows> rows_;
  std::vector<int> feature_table_map_;
  std::vector<int> all_read_the_pool_;
  Pooling pooling_;
  Part part_;
  std::vector<int> increments_;
  KeyedBatch only_;
  const KeyedBatch* in_pool_ = nullptr;  ///< The batch whose slots are still right.
};

}  // namespace embsim
