#include <numeric>

#include "core/zipf.h"
#include "embsim/cache.h"
#include "tests/support/support.h"

namespace embsim::test {
namespace {

using Ids = std::vector<LinearId>;
using Lines = std::vector<CacheLine>;

struct Cache {
  Cache(const std::string& backend, CacheGeometry geometry)
      : stream(stream_on(backend)), directory(make_lru_directory(*stream, geometry)) {}

  Lines prefetch(const Ids& ids) const {
    const Buffer<CacheLine> lines(stream->backend(), std::ssize(ids));
    directory->prefetch(*stream, upload(*stream, ids).view(), lines.view());
    return lines.to_host(*stream);
  }
  CacheCounters counters() const { return directory->counters(*stream); }

  std::unique_ptr<Stream> stream;
  std::unique_ptr<CacheDirectory> directory;
};

Ids ids_from(LinearId first, int count) {
  Ids ids(count);
  std::iota(ids.begin(), ids.end(), first);
  return ids;
}

TEST_CASE("a hit protects its line from the misses of its own batch", "[cache]") {
  const Cache cache(EACH_BACKEND(), {1, 1000});
  cache.prefetch(ids_from(500, 32));
  Ids batch = ids_from(0, 32);
  batch.insert(batch.end(), {500, 31, 1000, 1000});

  const Lines lines = cache.prefetch(batch);
  CHECK(Lines(lines.begin() + 31, lines.end()) ==
        Lines{kNotCached, 0, kNotCached, kNotCached, kNotCached});
  cache.prefetch({});
  CHECK(cache.counters() ==
        CacheCounters{
            .uvm = {2, 68, 66, 64, 1, 2}, .lookups = 66, .misses = 65, .distinct_lookups = 65});
}

TEST_CASE("the least recently used line goes first", "[cache]") {
  const Cache cache(EACH_BACKEND(), {1, 1000});
  Lines line_of;
  for (LinearId id = 0; id < 32; ++id) line_of.push_back(cache.prefetch({id}).front());
  cache.prefetch({0});
  CHECK(cache.prefetch({101, 100}) == Lines{line_of[2], line_of[1]});
}

TEST_CASE("ids that agree in their low 32 bits are different ids", "[cache]") {
  const Cache cache(EACH_BACKEND(), {1, LinearId{1} << 40});
  CHECK(cache.prefetch({5, 5 + (LinearId{1} << 32), (LinearId{1} << 32) - 1}) == Lines{0, 2, 1});
}

TEST_CASE("simd's hash in floating point finds plain's sets, however many there are", "[cache]") {
  const CacheGeometry geometry{GENERATE(1, 3, 49, 4096, 65'537, 300'007),
                               GENERATE((LinearId{1} << 32) - 2, LinearId{1} << 62)};
  Random random(geometry.sets);
  Ids ids(20'003);
  for (LinearId& id : ids) id = random.below(geometry.sentinel);
  REQUIRE((Cache("simd", geometry).prefetch(ids) == Cache("plain", geometry).prefetch(ids)));
}

TEST_CASE("simd's 16-bit clock can run out without changing any line", "[cache]") {
  const Cache plain("plain", {3, 400});
  const Cache simd("simd", {3, 400});
  const ZipfRows popular(400, 1.2);
  Random random(3);
  int differences = 0;
  for (int step = 0; step < 70'000; ++step) {
    const Ids ids{popular(random), popular(random), popular(random)};
    differences += plain.prefetch(ids) == simd.prefetch(ids) ? 0 : 1;
  }
  CHECK(differences == 0);
  CHECK(plain.counters() == simd.counters());
}

TEST_CASE("a directory refuses ids outside its space, and impossible sizes", "[cache]") {
  const std::string backend = EACH_BACKEND();
  CHECK_ERROR(Cache(backend, {2, 100}).prefetch({1, 101}), "ids[1]: ");
  CHECK_ERROR(Cache(backend, {2, 100}).prefetch({-1}), "ids[0]: ");
  CHECK_ERROR(Cache(backend, {0, 100}), "cannot have 0 sets");
  CHECK_ERROR(Cache(backend, {1 << 26, 100}), "cannot have 67,108,864 sets");
}

TEST_CASE("a load factor gives FBGEMM's number of sets", "[cache]") {
  CHECK(cache_sets_for(4070, 0.2) == 26);
  CHECK(cache_sets_for(164, 0.2) == 1);
  CHECK(cache_sets_for(165, 0.2) == 2);
  CHECK(cache_sets_for(3, 0.2) == 1);
  CHECK_ERROR(cache_sets_for(100, 20), "outside (0, 1]");
}

}  // namespace
}  // namespace embsim::test
