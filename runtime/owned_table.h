#pragma once

#include "embsim/backward.h"
#include "embsim/embedding.h"

namespace embsim {

/// A table's rows and optimizer state, where its placement puts them. As in FBGEMM, a cached
/// table's state is not cached: it lies on the device if it is one value a row, and else on the
/// host.
class OwnedTable {
 public:
  /// A row's first weights depend on the seed, the table's number and the row alone.
  OwnedTable(Stream& stream, const TableSpec& spec, int number, const Optimizer& optimizer);

  static std::int64_t bytes(const TableSpec& spec, OptimizerType optimizer);

  const TrainedTable& view() const { return view_; }
  /// Throws before it changes anything.
  void load(Stream& stream, const StoredTable& values) const;

 private:
  Buffer<std::byte> weights_;
  Buffer<float> momentum1_;
  Buffer<float> momentum2_;
  TrainedTable view_;
};

}  // namespace embsim
