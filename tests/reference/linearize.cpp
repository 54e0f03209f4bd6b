#include "embsim/linearize.h"

#include "core/staging.h"
#include "tests/support/support.h"

namespace embsim::test {
namespace {

using Ids = std::vector<LinearId>;

Ids linearize(Stream& stream, const CacheSpace& space, const JaggedBatch& batch, int base = 0) {
  StagedBatch staged(stream.backend());
  const LinearIdBuffer out(stream.backend(), std::ssize(batch.indices));
  linearize_cache_indices(stream, space, staged.stage(stream, batch.view()), out.view(), base);
  return out.to_host(stream);
}

TEST_CASE("every slice of a VBE batch linearizes as it does in the whole", "[linearize]") {
  const auto stream = stream_on(EACH_BACKEND());
  const CacheSpace space({0, 5, 0, 13});
  const JaggedBatch whole{
      BatchShape::variable({{1}, {3}, {2}}), {4, 1, 7, 0, 2, 4}, {0, 2, 3, 4, 4, 5, 6}};
  const Ids expected{4, 1, 12, 5, 2, 4};
  for (int first = 0; first <= 6; ++first) {
    for (int last = first; last <= 6; ++last) {
      JaggedBatch slice = whole;
      slice.indices = {whole.indices.begin() + first, whole.indices.begin() + last};
      CHECK(linearize(*stream, space, slice, first) ==
            Ids(expected.begin() + first, expected.begin() + last));
    }
  }
  CHECK_ERROR(linearize(*stream, space, whole, 1), "offsets[6]: ");
}

TEST_CASE("an index beyond its table is an error, not an alias of the next", "[linearize]") {
  const auto stream = stream_on(EACH_BACKEND());
  const CacheSpace space({0, -1, 10, 16});
  const BatchShape shape = BatchShape::fixed(3, 1);
  CHECK(linearize(*stream, space, {shape, {9, 999, 5}, {0, 1, 2, 3}}) == Ids{9, 16, 15});
  CHECK_ERROR(linearize(*stream, space, {shape, {10, 0, 0}, {0, 1, 2, 3}}), "indices[0]: ");
  CHECK_ERROR(linearize(*stream, space, {shape, {0, 0, 6}, {0, 1, 2, 3}}), "indices[2]: ");
}

TEST_CASE("rows that come with their features linearize one by one", "[linearize]") {
  const auto stream = stream_on(EACH_BACKEND());
  const auto from_rows = [&](const CacheSpace& space, const Ids& features, const Ids& rows) {
    const Buffer<std::int32_t> out(stream->backend(), std::ssize(rows));
    linearize_cache_indices_from_row_idx(*stream, space, upload(*stream, features).view(),
                                         upload(*stream, rows).view(), out.view());
    return out.to_host(*stream);
  };
  const CacheSpace space({0, -1, 10, 16});
  CHECK(from_rows(space, {2, 0, 1, 2}, {5, 9, 999, kPruned}) == std::vector{15, 9, 16, 16});
  CHECK_ERROR(from_rows(space, {0, 3}, {0, 0}), "update 1: ");
  CHECK_ERROR(from_rows(space, {0, 2}, {0, 6}), "update 1: ");
  CHECK_ERROR(from_rows(CacheSpace({0, LinearId{1} << 31}), {0}, {0}), "int32");
}

TEST_CASE("the cache space holds the cached tables, each once", "[linearize]") {
  std::vector<TableSpec> tables{{"a", 10}, {"b", 7}, {"c", 6}};
  tables[1].placement = Placement::device;
  const CacheSpace space(tables, std::vector{2, 0, 1, 2});
  CHECK(space.sentinel() == 16);
  CHECK(Ids{space.first_id(0), space.first_id(1), space.first_id(2), space.first_id(3)} ==
        Ids{10, 0, -1, 10});

  tables = {{"a", std::int64_t{1} << 62}, {"b", std::int64_t{1} << 62}};
  CHECK_ERROR(CacheSpace(tables, std::vector{0, 1}), "table \"b\"");
  CHECK_ERROR(CacheSpace({0, 20, 16}), "cache_hash_size_cumsum[1]: is 20");
}

}  // namespace
}  // namespace embsim::test
