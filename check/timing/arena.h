#pragma once

#include <algorithm>
#include <functional>
#include <utility>
#include <vector>

#include "check/timing/workload_data.h"
#include "embsim/backward.h"
#include "embsim/linearize.h"

namespace embsim {

/// A workload's arrays in a backend's memory, and its batches in turn.
class Arena {
 public:
  struct Batch {
    JaggedView jagged;
    View<std::int64_t> indices, offsets;
    View<const std::int64_t> features{};  ///< Of each index, after `list_features`.
    View<const LinearId> ids{};           ///< After `linearize`.
    std::int64_t output_size = 0;         ///< After `make_output`.
  };

  Arena(Stream& stream, const WorkloadData& data)
      : space(data.tables, data.feature_table_map), stream_(stream) {
    for (const JaggedBatch& batch : data.batches) {
      const auto indices = copy_of(batch.indices);
      const auto offsets = copy_of(batch.offsets);
      batches_.push_back(
          {{batch.shape, indices, offsets, copy_of(batch.per_sample_weights)}, indices, offsets});
      longest_ = std::max(longest_, indices.size());
    }
  }

  const Batch& next() { return batches_[turn_++ % batches_.size()]; }

  template <class T>
  View<T> array(std::int64_t size) {
    const View bytes = buffers_.emplace_back(stream_.backend(), size * sizeof(T)).view();
    stream_.fill(bytes, 0x3c);  // An ordinary number in every float type.
    return {reinterpret_cast<T*>(bytes.data()), size, bytes.memory()};
  }

  /// With room for any batch's indices.
  template <class T>
  View<T> per_index() {
    return array<T>(longest_);
  }

  void list_features(const WorkloadData& data) {
    for (std::size_t b = 0; b < batches_.size(); ++b) {
      std::vector<std::int64_t> features;
      for (int f = 0; f < space.features(); ++f)
        features.resize(data.batches[b].first_index(f + 1), f);
      batches_[b].features = copy_of(features);
    }
  }

  void linearize() {
    for (Batch& batch : batches_) {
      const View ids = array<LinearId>(batch.indices.size());
      linearize_cache_indices(stream_, space, batch.jagged, ids);
      batch.ids = ids;
    }
  }

  std::vector<TrainedTable> make_tables(const WorkloadData& data, OptimizerType optimizer) {
    std::vector<TrainedTable> tables;
    for (const TableSpec& table : data.tables) {
      const std::int64_t size = table.rows * table.dim;
      const View bytes = array<std::byte>(size * size_of(table.dtype));
      const auto [first, second] = state_widths(optimizer, table.dim);
      tables.push_back({{bytes.data(), size, table.dtype, bytes.memory()},
                        table.dim,
                        array<float>(table.rows * first),
                        array<float>(table.rows * second)});
    }
    return tables;
  }

  /// With room for any batch's output. Also gives the mean bytes of one.
  std::pair<View<float>, double> make_output(
      const std::function<std::int64_t(const JaggedView&)>& size_for) {
    std::int64_t most = 0;
    double total = 0;
    for (Batch& batch : batches_) {
      batch.output_size = size_for(batch.jagged);
      most = std::max(most, batch.output_size);
      total += 4 * static_cast<double>(batch.output_size);
    }
    return {array<float>(most), total / static_cast<double>(batches_.size())};
  }

  const CacheSpace space;

 private:
  template <class T>
  View<T> copy_of(const std::vector<T>& values) {
    const View copy = array<T>(std::ssize(values));
    stream_.copy(values, copy);
    return copy;
  }

  Stream& stream_;
  std::vector<Buffer<std::byte>> buffers_;
  std::vector<Batch> batches_;
  std::int64_t longest_ = 0;
  std::size_t turn_ = 0;
};

}  // namespace embsim
