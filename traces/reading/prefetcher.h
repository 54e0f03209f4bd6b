#pragma once

#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

namespace embsim {

/// Makes numbered items on several threads, a few ahead, and hands them over in order.
template <class Item>
class Prefetcher {
 public:
  Prefetcher(std::function<void(std::int64_t, Item&)> make, std::int64_t first, int depth,
             int workers)
      : make_(std::move(make)), ring_(depth), taken_(first), started_(first) {
    while (std::ssize(workers_) < workers)
      workers_.emplace_back([this](const std::stop_token& stop) { work(stop); });
  }

  /// Swaps the next item into `item`, whose memory is reused. If making that item failed, this call
  /// and every later one throws the error.
  void take(Item& item) {
    std::unique_lock lock(mutex_);
    Place& place = ring_[taken_ % ring_.size()];
    changed_.wait(lock, [&] { return place.ready; });
    if (place.failure) std::rethrow_exception(place.failure);
    std::swap(item, place.item);
    place.ready = false;
    ++taken_;
    changed_.notify_all();
  }

 private:
  struct Place {
    Item item;
    std::exception_ptr failure;
    bool ready = false;
  };

  void work(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (changed_.wait(lock, stop, [&] { return started_ < taken_ + std::ssize(ring_); }) &&
           !stop.stop_requested()) {
      const std::int64_t number = started_++;
      Place& place = ring_[number % ring_.size()];
      lock.unlock();
      try {
        make_(number, place.item);
      } catch (...) {
        place.failure = std::current_exception();
      }
      lock.lock();
      place.ready = true;
      changed_.notify_all();
    }
  }

  std::function<void(std::int64_t, Item&)> make_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::vector<Place> ring_;
  std::int64_t taken_, started_;
  std::vector<std::jthread> workers_;
};

}  // namespace embsim
