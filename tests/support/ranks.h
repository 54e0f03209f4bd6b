#pragma once

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <stdexcept>
#include <thread>

#include "embsim/communicator.h"

namespace embsim::test {

/// Ranks that are threads, so that ThreadSanitizer can follow them.
class ThreadRanks {
 public:
  /// Runs the job on each rank, and returns what they return. Catch's macros are not for other
  /// threads.
  template <class Job>
  static auto run(int ranks, const Job& job) {
    ThreadRanks all;
    std::vector<decltype(job(one_rank()))> results(ranks);
    std::vector<std::thread> threads;
    for (int rank = 0; rank < ranks; ++rank) {
      threads.emplace_back([&, rank] {
        try {
          Rank own(all, rank, ranks);
          results[rank] = job(own);
        } catch (...) {
          const std::lock_guard lock(all.mutex_);
          if (!all.failure_) all.failure_ = std::current_exception();
          all.changed_.notify_all();
        }
      });
    }
    for (std::thread& thread : threads) thread.join();
    if (all.failure_) std::rethrow_exception(all.failure_);
    return results;
  }

 private:
  class Rank final : public Communicator {
   public:
    Rank(ThreadRanks& all, int rank, int ranks) : all_(all), rank_(rank), ranks_(ranks) {}

    int rank() const override { return rank_; }
    int ranks() const override { return ranks_; }

    void all_to_all(Divided<const std::byte> sent, Divided<std::byte> received) override {
      for (int to = 0; to < ranks_; ++to)
        send(to, {sent.data + sent.starts[to], sent.data + sent.starts[to + 1]});
      for (int from = 0; from < ranks_; ++from) {
        const std::vector<std::byte> message = receive(from);
        if (std::ssize(message) != received.starts[from + 1] - received.starts[from])
          throw std::logic_error("the ranks disagree on a size");
        std::copy(message.begin(), message.end(), received.data + received.starts[from]);
      }
    }

    void send(int to, std::span<const std::byte> message) override {
      const std::lock_guard lock(all_.mutex_);
      all_.mail_[{rank_, to}].emplace_back(message.begin(), message.end());
      all_.changed_.notify_all();
    }

    std::vector<std::byte> receive(int from) override {
      std::unique_lock lock(all_.mutex_);
      auto& mail = all_.mail_[{from, rank_}];
      all_.changed_.wait(lock, [&] { return !mail.empty() || all_.failure_; });
      if (mail.empty()) throw std::runtime_error("another rank has failed");
      std::vector<std::byte> message = std::move(mail.front());
      mail.pop_front();
      return message;
    }

   private:
    ThreadRanks& all_;
    int rank_, ranks_;
  };

  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::pair<int, int>, std::deque<std::vector<std::byte>>> mail_;
  std::exception_ptr failure_;
};

}  // namespace embsim::test
