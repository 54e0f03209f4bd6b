#include "runtime/tables/kv/cached_eviction.h"

#include <absl/container/flat_hash_set.h>

#include <cmath>
#include <functional>
#include <queue>
#include <tuple>

#include "core/ops/operator_table.h"
#include "core/staging.h"

// The backend judges the rows in the pool, and the host those in the store. The store may also have
// a stale copy of a row in the pool, which must neither count nor outlive that row. So the host
// asks the directory about each key that it scans, and afterwards erases the stale copies of the
// rows that have gone. For the oldest rows, the store's candidates are sent to the backend, and
// compete with the pool's rows there.

namespace embsim {
namespace {

/// How many of the store's keys the directory is asked about at once.
constexpr std::size_t kKeysAtOnce = 1 << 18;

using Seniority = std::tuple<std::int64_t, int, RawId>;

double norm_of(Record record, const RecordLayout& layout) {
  double squares = 0;
  for (int c = 0; c < layout.dim; ++c) squares += std::pow(double{record.weight(layout, c)}, 2);
  return std::sqrt(squares);
}

/// Says which of these keys, on the host, have their rows in the pool.
std::vector<bool> are_in_pool(Stream& stream, const CacheAndStore& rows,
                              View<const TableKey> keys) {
  const std::int64_t lines = rows.directory.config().sets * kCacheWays;
  absl::flat_hash_set<std::pair<int, RawId>> in_pad;
  for (const TableKey& tag : to_host(stream, rows.pool.tags().subview(lines, rows.pad_rows)))
    if (tag.valid != 0) in_pad.emplace(tag.table, tag.key);
  std::vector<bool> found = rows.directory.contains(stream, keys);
  for (std::int64_t i = 0; i < keys.size(); ++i)
    found[i] = found[i] || in_pad.contains(std::pair(keys[i].table, keys[i].key));
  return found;
}

/// Calls `judge(record)` for each record in the store. Some time later it calls `act(tag, what
/// judge returned, whether the record is a stale copy)`.
template <class Judge, class Act>
void scan_store(Stream& stream, const CacheAndStore& rows, const Judge& judge, const Act& act) {
  std::vector<TableKey> tags;
  std::vector<std::invoke_result_t<Judge, Record>> verdicts;
  const auto resolve = [&] {
    const std::vector<bool> is_stale = are_in_pool(stream, rows, tags);
    for (std::size_t i = 0; i < tags.size(); ++i) act(tags[i], verdicts[i], is_stale[i]);
    tags.clear();
    verdicts.clear();
  };
  for (int t = 0; t < std::ssize(rows.config.tables); ++t) {
    rows.store.idle().scan(t, /*ordered=*/false, [&](Record record) {
      verdicts.push_back(judge(record));
      tags.push_back(record.tag());
      if (tags.size() == kKeysAtOnce) resolve();
    });
  }
  resolve();
}

class Round {
 public:
  Round(Stream& stream, const CacheAndStore& rows, const EvictionRound& round)
      : stream_(stream), rows_(rows), round_(round) {}

  std::int64_t run() {
    scan_store(stream_, rows_, std::bind_front(&Round::judge, this),
               std::bind_front(&Round::act, this));
    if (round_.kind == EvictionRound::oldest) {
      evict_oldest();
    } else {
      evicted_ += drop(rows_.pool.select_evicted(stream_, round_, slots_));
    }
    const std::vector<bool> have_stayed = are_in_pool(stream_, rows_, stale_);
    for (std::size_t i = 0; i < stale_.size(); ++i) {
      if (!have_stayed[i]) erase(stale_[i].table, stale_[i].key);
    }
    write_changes();
    return evicted_;
  }

 private:
  /// What the host made of a row in the store, which may turn out to be a stale copy.
  struct Verdict {
    std::int64_t last_seen;
    bool goes;
  };

  Verdict judge(Record record) {
    Usage usage = record.usage();
    const bool goes = round_.kind == EvictionRound::small
                          ? norm_of(record, rows_.config.layout) < round_.min_norm
                          : round_.kind == EvictionRound::lapsed && round_.lapse(usage);
    if (!goes && usage.count != record.usage().count) {
      record.set(usage);
      change(record);
    }
    return {usage.last_seen, goes};
  }

  void act(const TableKey& tag, Verdict verdict, bool is_stale) {
    if (is_stale) {
      stale_.push_back(tag);
    } else if (verdict.goes) {
      erase(tag.table, tag.key);
      ++evicted_;
    } else if (round_.kind == EvictionRound::oldest) {
      const Seniority row{verdict.last_seen, tag.table, tag.key};
      if (std::ssize(oldest_) == round_.excess && row < oldest_.top()) oldest_.pop();
      if (std::ssize(oldest_) < round_.excess) oldest_.push(row);
    }
  }

  void evict_oldest() {
    std::vector<TableKey> candidates(oldest_.size());  // From the oldest up.
    std::vector<Usage> usage(oldest_.size());
    for (; !oldest_.empty(); oldest_.pop()) {
      const auto [last_seen, table, key] = oldest_.top();
      candidates[oldest_.size() - 1] = {key, table, 1};
      usage[oldest_.size() - 1] = {last_seen, 0};
    }
    const Buffer all_tags = after_the_pools(rows_.pool.headers().tags, candidates);
    const Buffer all_usage = after_the_pools(rows_.pool.headers().usage, usage);
    const Buffer<std::uint8_t> goes(stream_.backend(), all_tags.size());
    implementation(stream_, &OperatorTable::select_evicted, "select_evicted")(
        stream_, {all_tags.view(), all_usage.data(), {}, round_, goes.data()});
    const std::int64_t from_store = round_.excess - drop(goes.view().subview(0, slots_));
    for (std::int64_t i = 0; i < from_store; ++i) erase(candidates[i].table, candidates[i].key);
    evicted_ = round_.excess;
  }

  /// A copy of one of the pool's arrays, followed by more elements from the host.
  template <class T>
  Buffer<T> after_the_pools(const T* of_pool, const std::vector<T>& more) {
    Buffer<T> all(stream_.backend(), slots_ + std::ssize(more));
    stream_.copy({of_pool, slots_, all.view().memory()}, all.view().subview(0, slots_));
    stream_.copy(more, all.view().subview(slots_, std::ssize(more)));
    return all;
  }

  std::int64_t drop(View<const std::uint8_t> goes) {
    return rows_.directory.drop(stream_, goes, rows_.pool.headers().tags);
  }

  void erase(int table, RawId key) {
    erasure_[0].set(TableKey{key, table, 0});
    change(erasure_[0]);
  }

  void change(Record record) {
    changes_.push_back(record);
    if (changes_.size() >= Records::chunk(rows_.config.layout)) write_changes();
  }

  void write_changes() {
    rows_.store.write(changes_.bytes()).get();
    changes_.bytes().clear();
  }

  Stream& stream_;
  const CacheAndStore& rows_;
  const EvictionRound& round_;
  std::int64_t slots_ = rows_.directory.config().sets * kCacheWays + rows_.pad_rows;
  std::vector<TableKey> stale_;            ///< The keys that are in both the pool and the store.
  std::priority_queue<Seniority> oldest_;  ///< As many of the store's oldest rows as could go.
  Records changes_{rows_.config.layout};
  Records erasure_{rows_.config.layout, 1};
  std::int64_t evicted_ = 0;
};

}  // namespace

void scan_stored_headers(Stream& stream, const CacheAndStore& rows,
                         const KeyedRows::VisitHeader& visit) {
  scan_store(
      stream, rows, [](Record record) { return record.usage(); },
      [&](const TableKey& tag, const Usage& usage, bool is_stale) {
        if (!is_stale) visit(tag, usage);
      });
}

std::int64_t evict_cached_rows(Stream& stream, const CacheAndStore& rows,
                               const EvictionRound& round) {
  return Round(stream, rows, round).run();
}

}  // namespace embsim
