#include "core/id_numbering.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <utility>

#include "core/portable/element_math.h"
#include "embsim/error.h"

namespace embsim {
namespace {

/// A run's places are all requested from memory before the first is read.
constexpr std::int64_t kRun = 64;
constexpr std::size_t kFirstSlots = 4 * kRun;

}  // namespace

IdNumbering IdNumbering::below(std::int64_t span) {
  IdNumbering numbering;
  numbering.span_ = span;
  return numbering;
}

void IdNumbering::number(View<const std::int64_t> ids, IdOrdinal* ordinals) {
  if (ids.size() > std::numeric_limits<IdOrdinal>::max() - size_) {
    throw Error("ids", "may have 2^31 distinct ones or more, which are too many to number",
                "fold them with `ids=modulo` and `rows`");
  }
  if (by_id_.empty()) {
    number_by_hash(ids, ordinals);
  } else {
    number_by_array(ids, ordinals);
  }
}

// New and known ids mix at random, so this chooses by arithmetic.
void IdNumbering::number_by_array(View<const std::int64_t> ids, IdOrdinal* ordinals) {
  IdOrdinal* by_id = by_id_.data();
  IdOrdinal size = size_;
  for (std::int64_t i = 0; i < ids.size(); ++i) {
    if (i + kRun < ids.size()) __builtin_prefetch(by_id + ids[i + kRun], 1);
    IdOrdinal& entry = by_id[ids[i]];
    const IdOrdinal is_new = (entry - 1) >> 31;  // All ones or all zeros.
    size -= is_new;
    entry |= size & is_new;
    ordinals[i] = entry - 1;
  }
  size_ = size;
}

void IdNumbering::number_by_hash(View<const std::int64_t> ids, IdOrdinal* ordinals) {
  std::array<std::size_t, kRun> homes{};
  for (std::int64_t first = 0; first < ids.size(); first += kRun) {
    const std::int64_t count = std::min(kRun, ids.size() - first);
    if (2 * (size_ + count) > std::ssize(slots_)) grow();
    if (!by_id_.empty())
      return number_by_array(ids.subview(first, ids.size() - first), ordinals + first);
    Slot* slots = slots_.data();
    const std::size_t mask = slots_.size() - 1;
    for (std::int64_t i = 0; i < count; ++i) {
      homes[i] = fmix64(ids[first + i]) >> shift_;
      __builtin_prefetch(slots + homes[i], 1);
    }
    IdOrdinal size = size_;
    for (std::int64_t i = 0; i < count; ++i) {
      const std::int64_t id = ids[first + i];
      std::size_t at = homes[i];
      while (slots[at].id != id && slots[at].ordinal_plus_one != 0) at = (at + 1) & mask;
      if (slots[at].ordinal_plus_one == 0) slots[at] = {id, ++size};
      ordinals[first + i] = slots[at].ordinal_plus_one - 1;
    }
    size_ = size;
  }
}

IdOrdinal IdNumbering::find(std::int64_t id) const {
  if (!by_id_.empty()) return by_id_[id] - 1;
  if (slots_.empty()) return -1;
  std::size_t at = fmix64(id) >> shift_;
  while (slots_[at].id != id && slots_[at].ordinal_plus_one != 0)
    at = (at + 1) & (slots_.size() - 1);
  return slots_[at].ordinal_plus_one - 1;
}

// The hash's top bits choose the slot, so this writes in much the order that it reads.
void IdNumbering::grow() {
  const std::size_t count = std::max(kFirstSlots, 2 * slots_.size());
  if (span_ > 0 && std::cmp_less_equal(span_, count * sizeof(Slot) / sizeof(IdOrdinal)))
    return move_to_array();
  HugeVector<Slot> larger(count);
  shift_ = std::countl_zero(larger.size() - 1);
  for (const Slot& slot : slots_) {
    if (slot.ordinal_plus_one == 0) continue;
    std::size_t at = fmix64(slot.id) >> shift_;
    while (larger[at].ordinal_plus_one != 0) at = (at + 1) & (larger.size() - 1);
    larger[at] = slot;
  }
  slots_ = std::move(larger);
}

void IdNumbering::move_to_array() {
  by_id_.resize(span_);
  for (const Slot& slot : std::exchange(slots_, {})) {
    if (slot.ordinal_plus_one != 0) by_id_[slot.id] = slot.ordinal_plus_one;
  }
}

std::vector<std::int64_t> IdNumbering::ids() const {
  std::vector<std::int64_t> ids(size_);
  for (const Slot& slot : slots_) {
    if (slot.ordinal_plus_one != 0) ids[slot.ordinal_plus_one - 1] = slot.id;
  }
  for (std::int64_t id = 0; id < std::ssize(by_id_); ++id) {
    if (by_id_[id] != 0) ids[by_id_[id] - 1] = id;
  }
  return ids;
}

}  // namespace embsim
