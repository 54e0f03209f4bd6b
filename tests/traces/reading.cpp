#include "embsim/reading.h"

#include <map>
#include <numeric>
#include <set>

#include "core/portable/random.h"
#include "tests/support/support.h"

namespace embsim::test {
namespace {

using Numbers = std::vector<std::int64_t>;

/// Sample n has the bags [n, -1] and n % 3 times [1000 + n], with weights, and n for its label.
class Numbered {
 public:
  explicit Numbered(std::int64_t samples, std::int64_t batch_size = 16) {
    TraceWriter writer(folder_ / "t.h5", {.tables = {{.name = "a", .rows = 1 << 20},
                                                     {.name = "b", .ids = IdMode::dense}},
                                          .features = {{"a", 0}, {"b", 1}},
                                          .has_weights = true,
                                          .has_labels = true});
    for (std::int64_t first = 0; first < samples; first += batch_size) {
      Numbers numbers(std::min(batch_size, samples - first));
      std::iota(numbers.begin(), numbers.end(), first);
      writer.append(batch_of(numbers));
    }
    writer.finish();
    trace.emplace(folder_ / "t.h5");
  }

  static TraceBatch batch_of(const Numbers& numbers) {
    TraceBatch batch{std::ssize(numbers), {BatchShape::fixed(2, std::ssize(numbers))}};
    for (const int feature : {0, 1}) {
      for (const std::int64_t n : numbers) {
        for (const RawId id : feature == 0 ? Numbers{n, kPruned} : Numbers(n % 3, 1000 + n)) {
          batch.sparse.indices.push_back(id);
          batch.sparse.per_sample_weights.push_back(static_cast<float>(id));
        }
        batch.sparse.offsets.push_back(std::ssize(batch.sparse.indices));
      }
    }
    batch.labels.assign(numbers.begin(), numbers.end());
    return batch;
  }

  std::optional<TraceReader> trace;

 private:
  Scratch folder_;
};

std::vector<Numbers> epoch_of(Batches& batches) {
  std::vector<Numbers> steps;
  for (SampleBatch batch; batches.next(batch);) steps.push_back(batch.numbers);
  return steps;
}

std::vector<Numbers> first_epoch(Batches batches) { return epoch_of(batches); }

Numbers flat(const std::vector<Numbers>& steps) {
  Numbers all;
  for (const Numbers& step : steps) all.insert(all.end(), step.begin(), step.end());
  return all;
}

TEST_CASE(
    "on 1 to 4 ranks, each step deals out the same shuffled positions, and an epoch all samples",
    "[reading][threads]") {
  const std::int64_t samples = GENERATE(1, 5, 203);
  const std::int64_t window = GENERATE(1, 40, 1000);
  const int ranks = GENERATE(1, 2, 3, 4);
  constexpr std::int64_t kBatch = 10;
  Numbered data(samples);
  const Samples shuffled = Samples(*data.trace).shuffle(7, window);
  Batches whole = shuffled.batch(kBatch);
  const std::array orders{flat(epoch_of(whole)), flat(epoch_of(whole))};
  for (const Numbers& order : orders)
    CHECK((std::ssize(order) == samples &&
           std::ssize(std::set(order.begin(), order.end())) == samples));
  if (samples > 100) {
    CHECK(orders[0] != orders[1]);
    CHECK(orders[0] != flat(first_epoch(Samples(*data.trace).shuffle(8, window).batch(kBatch))));
  }

  for (int rank = 0; rank < ranks; ++rank) {
    Batches own = shuffled.shard({rank, ranks}).batch(kBatch).prefetch(3, 1 + rank);
    for (const Numbers& order : orders) {
      std::vector<Numbers> expected(ceil_div(samples, kBatch));
      for (std::int64_t position = rank; position < samples; position += ranks)
        expected[position / kBatch].push_back(order[position]);
      CHECK(epoch_of(own) == expected);
    }
  }
}

TEST_CASE("a shuffle within its window puts every sample everywhere alike", "[reading]") {
  Numbered data(5);
  Batches batches = Samples(*data.trace).shuffle(0).batch(5);
  std::map<Numbers, int> orders;
  for (int epoch = 0; epoch < 12'000; ++epoch) ++orders[epoch_of(batches).at(0)];
  CHECK(orders.size() == 120);
  for (const auto& [order, count] : orders) CHECK((count > 55 && count < 150));
}

TEST_CASE("uneven ranks end together, losing no sample or else the last", "[reading]") {
  Numbered data(5);
  const auto of_rank = [&](int rank, UnevenEnd end) {
    return first_epoch(Samples(*data.trace).shard({rank, 2}).batch(2, end));
  };
  CHECK(of_rank(0, UnevenEnd::go_on) == std::vector<Numbers>{{0}, {2}, {4}});
  CHECK(of_rank(1, UnevenEnd::go_on) == std::vector<Numbers>{{1}, {3}, {}});
  CHECK(of_rank(0, UnevenEnd::stop_together) == std::vector<Numbers>{{0}, {2}});
  CHECK(of_rank(1, UnevenEnd::stop_together) == std::vector<Numbers>{{1}, {3}});
}

TEST_CASE("stages compose in any order", "[reading]") {
  Numbered data(50, 4);
  const Samples all(*data.trace);
  CHECK(flat(first_epoch(all.shard({1, 2}).shard({2, 3}).batch(9))) ==
        Numbers{5, 11, 17, 23, 29, 35, 41, 47});
  const Numbers own = flat(first_epoch(all.shard({1, 7}).shuffle(1, 4).shuffle(2).batch(9)));
  CHECK(std::set(own.begin(), own.end()) == std::set<std::int64_t>{1, 8, 15, 22, 29, 36, 43});
}

TEST_CASE("samples are collated whole, and maps change them", "[reading]") {
  Numbered data(40);
  SampleBatch batch;
  Samples(*data.trace, {false, true}).shuffle(1).shard({1, 3}).batch(20).next(batch);
  CHECK(static_cast<const TraceBatch&>(batch) == Numbered::batch_of(batch.numbers));
  CHECK((batch.samples == 7 && batch.global_samples == 20 && batch.positions.first == 1 &&
         batch.positions.stride == 3));

  Samples(*data.trace, {true, false})
      .map([](Sample& sample) { sample.weights.clear(); })
      .map([](Sample& sample) { sample.bags[0].push_back(9); })
      .batch(2)
      .map([](SampleBatch& whole) { whole.labels[1] = 5; })
      .next(batch);
  CHECK(batch.sparse == JaggedBatch{BatchShape::fixed(2, 2), {0, 9, 1, 9, 0}, {0, 2, 4, 4, 5}});
  CHECK(batch.labels == std::vector<float>{0, 5});
  CHECK_ERROR(Samples(*data.trace)
                  .map([](Sample& sample) { sample.bags[0].push_back(9); })
                  .batch(2)
                  .next(batch),
              "sample 0: has other fields");
}

TEST_CASE("reading resumes in the middle of an epoch, whatever the workers had read",
          "[reading][threads]") {
  Numbered data(100);
  const auto open = [&] {
    return Samples(*data.trace).shuffle(3, 32).shard({1, 2}).batch(8).prefetch(4, 2);
  };
  ReadingState state;
  std::vector<Numbers> rest, next;
  {
    Batches batches = open();
    epoch_of(batches);
    for (SampleBatch batch; batches.state().step < 5;) batches.next(batch);
    state = batches.state();
    rest = epoch_of(batches);
    next = epoch_of(batches);
  }
  CHECK(state == ReadingState{1, 5});
  Batches resumed = open();
  resumed.resume(state);
  CHECK(epoch_of(resumed) == rest);
  CHECK(epoch_of(resumed) == next);
  CHECK_ERROR(resumed.resume({0, 14}), "an epoch has 13 steps");
}

TEST_CASE("a worker's error comes in its batch's turn", "[reading][threads]") {
  Numbered data(100);
  Batches batches = Samples(*data.trace)
                        .map([](Sample& sample) {
                          if (sample.number == 25) throw Error("mine", "broke");
                        })
                        .batch(10)
                        .prefetch(5, 3);
  CHECK_ERROR(epoch_of(batches), "mine: broke");
  CHECK(batches.state().step == 2);
}

}  // namespace
}  // namespace embsim::test
