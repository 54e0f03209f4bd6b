#pragma once

#include <cstdint>
#include <string>

#include "app/cli/arguments.h"
#include "embsim/sharding.h"

// Options that several commands have.

namespace embsim::cli {

inline const Option csv_option{"csv", "FILE", "also write all the figures as CSV"};
inline const Option optimizer_option{"optimizer", "NAME",
                                     "whose state to count (default exact_row_wise_adagrad)"};

inline const Option timeline_option{"timeline", "FILE",
                                    "also write a timeline, as JSON for Perfetto"};
inline const Option plan_option{"plan", "PLAN",
                                "the sharding, placements and load factors that `plan` wrote"};
inline const Option postproc_option{
    "postproc", "A,B",
    "a chain from permute, truncate=N, hash, clamp, negatives=N,\nposition_weights, "
    "deduplicate"};

/// "on" or "off".
inline bool is_on(const std::string& word, const std::string& option) {
  return choose(word, std::to_array<std::string_view>({"off", "on"}), option) == 1;
}

OptionGroup sharding_group();
ShardingOptions sharding_options(const Arguments& arguments);

/// A value of --budget, such as 20GiB, 1.5 GB or 4096.
std::int64_t parse_bytes(const std::string& text);

}  // namespace embsim::cli
