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

/// What a column of times or sort keys has shown, by `cells::Spelling`.
struct MomentSurvey {
  cells::Occurrences& operator[](cells::Spelling how) { return by_spelling[static_cast<int>(how)]; }
  const cells::Occurrences& operator[](cells::Spelling how) const {
    return by_spelling[static_cast<int>(how)];
  }
  std::array<cells::Occurrences, 6> by_spelling;
};

struct ColumnStats {
  explicit ColumnStats(const ImportPlan& plan)
      : tables(plan.tables.size()), absent(plan.fields.size(), true) {}
  void merge(const ColumnStats& later);

  std::int64_t rows = 0;
  std::int64_t empty_rows = 0;
  std::vector<IdSurvey> tables;
  MomentSurvey timestamps, sort_keys;
  cells::Occurrences empty_bag_keys;
  std::optional<int> dense_features;  ///< In the first row.
  std::vector<bool> absent;           ///< By field: no row of the block has had its key.
  /// The first error that stands only if the reading does.
  std::optional<Error> fault;
};

/// All that a survey decides.
struct InferredSchema {
  /// The one that the survey calls for.
  InferredSchema(const ImportPlan& plan, const ImportOptions& options, const ColumnStats& survey);

  TraceSchema schema;
  std::vector<IdSpelling> spellings;
  bool timestamps_day_first;
  bool sort_keys_day_first;
  bool sorts_text;

  bool operator==(const InferredSchema&) const = default;
};

/// Throws where the survey of the whole input shows it to be ambiguous or damaged. Returns what may
/// surprise the user.
std::vector<std::string> review(const ImportPlan& plan, const ImportOptions& options,
                                const ColumnStats& survey);

}  // namespace embsim
