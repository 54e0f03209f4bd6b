#pragma once

#include <algorithm>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "core/portable/buckets.h"
#include "embsim/communicator.h"

// Collectives on typed values, all made of the communicator's all-to-all. Sums go in the order of
// the ranks, so they do not depend on the MPI library or on timing.

namespace embsim {

/// Adds up `size_of_part` over the parts.
std::int64_t total_of(const auto& parts, const auto& size_of_part) {
  std::int64_t total = 0;
  for (const auto& part : parts) total += std::invoke(size_of_part, part);
  return total;
}

/// One side of an all-to-all: some values for each rank, end to end. One more part may follow those
/// of the ranks, for values that take no part in the collective. The buffer's memory only grows.
template <class T>
class AllToAllBuffer {
 public:
  /// Gives each rank room for `size_of_rank(rank)` values, which are left unspecified.
  template <class SizeOf>
  void resize(int ranks, const SizeOf& size_of_rank) {
    starts_.resize(ranks + 1);
    for (int rank = 0; rank < ranks; ++rank)
      starts_[rank + 1] = starts_[rank] + size_of_rank(rank) * sizeof(T);
    values_.resize(std::max(values_.size(), starts_.back() / sizeof(T)));
  }

  std::span<T> operator[](int rank) {
    return {values_.data() + starts_[rank] / sizeof(T),
            values_.data() + starts_[rank + 1] / sizeof(T)};
  }

  /// Sends each rank its values, and copies any further part. `received` has been sized, and this
  /// buffer's values are unspecified afterwards. Returns the bytes that were for the ranks.
  std::int64_t exchange(Communicator& ranks, AllToAllBuffer& received) {
    const int count = ranks.ranks();
    if (count == 1) {
      values_.swap(received.values_);
    } else {
      ranks.all_to_all(
          {reinterpret_cast<const std::byte*>(values_.data()), std::span(starts_).first(count + 1)},
          {reinterpret_cast<std::byte*>(received.values_.data()),
           std::span(received.starts_).first(count + 1)});
      if (starts_.back() > starts_[count])
        std::ranges::copy((*this)[count], received[count].begin());
    }
    return starts_[count];
  }

 private:
  std::vector<T> values_;
  std::vector<std::int64_t> starts_{0};  ///< Where each rank's values start, in bytes.
};

/// Sends each rank its values, of any number. Returns what came, by rank.
template <class T>
std::vector<std::vector<T>> all_to_all(Communicator& ranks, const std::vector<std::vector<T>>& to) {
  const int count = ranks.ranks();
  AllToAllBuffer<std::int64_t> own_sizes, sizes;
  for (auto* buffer : {&own_sizes, &sizes}) buffer->resize(count, [](int /*rank*/) { return 1; });
  for (int rank = 0; rank < count; ++rank) own_sizes[rank][0] = std::ssize(to[rank]);
  AllToAllBuffer<T> sent, received;
  sent.resize(count, [&](int rank) { return own_sizes[rank][0]; });
  for (int rank = 0; rank < count; ++rank) std::ranges::copy(to[rank], sent[rank].begin());
  own_sizes.exchange(ranks, sizes);
  received.resize(count, [&](int rank) { return sizes[rank][0]; });
  sent.exchange(ranks, received);
  std::vector<std::vector<T>> result;
  for (int rank = 0; rank < count; ++rank)
    result.emplace_back(received[rank].begin(), received[rank].end());
  return result;
}

inline std::vector<std::string> all_gather(Communicator& ranks, std::string_view text) {
  std::vector<std::string> texts;
  const std::vector<char> sent(text.begin(), text.end());
  for (const auto& own : all_to_all(ranks, std::vector(ranks.ranks(), sent)))
    texts.emplace_back(own.begin(), own.end());
  return texts;
}

/// Sums arrays of one length over all ranks: each sums a part, and hands it round.
template <class T>
class AllReduce {
 public:
  void operator()(Communicator& ranks, std::span<T> values) {
    const int count = ranks.ranks();
    if (count == 1) return;
    const EvenSplit split{std::ssize(values), count};
    const auto part = [&](int rank) { return values.subspan(split.first(rank), split.size(rank)); };
    whole_.resize(count, [&](int rank) { return split.size(rank); });
    own_.resize(count, [&](int /*rank*/) { return split.size(ranks.rank()); });
    for (int rank = 0; rank < count; ++rank) std::ranges::copy(part(rank), whole_[rank].begin());
    whole_.exchange(ranks, own_);
    for (int rank = 1; rank < count; ++rank)
      std::ranges::transform(own_[0], own_[rank], own_[0].begin(), std::plus());
    for (int rank = 1; rank < count; ++rank) std::ranges::copy(own_[0], own_[rank].begin());
    own_.exchange(ranks, whole_);
    for (int rank = 0; rank < count; ++rank) std::ranges::copy(whole_[rank], part(rank).begin());
  }

 private:
  AllToAllBuffer<T> whole_, own_;
};

template <class T>
T sum_over(Communicator& ranks, T value) {
  AllReduce<T>()(ranks, {&value, 1});
  return value;
}

}  // namespace embsim
