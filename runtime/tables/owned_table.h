#pragma once

#include "core/portable/buckets.h"
#include "core/portable/random.h"
#include "embsim/backward.h"
#include "embsim/embedding.h"

namespace embsim {

/// Where a module's table lies within the model's.
struct TableSlice {
  int number;  ///< The table's place among the model's.
  RowRange rows;
  int first_column = 0;
};

/// The seed of the first weights of a module's table `index`, which is table `number` of the model.
template <class Options>
std::uint64_t weights_seed(const Options& options, int index, int number) {
  return options.table_seeds.empty() ? Random(options.optimizer.seed, number).next()
                                     : Random(options.table_seeds[index], 0).next();
}

/// A table's rows and optimizer state, where its placement puts them. As in FBGEMM, a cached
/// table's state is not cached: it lies on the device if it is one value a row, and else on the
/// host.
class OwnedTable {
 public:
  /// A row's first weights depend on the table's `weights_seed` and the row's place in the whole
  /// table alone.
  OwnedTable(Stream& stream, const TableSpec& spec, const TableSlice& slice,
             OptimizerType optimizer, std::uint64_t seed);

  static std::int64_t row_bytes(const TableSpec& spec, OptimizerType optimizer);
  /// How far from 0 the first weights lie.
  static float init_range(const TableSpec& spec);

  /// A part with no rows still has room for the row 0 that the bounds check repairs to.
  std::int64_t allocated_rows() const { return std::max<std::int64_t>(rows_.count, 1); }

  /// Where these rows lie in the whole table.
  const RowRange& rows() const { return rows_; }
  std::uint64_t seed() const { return seed_; }
  const TrainedTable& view() const { return view_; }
  /// Replaces the rows, and any state that is given. Bad values throw before anything changes.
  void load(Stream& stream, const StoredTable& values) const;

 private:
  RowRange rows_;
  std::uint64_t seed_;
  Buffer<std::byte> weights_;
  Buffer<float> momentum1_;
  Buffer<float> momentum2_;
  TrainedTable view_;
};

}  // namespace embsim
