#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

// The interfaces for a cache policy or an admission rule of your own; docs/how-to/policies.md has
// examples. Each simulated cache gets objects of its own, and different caches may run on different
// threads at once.

namespace embsim {

/// Stands for one row within one cache. Keys are small numbers from 0, so they can index an array.
/// A key is not the trace's id, and may differ between runs with different options.
using CacheKey = std::int32_t;

/// When a lookup is judged to hit or miss.
enum class Turn : std::uint8_t {
  lookup,  ///< After the lookup before it has been served.
  batch,   ///< Before any of its batch is served, as in FBGEMM's caches.
};

/// What every policy and admission rule is told about batches.
class BatchListener {
 public:
  virtual ~BatchListener() = default;

  /// Comes before a batch's other calls. Every key so far, this batch's too, is below `key_bound`.
  virtual void begin_batch(CacheKey /*key_bound*/) {}
  /// Comes after a batch's other calls, on the same thread, even if one of them has thrown.
  virtual void end_batch() noexcept {}
};

/// A cache policy that takes one lookup at a time.
class LookupPolicy : public BatchListener {
 public:
  /// Notes a lookup, and says whether its row has been inserted and not evicted since.
  virtual bool hit(CacheKey key) = 0;
  /// Says whether the row that has just missed may enter the cache.
  virtual bool admit(CacheKey /*key*/) { return true; }
  /// Removes a row and returns it. It is called only when the cache is full.
  virtual CacheKey evict() = 0;
  /// Adds the row that has just missed.
  virtual void insert(CacheKey key) = 0;
};

/// A cache policy that takes a whole batch at a time.
class BatchPolicy : public BatchListener {
 public:
  /// Takes a batch's lookups, with 1 in `hits` where the row was cached before the batch. All of
  /// those rows are then in the cache, beside the earlier ones. Returns the rows that are not to
  /// stay, each once, and enough of them that the rest fit.
  virtual std::vector<CacheKey> update(std::span<const CacheKey> keys,
                                       std::span<const std::uint8_t> hits) = 0;
};

/// Decides which missed rows may enter the cache of a `LookupPolicy`.
class AdmissionRule : public BatchListener {
 public:
  /// Notes a lookup, before the policy sees it.
  virtual void record(CacheKey key) = 0;
  /// Says whether the row that has just missed may enter the cache.
  virtual bool admit(CacheKey /*key*/) { return true; }
  /// Says whether an admitted row should replace the one that the policy evicts. If not, the victim
  /// stays until it loses to a later row, or until it is looked up and so inserted again.
  virtual bool prefer(CacheKey /*key*/, CacheKey /*victim*/) { return true; }
};

/// Your own policies and admission rules, by the names that a job's options may then give.
struct Plugins {
  /// Makes the object for one cache, which holds so many rows.
  template <class Interface>
  using Factory = std::function<std::unique_ptr<Interface>(std::int64_t rows)>;

  /// Adds a class that derives from one of the three interfaces. Its objects are made from the
  /// cache's rows and the `arguments`.
  template <class T, class... Arguments>
  void add(const std::string& name, const Arguments&... arguments) {
    const auto make = [=](std::int64_t rows) { return std::make_unique<T>(rows, arguments...); };
    if constexpr (std::derived_from<T, LookupPolicy>) {
      lookup_policies[name] = make;
    } else if constexpr (std::derived_from<T, BatchPolicy>) {
      batch_policies[name] = make;
    } else {
      admission_rules[name] = make;
    }
  }

  std::map<std::string, Factory<LookupPolicy>> lookup_policies{};
  std::map<std::string, Factory<BatchPolicy>> batch_policies{};
  std::map<std::string, Factory<AdmissionRule>> admission_rules{};
};

}  // namespace embsim
