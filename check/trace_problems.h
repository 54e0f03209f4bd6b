#pragma once

#include <memory>
#include <string>
#include <vector>

#include "check/ops/cache_directory.h"
#include "check/ops/forward.h"
#include "embsim/linearize.h"
#include "embsim/trace.h"

namespace embsim {

/// Turns a trace's batches into problems for every operator, on tables of random values.
class TraceProblems {
 public:
  /// Adds to `notes` if it has to depart from the trace's tables.
  TraceProblems(TraceReader& trace, std::uint64_t seed, std::vector<std::string>& notes);

  /// The caches carry over from batch to batch, so take them in order.
  std::vector<std::unique_ptr<Problem>> of_batch(std::int64_t index);

 private:
  /// The features that one forward call can serve.
  using Group = std::vector<int>;

  void make_tables(std::vector<std::string>& notes);
  void make_caches(std::vector<std::string>& notes);
  void group_features();
  const TableSpec& table_of(int feature) const;
  ForwardInputs lookup_of(const Group& group, std::int64_t index) const;

  TraceReader& trace_;
  CacheSpace space_;
  Random random_;
  std::vector<std::shared_ptr<CheckDirectories>> caches_;
  std::shared_ptr<CheckTables> tables_ = std::make_shared<CheckTables>();
  std::vector<std::int64_t> rows_kept_;
  std::vector<Group> groups_;
  TraceBatch batch_;
};

}  // namespace embsim
