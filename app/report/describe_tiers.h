#pragma once

#include <string>
#include <vector>

#include "app/report/document.h"
#include "embsim/tiers.h"

namespace embsim::report {

/// Explains a table of tiers.
inline constexpr const char* kTierLegend =
    "Each tier is asked, once in a batch, for the rows that the one above it lacks. A row that the "
    "last tier lacks is new.";

/// A table of tiers, whose rows begin with the given columns.
Table tier_table(std::vector<std::string> header);
/// Adds a row for each tier, with its counts over so many batches. Only the first has the `labels`.
void add_tier_rows(Table& table, const std::vector<std::string>& labels,
                   const std::vector<TierCounts>& tiers, std::int64_t batches);

}  // namespace embsim::report
