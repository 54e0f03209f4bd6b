#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "embsim/types.h"

namespace embsim {

/// The stable hash of an id that is not a 64-bit number: FNV-1a over its bytes, then fmix64.
RawId hash_id(std::string_view text);

/// How one table's ids are spelt. It sees every cell before it reads any, because "10" is ten among
/// decimals, sixteen among hex ids, and a word among words.
class IdSpelling {
 public:
  enum class Kind : std::uint8_t { decimal, hex, text };

  /// A cell that the user should be pointed to.
  struct Example {
    std::string cell;
    std::string place;
  };

  /// Takes note of a cell that is not empty. `place()` is called only for cells that become
  /// examples.
  template <class Place>
  void see(std::string_view cell, const Place& place) {
    if (Example* example = classify(cell)) *example = {std::string(cell), place()};
  }

  Kind kind() const;
  /// Whether every id is a decimal in [0, 2^62), and so can be its own row.
  bool fits_identity() const { return decimals_ == cells_ && !negative_ && !beyond_rows_; }
  /// The first cell that is no decimal, if most are.
  const Example* odd_one_out() const;
  /// A cell such as 1.23E+18 among decimals, whose last digits a spreadsheet has dropped.
  const Example* lost_digits() const;
  /// A cell such as "[1, 2]" or 1|2, if all are decimals or lists of them.
  const Example* list_of_ids() const;
  /// The largest id, if it would make an identity table of far more rows than there are cells.
  std::optional<std::int64_t> outsized_id() const;

  struct Id {
    RawId value;
    bool hashed;
  };
  /// The id in a cell that it has seen.
  Id read(std::string_view cell) const;

 private:
  /// Counts the cell, and returns the example that it is the first of, if any.
  Example* classify(std::string_view cell);

  std::int64_t cells_ = 0;
  std::int64_t decimals_ = 0;
  std::int64_t hexes_ = 0;
  std::int64_t scientific_ = 0;
  std::int64_t lists_ = 0;
  std::uint64_t largest_ = 0;
  bool negative_ = false;
  bool beyond_rows_ = false;
  Example first_other_;
};

}  // namespace embsim
