#pragma once

#include <algorithm>
#include <cstring>
#include <vector>

#include "core/id_numbering.h"
#include "core/portable/element_math.h"
#include "embsim/cache.h"

namespace embsim::simd {

/// Where a directory keeps each set in its arrays: at the set's own number, or in a sparse one, in
/// the order that ids first fall in them.
class SetPlaces {
 public:
  explicit SetPlaces(const CacheConfig& config)
      : sparse_(config.sparse),
        set_of_(config.sets),
        sets_(config.sets),
        room_(sparse_ ? 1 : sets_),
        numbering_(IdNumbering::below(sets_)) {}

  /// The sets for which the arrays must have room.
  std::int64_t room() const { return room_; }

  /// The place of an id's set. In a sparse directory, `add` must have seen the id.
  std::int32_t operator()(LinearId id) const {
    return sparse_ ? numbering_.find(set_of_(id)) : set_of_(id);
  }

  /// Gives the ids' sets their places, and returns whether `room` has grown.
  template <class Id>
  bool add(View<const Id> ids) {
    if (!sparse_) return false;
    numbers_.resize(ids.size());
    places_.resize(ids.size());
    std::ranges::transform(ids, numbers_.begin(),
                           [&](Id id) { return set_of_(static_cast<LinearId>(id)); });
    numbering_.number(numbers_, places_.data());
    if (numbering_.size() <= room_) return false;
    room_ = std::min(sets_, std::int64_t{numbering_.size()} * 3 / 2);
    return true;
  }
  /// By id of the last `add`, in a sparse directory.
  const std::vector<IdOrdinal>& added() const { return places_; }

 private:
  bool sparse_;
  SetHash set_of_;
  std::int64_t sets_;
  std::int64_t room_;
  IdNumbering numbering_;
  std::vector<std::int64_t> numbers_;
  std::vector<IdOrdinal> places_;
};

/// Lengthens an array of the host, and fills the new elements with `byte`.
template <class T>
void extend(const Backend& backend, Buffer<T>& array, std::int64_t size, std::uint8_t byte) {
  Buffer<T> longer(backend, size);
  std::copy_n(array.data(), array.size(), longer.data());
  std::memset(longer.data() + array.size(), byte, (size - array.size()) * sizeof(T));
  array = std::move(longer);
}

}  // namespace embsim::simd
