#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <span>
#include <vector>

#include "embsim/types.h"
#include "embsim/view.h"
#include "sim/sizing/popularity.h"

// What a long run would ask of an LRU cache, from a short trace. The cache holds the rows of the
// last so many batches, and a batch misses the rows that none of those used (Denning, 1968).
// docs/explanation/steady-state.md has the method and its errors.

namespace embsim {

/// A steady state counts as measured if at least this share of the trace's lookups shows it.
inline constexpr double kLeastMeasuredShare = 0.25;

/// How the distinct rows of a table or a shard grow with the batches. Windows that fit in the trace
/// are measured, and longer ones are extrapolated.
class Footprint {
 public:
  /// The distinct rows in so many consecutive batches.
  double rows(double batches, Guess guess = Guess::likely) const;
  /// The distinct rows of a batch that none of so many batches before it used.
  double misses(double batches, Guess guess = Guess::likely) const;

 private:
  friend class FootprintCounter;

  struct Point {
    double batches = 0;
    double rows = 0;
    double misses = 0;
  };

  Point at(double batches, Guess guess) const;

  Guesses<std::vector<Point>> points_;
};

/// Measures a footprint in bounded memory, from a sample of the rows that is chosen by their hash.
class FootprintCounter {
 public:
  /// At most `height` different rows can come. The id `pruned` stands for no row.
  explicit FootprintCounter(std::int64_t height, Row pruned = kPruned);

  /// About the memory of a counter that has met so many distinct rows.
  static double bytes(double rows);

  /// Counts the next batch. Pruned ids are skipped.
  void add_batch(View<const Row> rows);
  /// Counts a piece of a batch, such as one feature's rows. `end_batch` follows the last piece.
  void add(View<const Row> rows);
  void end_batch() { ++batches_; }
  Footprint finish() const;

 private:
  struct Uses {
    std::int32_t first_batch;
    std::int32_t last_batch = -1;
    std::int32_t batches = 0;
    std::int32_t lookups = 0;
  };

  /// What the trace has for a span of window lengths.
  struct Bin {
    double rows = 0;     ///< The uses of a row after so many batches without it.
    double lookups = 0;  ///< The lookups of the batches that have so many before them.
  };

  std::vector<Footprint::Point> measured() const;
  Guesses<Popularity> popularity() const;
  Guesses<double> turnover() const;

  double height_;
  Row pruned_;
  std::int32_t batches_ = 0;
  int halvings_ = 0;  ///< How often the sample has been halved.
  absl::flat_hash_map<Row, Uses> sample_;
  std::vector<Bin> bins_;
};

/// The batches in which shards use so many distinct rows between them, or infinity if they never
/// do.
double batches_to_use(std::span<const Footprint* const> shards, double rows,
                      Guess guess = Guess::likely);

/// Each shard's distinct misses in a batch, once they share an LRU cache of so many lines that has
/// long been running. The cache has sets of so many `ways`, or with 0 is fully associative. It
/// takes a batch's lookups all at once, or else one after another.
std::vector<double> steady_misses(std::span<const Footprint* const> shards, double lines,
                                  int ways = 0, Guess guess = Guess::likely, bool by_batch = true);

}  // namespace embsim
