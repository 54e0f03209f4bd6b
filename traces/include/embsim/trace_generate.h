#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "embsim/types.h"

namespace embsim {

struct GenerateOptions {
  /// Empty, or "mlperf-dlrm-v2", which sets the tables and their bag lengths.
  std::string preset{};
  std::optional<int> tables{};            ///< 8 by default.
  std::optional<std::int64_t> rows{};     ///< 1,000,000 by default; with a preset, a cap.
  std::optional<std::int64_t> pooling{};  ///< Ids in each bag; 20 by default.
  int dim = 128;
  DType dtype = DType::fp32;

  std::int64_t batch_size = 2048;
  std::int64_t batches = 10;
  double zipf = 0;  ///< The exponent of the ids' popularity; 0 is uniform.
  /// If not 0, batches are variable: each feature has a random number of bags from each of these
  /// ranks, from one to that rank's share of the batch.
  int vbe_ranks = 0;
  bool weighted = false;  ///< Adds per-sample weights in [0, 1].
  std::uint64_t seed = 0;

  /// Called now and then with the share of the work that is done.
  std::function<void(double)> progress{};
};

void generate_trace(const GenerateOptions& options, const std::filesystem::path& output);

}  // namespace embsim
