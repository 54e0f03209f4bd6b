#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "embsim/trace.h"
#include "traces/import/cells.h"

namespace embsim {

/// Rows of input, by column. What is not being read stays empty.
struct Records {
  struct Feature {
    std::vector<RawId> ids;
    std::vector<std::int64_t> starts{0};  ///< Of each row among the ids, and then their number.
    std::vector<float> weights;
  };

  explicit Records(std::size_t feature_count = 0) : features(feature_count) {}

  /// Adds runs of `length` rows of `other`, which start at `firsts`.
  void append(const Records& other, std::span<const std::int64_t> firsts, std::int64_t length);
  void clear();

  std::int64_t rows = 0;
  std::vector<Feature> features;
  std::vector<float> labels;
  std::vector<float> dense;  ///< The same number for each row.
  std::vector<std::int64_t> timestamps;
  std::vector<RawId> bag_keys;
  std::vector<cells::Timestamp> sort_times;
  std::vector<std::string> sort_texts;
};

/// Joins rows into samples, and samples into batches.
class Batcher {
 public:
  Batcher(TraceWriter& writer, std::size_t features, std::int64_t batch_size)
      : writer_(writer), batch_size_(batch_size), rows_(features) {}

  void add(const Records& records);
  /// Adds the rows in the stable order of their sort keys.
  void add_sorted(Records records);
  /// Writes the batch so far.
  void flush();

 private:
  TraceWriter& writer_;
  std::int64_t batch_size_;
  Records rows_;
  std::vector<std::int64_t> sample_starts_;  ///< Among those rows.
  RawId bag_key_ = 0;
  TraceBatch batch_;
};

}  // namespace embsim
