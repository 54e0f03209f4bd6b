#pragma once

#include <bit>
#include <cstdint>
#include <vector>

#include "core/base/huge_pages.h"

namespace embsim {

/// Counts the set bits before any position, in constant time.
class BitRanks {
 public:
  /// Counts from `first_word` on. The words must outlive this object.
  explicit BitRanks(const HugeVector<std::uint64_t>& words, std::size_t first_word = 0)
      : words_(words), first_word_(first_word) {
    for (std::size_t w = first_word; w < words.size(); ++w)
      sums_.push_back(sums_.back() + std::popcount(words[w]));
  }

  std::int64_t total() const { return sums_.back(); }
  std::uint32_t before(std::uint64_t bit) const {
    return sums_[bit / 64 - first_word_] +
           std::popcount(words_[bit / 64] & ((std::uint64_t{1} << bit % 64) - 1));
  }

 private:
  const HugeVector<std::uint64_t>& words_;
  std::size_t first_word_;
  std::vector<std::uint32_t> sums_{0};
};

}  // namespace embsim
