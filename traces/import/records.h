#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "embsim/trace.h"
#include "embsim/trace_import.h"
#include "traces/import/cells.h"

namespace embsim {

/// Rows of input, by column. What is not being read stays empty.
struct Records {
  explicit Records(std::size_t feature_count) : features(feature_count) {}

  /// Adds runs of `length` rows of `other`, which start at `firsts`.
  void append(const Records& other, std::span<const std::int64_t> firsts, std::int64_t length);
  void clear();

  std::int64_t rows = 0;
  std::vector<JaggedBatch> features;  ///< A feature has a bag for each row, and no shape.
  std::vector<float> labels;
  std::vector<float> dense;  ///< Every row has equally many dense values.
  std::vector<std::int64_t> timestamps;
  std::vector<RawId> bag_keys;
  std::vector<cells::Timestamp> sort_times;
  std::vector<std::string> sort_texts;
};

/// Sorts rows if the options ask for that, joins them into samples, and writes those in batches.
class Batcher {
 public:
  Batcher(const ImportOptions& options, const TraceSchema& schema,
          const std::filesystem::path& output)
      : options_(options),
        writer_(output, schema, options.overwrite),
        unsorted_(schema.features.size()),
        rows_(schema.features.size()) {}

  void add(const Records& records);
  void finish();

 private:
  void add_in_order(const Records& records);
  void flush();

  const ImportOptions& options_;
  TraceWriter writer_;
  Records unsorted_;
  Records rows_;                             ///< The rows of the batch so far.
  std::vector<std::int64_t> sample_starts_;  ///< Each sample's first row in `rows_`.
  RawId bag_key_ = 0;
  TraceBatch batch_;
};

}  // namespace embsim
