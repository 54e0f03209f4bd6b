#pragma once

#include <algorithm>
#include <memory>

#include "check/timing/workloads.h"
#include "embsim/linearize.h"
#include "embsim/optimizer.h"

namespace embsim {

/// What workloads use where the optimizer or the cache's size is not their subject.
inline constexpr OptimizerType kUsualOptimizer = OptimizerType::exact_row_wise_adagrad;
inline constexpr double kUsualLoadFactor = 0.2;

/// One of a workload's batches, in a backend's memory.
struct TimedBatch {
  JaggedView jagged;
  View<std::int64_t> indices, offsets;
  /// A number for each index, if the workload needs one: its linear id, or its feature.
  View<const std::int64_t> derived{};
  std::int64_t output_size = 0;  ///< Set by `Arena::make_output`.

  /// The front of an array from `Arena::per_index`, with an element for each index of this batch.
  template <class T>
  View<T> per_index(View<T> room) const {
    return room.subview(0, indices.size());
  }
  /// The front of an array from `Arena::make_output`, with the size of this batch's output.
  View<float> output(View<float> room) const { return room.subview(0, output_size); }
};

/// Owns a workload's batches and other arrays, in a backend's memory.
class Arena : public std::enable_shared_from_this<Arena> {
 public:
  Arena(Stream& on, const WorkloadData& data)
      : stream(on),
        space(data.tables, data.feature_table_map),
        lookups_(data.lookups()),
        draw_ids_(data.draw_ids) {
    for (const JaggedBatch& batch : data.batches) {
      const auto indices = copy_of(batch.indices);
      const auto offsets = copy_of(batch.offsets);
      batches.push_back(
          {{batch.shape, indices, offsets, copy_of(batch.per_sample_weights)}, indices, offsets});
      longest_ = std::max(longest_, indices.size());
    }
  }

  /// The workload that calls `call(stream, batch)` on the batches in turn, and must move `bytes`
  /// each time. The workload keeps the arena alive.
  template <class Call>
  Workload workload(double bytes, const Call& call) {
    auto next = [self = shared_from_this(), call = call]() mutable {
      call(self->stream, self->batches[self->turn_++ % self->batches.size()]);
    };
    const bool even = lookups_ == static_cast<double>(longest_);
    return {.call = next,
            .lookups = lookups_,
            .bytes = bytes,
            .cycle = even ? 1 : static_cast<int>(batches.size())};
  }

  /// Makes one of this arena's workloads warm up on the data's batches, and meet fresh ids from
  /// then on, if the data can draw any.
  void give_fresh_ids(Workload& workload) {
    if (!draw_ids_) return;
    workload.warm_up_calls = static_cast<int>(batches.size());
    workload.refresh = [self = shared_from_this()] { self->redraw_next_batch(); };
  }

  template <class T>
  View<T> array(std::int64_t size) {
    const View bytes = buffers_.emplace_back(stream.backend(), size * sizeof(T)).view();
    stream.fill(bytes, 0x3c);  // An ordinary number in every float type.
    return {reinterpret_cast<T*>(bytes.data()), size, bytes.memory()};
  }

  template <class T>
  View<T> copy_of(const std::vector<T>& values) {
    const View copy = array<T>(std::ssize(values));
    stream.copy(values, copy);
    return copy;
  }

  /// An array with room for any batch's indices.
  template <class T>
  View<T> per_index() {
    return array<T>(longest_);
  }

  /// An array for the rows of a table.
  AnyView weights_of(const TableSpec& table) {
    const View bytes = array<std::byte>(table.rows * table.dim * size_of(table.dtype));
    return {bytes.data(), table.rows * table.dim, table.dtype, bytes.memory()};
  }

  /// An array with room for any batch's output. Making it sets `output_bytes`.
  View<float> make_output(const std::function<std::int64_t(const JaggedView&)>& size_for) {
    std::int64_t most = 0;
    output_bytes = 0;
    for (TimedBatch& batch : batches) {
      batch.output_size = size_for(batch.jagged);
      most = std::max(most, batch.output_size);
      output_bytes +=
          4 * static_cast<double>(batch.output_size) / static_cast<double>(batches.size());
    }
    return array<float>(most);
  }

  /// Sets each batch's `derived` to its linear ids.
  void linearize() {
    for (TimedBatch& batch : batches) {
      const View ids = linear_ids_.emplace_back(array<LinearId>(batch.indices.size()));
      linearize_cache_indices(stream, space, batch.jagged, ids);
      batch.derived = ids;
    }
  }

  Stream& stream;
  const CacheSpace space;
  std::vector<TimedBatch> batches;
  double output_bytes = 0;  ///< The bytes of a batch's output, on average.

 private:
  void redraw_next_batch() {
    const std::size_t next = turn_ % batches.size();
    const std::vector<Row> ids = draw_ids_();
    stream.copy(ids, batches[next].indices);
    if (!linear_ids_.empty())
      linearize_cache_indices(stream, space, batches[next].jagged, linear_ids_[next]);
    stream.synchronize();
  }

  std::vector<Buffer<std::byte>> buffers_;
  std::vector<View<LinearId>> linear_ids_;  ///< Each batch's, once `linearize` has been called.
  double lookups_;
  std::function<std::vector<Row>()> draw_ids_;
  std::size_t turn_ = 0;  ///< The calls so far.
  std::int64_t longest_ = 0;
};

/// Sets a workload up in an arena that holds the data's batches.
using PrepareInArena = std::function<Workload(Arena&, const WorkloadData&)>;

/// An entry for an operator's list of workloads.
inline TimedOperator timed(std::string_view name, const PrepareInArena& prepare,
                           TimedShapes shapes = {}) {
  const auto in_new_arena = [prepare, shapes](Stream& stream, const WorkloadData& data) {
    const auto arena = std::make_shared<Arena>(stream, data);
    Workload workload = prepare(*arena, data);
    if (shapes.remembers_ids) arena->give_fresh_ids(workload);
    return workload;
  };
  return {std::string(name), in_new_arena, shapes};
}

}  // namespace embsim
