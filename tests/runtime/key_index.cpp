#include <limits>
#include <tuple>

#include "core/ops/operator_table.h"
#include "core/portable/random.h"
#include "core/staging.h"
#include "tests/support/support.h"

// The operators under resident key-value tables, on inputs that span several blocks of a GPU.

namespace embsim::test {
namespace {

constexpr std::int64_t kSlots = 5000;
constexpr int kDim = 37;

/// An index with its rows' headers and weights.
struct Pool {
  explicit Pool(const std::string& backend) : stream(stream_on(backend)) {
    stream->fill(tags.view(), 0);
    stream->fill(usage.view(), 0);
    Random random(1);
    std::vector<float> values(kSlots * kDim);
    for (float& value : values) value = random.signed_unit();
    weights.assign(*stream, values);
  }

  std::vector<Slot> look_up(const JaggedBatch& batch, const std::vector<int>& tables,
                            std::int64_t now) {
    StagedBatch staged(stream->backend());
    const Buffer<Slot> slots(stream->backend(), std::ssize(batch.indices));
    index->find_or_insert(*stream, {staged.stage(*stream, batch.view()), tables}, slots.view(),
                          {tags.data(), usage.data()}, now);
    CHECK(index->most_keys() >= index->size());
    return slots.to_host(*stream);
  }

  std::int64_t evict(const EvictionRound& round) {
    const Buffer<std::uint8_t> goes(stream->backend(), kSlots);
    operators.select_evicted(
        *stream, {tags.view(), usage.data(), {weights.view(), kDim}, round, goes.data()});
    return index->erase(*stream, tags.view(), goes.data());
  }

  /// The slot, table, key, last lookup and count of each row.
  auto rows() const {
    std::vector<std::tuple<Slot, int, RawId, std::int64_t, std::int64_t>> found;
    const std::vector<Usage> uses = usage.to_host(*stream);
    for (Slot slot = 0; const TableKey& tag : tags.to_host(*stream)) {
      if (tag.valid != 0)
        found.emplace_back(slot, tag.table, tag.key, uses[slot].last_seen, uses[slot].count);
      ++slot;
    }
    return found;
  }

  std::unique_ptr<Stream> stream;
  const OperatorTable& operators = stream->backend().operators();
  std::unique_ptr<KeyIndex> index = operators.make_key_index(*stream);
  Buffer<TableKey> tags{stream->backend(), kSlots};
  Buffer<Usage> usage{stream->backend(), kSlots};
  Buffer<float> weights{stream->backend()};
};

/// Four features, of which one is empty, with a hot key and keys of either sign.
JaggedBatch any_keys(Random& random) {
  JaggedBatch batch{BatchShape::fixed(4, 1), {}, {0, 700, 700, 730, 1300}};
  while (std::ssize(batch.indices) < batch.offsets.back()) {
    const auto hot = random.pick<RawId>({-1, -1, 0, std::numeric_limits<RawId>::min()});
    const auto spread = static_cast<RawId>(fmix64(random.below(900)));
    batch.indices.push_back(random.chance(0.3) ? hot : spread);
  }
  return batch;
}

TEST_CASE("every index gives the same slots, through growth, eviction and reuse", "[kv]") {
  const EvictionRound round =
      GENERATE(EvictionRound{}, EvictionRound{.lapse = {.seen_by = 70'000, .most_count = 1}},
               EvictionRound{.lapse = {.most_count = 0, .count_decay = 0.6}},
               EvictionRound{.kind = EvictionRound::small, .min_norm = 3.5F},
               EvictionRound{.kind = EvictionRound::oldest, .excess = 1},
               EvictionRound{.kind = EvictionRound::oldest, .excess = 500});
  Pool expected("plain");
  Pool pool(EACH_BACKEND());
  INFO(pool.stream->backend().name() << ", kind " << int{round.kind});
  const std::vector tables{300, 1, 0, 300};
  Random random(2);
  std::int64_t evicted = 0;
  // The clock repeats, runs backwards, and differs in a high byte.
  for (const std::int64_t now : {5L, 5L, 1L << 40, 300L, 70'000L, 70'001L}) {
    const JaggedBatch batch = any_keys(random);
    REQUIRE(pool.look_up(batch, tables, now) == expected.look_up(batch, tables, now));
    if (now == 5 || now == 300) continue;
    REQUIRE(expected.index->size() >= round.excess);
    const std::int64_t gone = expected.evict(round);
    REQUIRE(pool.evict(round) == gone);
    REQUIRE(pool.rows() == expected.rows());
    REQUIRE(pool.index->size() == std::ssize(expected.rows()));
    evicted += gone;
  }
  CHECK(evicted > 0);
}

TEST_CASE("the oldest rows may be all of them, or the only one", "[kv]") {
  Pool pool(EACH_BACKEND());
  const JaggedBatch one{BatchShape::fixed(1, 1), {7}, {0, 1}};
  const JaggedBatch three{BatchShape::fixed(1, 1), {9, -9, 7, 9}, {0, 4}};
  CHECK(pool.look_up(one, {0}, 1) == std::vector<Slot>{0});
  CHECK(pool.evict({.kind = EvictionRound::oldest, .excess = 1}) == 1);
  CHECK(pool.look_up(three, {0}, 1) == std::vector<Slot>{0, 1, 2, 0});
  CHECK(pool.evict({.kind = EvictionRound::oldest, .excess = 3}) == 3);
  CHECK(pool.rows().empty());
}

}  // namespace
}  // namespace embsim::test
