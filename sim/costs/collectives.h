#pragma once

#include <array>
#include <cmath>
#include <filesystem>
#include <map>
#include <vector>

#include "core/names.h"

namespace embsim {

enum class Collective : std::uint8_t { all_to_all, all_reduce, reduce_scatter, all_gather };

template <>
inline constexpr auto kNames<Collective> =
    std::to_array<std::string_view>({"all_to_all", "all_reduce", "reduce_scatter", "all_gather"});

/// The ranks that take part in a collective together.
enum class Reach : std::uint8_t {
  all_ranks,
  within_hosts,  ///< Each host's ranks, with all hosts side by side.
  across_hosts,  ///< The ranks that have the same place in each host, with all places side by side.
};

/// One collective. A rank's bytes are those of its shards' side: what it hands to a reduction or
/// gets from a gather, and in an all-to-all the ids that it gets or the embeddings that it gives.
struct Transfer {
  Collective collective;
  Reach reach = Reach::all_ranks;
  double rank_bytes = 0;  ///< The most bytes of any rank.
  double host_bytes = 0;  ///< The most bytes of any host's ranks together.
  double all_bytes = 0;
};

/// A collective's time by the size of a rank's larger buffer. The root stands for NCCL's changes of
/// protocol, between the sizes that latency rules and those that bandwidth does.
struct CollectiveCurve {
  double us(double bytes) const {
    const double mib = bytes / (1 << 20);
    return latency_us + root_us * std::sqrt(mib) + mib_us * mib;
  }

  double latency_us = 0;
  double root_us = 0;
  double mib_us = 0;
};

/// The curves by collective, and by the number of GPUs within one host.
using CollectiveCurves = std::map<std::pair<Collective, int>, CollectiveCurve>;

struct CollectiveTime {
  Collective collective;
  int gpus;
  double bytes;
  double us;
  int gpus_per_host = gpus;
};

/// Reads CSV with op_name, nccl_dtype, num_gpus, message_size (in elements) and latency (in ms).
/// Measurements over several hosts also have gpus_per_host.
std::vector<CollectiveTime> read_collective_times(const std::filesystem::path& path);

/// The curves with no negative term that have the least sum of relative errors. Times over
/// several hosts take no part.
CollectiveCurves fit_collectives(const std::vector<CollectiveTime>& times);

}  // namespace embsim
