#pragma once

#include <cstdint>

#include "core/id_numbering.h"

namespace embsim {

/// A key's place in whichever `KeyList` it is in, and a value for the policy's own use.
struct KeyLink {
  IdOrdinal before;
  IdOrdinal after;
  std::int32_t state;
};

/// A queue of keys from which any can leave. Lists may share links, if no key is in two at once.
class KeyList {
 public:
  using Links = HugeVector<KeyLink>;

  std::int64_t size() const { return size_; }
  bool empty() const { return size_ == 0; }

  void push_back(Links& links, IdOrdinal key) {
    links[key].before = back_;
    links[key].after = kNone;
    (back_ == kNone ? front_ : links[back_].after) = key;
    back_ = key;
    ++size_;
  }

  void erase(Links& links, IdOrdinal key) {
    const KeyLink link = links[key];
    (link.before == kNone ? front_ : links[link.before].after) = link.after;
    (link.after == kNone ? back_ : links[link.after].before) = link.before;
    --size_;
  }

  IdOrdinal pop_front(Links& links) {
    const IdOrdinal key = front_;
    erase(links, key);
    return key;
  }

 private:
  static constexpr IdOrdinal kNone = -1;

  IdOrdinal front_ = kNone;
  IdOrdinal back_ = kNone;
  std::int64_t size_ = 0;
};

}  // namespace embsim
