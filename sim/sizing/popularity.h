#pragma once

#include <array>
#include <vector>

#include "sim/sizing/guesses.h"

namespace embsim {

/// How often a table's rows are used, if every batch draws them afresh.
struct Popularity {
  /// Rows that a batch is equally likely to use. It leaves out each with a chance of exp(-rate).
  struct Class {
    double rows;
    double rate;
  };

  /// The distinct rows of a batch that none of so many batches before it used.
  double misses(double batches) const;

  std::vector<Class> classes;
};

/// How many rows were used in none, one, two and so on of a trace's batches.
using RowsByUses = std::array<double, 9>;

/// Estimates the popularity of the rare rows, most of which the trace's `batches` never used. Rows
/// that nearly every batch uses are left out.
Guesses<Popularity> fit_popularity(RowsByUses seen, double batches);

}  // namespace embsim
