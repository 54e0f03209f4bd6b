#pragma once

#include <cstdint>
#include <string>

#include "embsim/sharding.h"
#include "experiments/cli/arguments.h"

// Options that several commands have.

namespace embsim::cli {

inline const Option csv_option{"csv", "FILE", "also write all the figures as CSV"};
inline const Option optimizer_option{"optimizer", "NAME",
                                     "whose state to count (default exact_row_wise_adagrad)"};

OptionGroup sharding_group();
ShardingOptions sharding_options(const Arguments& arguments);

/// A value of --budget, such as 20GiB, 1.5 GB or 4096.
std::int64_t parse_bytes(const std::string& text);

}  // namespace embsim::cli
