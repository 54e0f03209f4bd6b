#pragma once

// FIFO, LRU and SIEVE as a user would write them.

#include <embsim/policy.h>

#include <deque>
#include <list>
#include <unordered_map>
#include <unordered_set>

namespace example {

using embsim::CacheKey;

class Fifo : public embsim::LookupPolicy {
 public:
  explicit Fifo(std::int64_t /*rows*/) {}

  bool hit(CacheKey key) override { return cached_.contains(key); }

  CacheKey evict() override {
    const CacheKey key = queue_.front();
    queue_.pop_front();
    cached_.erase(key);
    return key;
  }

  void insert(CacheKey key) override {
    queue_.push_back(key);
    cached_.insert(key);
  }

 private:
  std::deque<CacheKey> queue_;
  std::unordered_set<CacheKey> cached_;
};

class Lru : public embsim::LookupPolicy {
 public:
  explicit Lru(std::int64_t /*rows*/) {}

  bool hit(CacheKey key) override {
    const auto found = places_.find(key);
    if (found != places_.end()) order_.splice(order_.end(), order_, found->second);
    return found != places_.end();
  }

  CacheKey evict() override {
    const CacheKey key = order_.front();
    order_.pop_front();
    places_.erase(key);
    return key;
  }

  void insert(CacheKey key) override { places_[key] = order_.insert(order_.end(), key); }

 private:
  std::list<CacheKey> order_;
  std::unordered_map<CacheKey, std::list<CacheKey>::iterator> places_;
};

class Sieve : public embsim::LookupPolicy {
 public:
  explicit Sieve(std::int64_t /*rows*/) {}

  bool hit(CacheKey key) override {
    const auto found = visited_.find(key);
    if (found != visited_.end()) found->second = true;
    return found != visited_.end();
  }

  CacheKey evict() override {
    for (;; ++hand_) {
      if (hand_ == order_.end()) hand_ = order_.begin();
      if (!visited_[*hand_]) break;
      visited_[*hand_] = false;
    }
    const CacheKey key = *hand_;
    hand_ = order_.erase(hand_);
    visited_.erase(key);
    return key;
  }

  void insert(CacheKey key) override {
    order_.push_back(key);
    visited_[key] = false;
  }

 private:
  std::list<CacheKey> order_;
  std::list<CacheKey>::iterator hand_ = order_.end();
  std::unordered_map<CacheKey, bool> visited_;
};

}  // namespace example
