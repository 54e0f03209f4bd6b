#pragma once

#include <cstdint>

#include "core/id_numbering.h"

namespace embsim {

/// An ordinal's place in whichever `OrdinalList` it is in, and a value for the policy's own use.
struct OrdinalLink {
  IdOrdinal before;
  IdOrdinal after;
  std::int32_t state;
};

/// A queue of ordinals from which any can leave. Lists may share links, if no ordinal is in two at
/// once.
class OrdinalList {
 public:
  using Links = HugeVector<OrdinalLink>;

  std::int64_t size() const { return size_; }
  bool empty() const { return size_ == 0; }

  void push_back(Links& links, IdOrdinal ordinal) {
    links[ordinal].before = back_;
    links[ordinal].after = kNone;
    (back_ == kNone ? front_ : links[back_].after) = ordinal;
    back_ = ordinal;
    ++size_;
  }

  void erase(Links& links, IdOrdinal ordinal) {
    const OrdinalLink link = links[ordinal];
    (link.before == kNone ? front_ : links[link.before].after) = link.after;
    (link.after == kNone ? back_ : links[link.after].before) = link.before;
    --size_;
  }

  IdOrdinal pop_front(Links& links) {
    const IdOrdinal ordinal = front_;
    erase(links, ordinal);
    return ordinal;
  }

 private:
  static constexpr IdOrdinal kNone = -1;

  IdOrdinal front_ = kNone;
  IdOrdinal back_ = kNone;
  std::int64_t size_ = 0;
};

}  // namespace embsim
