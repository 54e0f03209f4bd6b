#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "embsim/error.h"
#include "traces/import/id_spelling.h"
#include "traces/import/import_plan.h"

// How a cell is read depends on its whole column. An import guesses from the first rows, surveys
// every cell as it reads, and starts again if the survey says that it guessed wrong.

namespace embsim {

/// What a column of times or sort keys has shown, by `cells::TimeSpelling`.
using TimeSurvey = std::array<Occurrences, cells::other + 1>;

/// What some rows have shown of all the columns that are read.
struct ColumnStats {
  explicit ColumnStats(const ImportPlan& plan) : tables(plan.tables.size()) {}
  void merge(const ColumnStats& later);

  std::int64_t rows = 0;
  std::int64_t empty_rows = 0;
  std::vector<IdSurvey> tables;
  TimeSurvey timestamps, sort_keys;
  Occurrences empty_bag_keys;
  std::optional<int> dense_features;  ///< In the first row.
  /// The first error that stands only if the inferred schema does.
  std::optional<Error> fault;
};

/// All that a survey decides about how cells are read.
struct InferredSchema {
  InferredSchema(const ImportPlan& plan, const ColumnStats& survey);

  TraceSchema schema;
  std::vector<IdSpelling> spellings;  ///< By table.
  bool timestamps_day_first;
  bool sort_keys_day_first;
  bool sorts_text;

  bool operator==(const InferredSchema&) const = default;
};

/// Throws where the survey of the whole input shows that to be ambiguous or damaged. Adds a note on
/// whatever may surprise the user.
void review(const ImportPlan& plan, const ColumnStats& survey, std::vector<std::string>& notes);

}  // namespace embsim
