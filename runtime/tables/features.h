#pragma once

#include <optional>
#include <string>
#include <vector>

#include "embsim/backend.h"
#include "embsim/batch.h"
#include "embsim/table.h"

namespace embsim {

/// A batch on the host, as `Features::arrange` has rewritten it.
struct ArrangedBatch {
  /// The rewritten batch, which takes no memory until it is used.
  JaggedBatch batch{.offsets = {}};
  std::vector<std::int64_t> positions;  ///< Where each index was in the batch that was given.
  bool is_used = false;                 ///< Whether the given batch had to be rewritten.
};

/// Which table each of a module's features reads, and how a batch finds them.
class Features {
 public:
  /// An empty map follows the tables' `features`, or else has one feature for each table.
  Features(const std::vector<TableSpec>& tables, std::vector<int> feature_table_map);

  const std::vector<int>& table_map() const { return table_map_; }
  const std::vector<int>& dims() const { return dims_; }

  std::int64_t output_size(const JaggedView& batch) const;

  /// Gives the batch with the module's features in the module's order, and without the ids of
  /// `padding_idx`. Unless the batch came that way, it is rewritten into `room`.
  JaggedView arrange(Stream& stream, const JaggedView& batch, ArrangedBatch& room) const;
  /// Notes the keys of a batch that has been accepted. The first batch with keys names the
  /// features.
  void remember_keys(const JaggedView& batch);

 private:
  /// The keys by which the module's features are known in this batch.
  std::span<const std::string> keys_in(const JaggedView& batch) const;
  /// Where each of the module's features is in the batch. The list is empty if all are in place.
  std::vector<int> places_in(const JaggedView& batch) const;

  std::vector<int> table_map_;
  // The lists below have an entry for each feature.
  std::vector<int> dims_;
  std::vector<Pooling> poolings_;
  std::vector<std::optional<Row>> paddings_;
  std::vector<std::string> table_names_;
  std::vector<std::string> keys_;  ///< The keys, once the tables or a batch have named them.
  bool are_declared_;
};

/// Checks a feature map, and spells it out if it is empty.
std::vector<int> spelt_out(std::vector<int> feature_table_map,
                           const std::vector<TableSpec>& tables);

}  // namespace embsim
