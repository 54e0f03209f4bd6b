#include "embsim/managed_collision.h"

#include "runtime/tables/zch/collision_map.h"
#include "tests/runtime/sharded.h"
#include "tests/runtime/training.h"

namespace embsim::test {
namespace {

using Ids = std::vector<RawId>;

ManagedCollisionOptions small(Module module, std::int64_t slots,
                              const CollisionOptions& collision = {}) {
  return {{.tables = {{.name = "t", .rows = slots, .dim = 2, .module = module}},
           .optimizer = {.type = OptimizerType::adam}},
          {collision}};
}

Ids remap(Stream& stream, ManagedCollisionEmbedding& module, const Ids& ids) {
  step_on(stream, module, bags_of({ids}));
  return to_host(stream, module.remapped());
}

TEST_CASE("MCH counts every lookup, and a tie favours the resident", "[collision]") {
  const auto stream = stream_on(EACH_BACKEND());
  ManagedCollisionEmbedding module(*stream, small(Module::mch, 2));
  CHECK(remap(*stream, module, {7, 9, 9, 9}) == Ids{1, 0, 0, 0});
  CHECK(remap(*stream, module, {7, 7, 7}) == Ids{1, 1, 1});
  CHECK(remap(*stream, module, {7, 7, 7, 7, 9}) == Ids{1, 1, 1, 1, 0});
  CHECK(remap(*stream, module, {7, 7, 7, 7, 7}) == Ids{0, 0, 0, 0, 0});
  CHECK(module.uncounted(0) == 0);
  remap(*stream, module, Ids(7, 7));
  CHECK(module.uncounted(0) == 2);
}

TEST_CASE("a count that equals the filter's threshold does not pass", "[collision]") {
  const auto stream = stream_on(EACH_BACKEND());
  ManagedCollisionEmbedding module(*stream,
                                   small(Module::mch, 9, {.mch = {.filter = MchFilter::average}}));
  CHECK(remap(*stream, module, {1, 2, 2, 3, 3, 3}) == Ids{8, 8, 8, 7, 7, 7});
}

TEST_CASE("five slots on two ranks are three and two", "[collision]") {
  const auto stream = stream_on("simd");
  ManagedCollisionOptions options = small(GENERATE(Module::mch, Module::hash), 5, {.buckets = 2});
  for (const int rank : {0, 1}) {
    options.embedding.part = {rank, 2};
    CHECK(std::ssize(ManagedCollisionEmbedding(*stream, options).ids(*stream, 0)) == 3 - rank);
  }
}

TEST_CASE("new ids probe in ascending order, and take only slots that have expired",
          "[collision]") {
  const auto stream = stream_on(EACH_BACKEND());
  std::int64_t now = 10;
  ManagedCollisionOptions options =
      small(Module::hash, 1,
            {.hash = {.eviction = GENERATE(HashEviction::ttl, HashEviction::lru),
                      .ttl = 5,
                      .disable_fallback = true}});
  options.clock = [&] { return now; };
  ManagedCollisionEmbedding module(*stream, options);
  CHECK(remap(*stream, module, {8, 3}) == Ids{kPruned, 0});
  now = 15;
  CHECK(remap(*stream, module, {8}) == Ids{kPruned});
  now = 16;
  CHECK(remap(*stream, module, {8}) == Ids{0});
}

TEST_CASE("a slot that changes hands starts afresh, after the backward before", "[collision]") {
  const auto stream = stream_on(EACH_BACKEND());
  const Module kind = GENERATE(Module::mch, Module::hash);
  ManagedCollisionOptions options =
      small(kind, kind == Module::mch ? 2 : 1,
            {.mch = {.policy = MchPolicy::lru}, .hash = {.eviction = HashEviction::ttl}});
  options.embedding.tables[0].placement = GENERATE(Placement::device, Placement::cached);
  options.embedding.cache.prefetch_pipeline = true;
  ManagedCollisionEmbedding fresh(*stream, options), used(*stream, options);
  const std::vector<float> first_row = look_up(*stream, fresh, bags_of({{9}}));

  const std::vector<float> other_row = look_up(*stream, used, bags_of({{7}}));
  CHECK(other_row != first_row);
  used.prefetch(*stream, bags_of({{9}}).view());
  used.backward(*stream, upload(*stream, other_row).view());
  CHECK(look_up(*stream, used, bags_of({{9}})) == first_row);
  used.release();
  CHECK(used.ids(*stream, 0).front() == 9);
  CHECK(to_host(*stream, used.table(*stream, 0).momentum1.subview(0, 2)) ==
        std::vector{0.0F, 0.0F});
}

TEST_CASE("neither a cache nor a prefetch changes a bit of managed collision", "[collision]") {
  const auto stream = stream_on(EACH_BACKEND());
  for (std::uint64_t seed = 0; seed < 8; ++seed) {
    Course course = any_course(seed);
    for (TableSpec& table : course.options.tables)
      std::tie(table.rows, table.module) =
          std::pair(45, seed % 2 == 0 ? Module::mch : Module::hash);
    course.options.cache = {.sets = 1, .prefetch_pipeline = true};
    const std::vector<CollisionOptions> collision{{.buckets = 2,
                                                   .input_hash_size = 0,
                                                   .mch = {MchPolicy::lru},
                                                   .hash = {8, HashEviction::lru}}};
    course.ahead = 1 + static_cast<int>(seed / 4);
    ManagedCollisionEmbedding cached(*stream, {course.options, collision});
    const std::vector<float> results = run_steps(*stream, cached, course);

    for (TableSpec& table : course.options.tables) table.placement = Placement::device;
    course.ahead = 0;
    ManagedCollisionEmbedding plain(*stream, {course.options, collision});
    REQUIRE(run_steps(*stream, plain, course) == results);
  }
}

TEST_CASE("a managed-collision module refuses by name, and its rows follow its map",
          "[collision]") {
  const auto stream = stream_on("simd");
  CHECK_ERROR(ManagedCollisionEmbedding(*stream, small(Module::dense, 4)),
              "give it to a TableBatchedEmbedding");
  CHECK_ERROR(ManagedCollisionEmbedding(*stream, small(Module::mch, 4, {.buckets = 5})),
              "table \"t\": slots: 4 are too few for 5 buckets");

  ManagedCollisionEmbedding module(*stream, small(Module::mch, 4)),
      other(*stream, small(Module::mch, 4));
  module.prefetch(*stream, bags_of({{3}}).view());
  CHECK_ERROR(look_up(*stream, module, bags_of({{5}})), "not the next one that was prefetched");
  CHECK_ERROR(module.table(*stream, 0), "call release_all");
  module.release_all();
  CHECK(module.ids(*stream, 0) == Ids{kMchEmpty, kMchEmpty, 3, kMchEmpty});
  CHECK(look_up(*stream, module, bags_of({{3}})) == look_up(*stream, other, bags_of({{3}})));
}

}  // namespace
}  // namespace embsim::test
