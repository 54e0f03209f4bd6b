#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "embsim/fields.h"
#include "embsim/types.h"

namespace embsim {

struct GenerateOptions {
  /// Empty; "mlperf-dlrm-v2", which sets the tables and their bag lengths; or "meta-2021" or
  /// "meta-2022", one table whose ids are reused as in Meta's data sets.
  std::string preset{};
  std::optional<int> tables{};            ///< The number of tables; 8 by default.
  std::optional<std::int64_t> rows{};     ///< A table's rows; 10^6 by default. For MLPerf, a cap.
  std::optional<std::int64_t> pooling{};  ///< Ids in each bag; 20 by default.
  int dim = 128;
  DType dtype = DType::fp32;

  std::int64_t batch_size = 2048;
  std::int64_t batches = 10;
  double zipf = 0;  ///< The exponent of the ids' popularity; 0 is uniform.
  /// The share of the places in the order of popularity that go to other rows in each batch.
  double drift = 0;
  /// The share of the ids that give way to new ones in each batch. New ids fold into the table by
  /// modulo.
  double new_ids = 0;
  /// If not 0, batches are variable: each feature has a random number of bags from each of these
  /// ranks, from one to that rank's share of the batch.
  int vbe_ranks = 0;
  bool weighted = false;  ///< Adds per-sample weights in [0, 1].
  std::uint64_t seed = 0;

  /// Called now and then with the share of the work that is done.
  std::function<void(double)> progress{};
  /// Replace the output even if embsim did not write it as a trace.
  bool overwrite = false;
};
Fields fields_of(GenerateOptions& options);

struct GenerateResult {
  std::vector<std::string> warnings{};
};

GenerateResult generate_trace(const GenerateOptions& options, const std::filesystem::path& output);

}  // namespace embsim
