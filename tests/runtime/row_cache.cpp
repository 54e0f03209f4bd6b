#include "runtime/tables/tbe/row_cache.h"

#include "core/portable/half.h"
#include "core/portable/random.h"
#include "tests/support/support.h"

namespace embsim::test {
namespace {

using Bytes = std::vector<std::byte>;
using Batches = std::vector<std::vector<LinearId>>;

constexpr LinearId kRowsPerTable = 60;

Bytes random_floats(Random& random, DType dtype, std::int64_t count) {
  Bytes bytes(count * size_of(dtype));
  for (std::int64_t i = 0; i < count; ++i)
    store_element(bytes.data(), dtype, i, random.signed_unit());
  return bytes;
}

struct Layout {
  DType lines;
  std::vector<std::pair<DType, int>> tables;  ///< The type and the width of each.
};

/// Takes the batches through a cache, and returns the lines after each and the tables at the end.
/// The lines get new values after each batch, as they would from training.
std::vector<Bytes> move_through(const std::string& backend, const Layout& layout,
                                CacheConfig config, const Batches& batches) {
  const auto stream = stream_on(backend);
  Random random(1);
  std::vector<Buffer<std::byte>> weights;
  std::vector<CachedTable> tables;
  for (const auto& [dtype, dim] : layout.tables) {
    weights.push_back(upload(*stream, random_floats(random, dtype, kRowsPerTable * dim)));
    tables.push_back(
        {weights.back().data(), config.sentinel, dim, static_cast<int>(tables.size()), dtype});
    config.sentinel += kRowsPerTable;
  }
  RowCache cache(*stream, config, tables, layout.lines, {.stochastic_rounding = true});
  const CacheLines lines = cache.at({}).lines;

  std::vector<Bytes> seen;
  for (const auto& ids : batches) {
    cache.prefetch(*stream, upload(*stream, ids).view());
    const std::vector<LinearId> owners = cache.owners().to_host(*stream);
    for (CacheLine line = 0; line < std::ssize(owners); ++line) {
      if (owners[line] < 0) continue;
      const Bytes trained =
          random_floats(random, lines.dtype, tables[owners[line] / kRowsPerTable].dim);
      const View row(static_cast<std::byte*>(lines[line].data), std::ssize(trained),
                     stream->backend().memory());
      stream->copy(row, View<std::byte>(seen.emplace_back(trained.size())));
      stream->copy(trained, row);
    }
  }
  cache.flush(*stream);
  for (const auto& table : weights) seen.push_back(table.to_host(*stream));
  return seen;
}

Batches random_batches() {
  Random random(2);
  Batches batches{
      std::vector<LinearId>(70), {}, std::vector<LinearId>(70), std::vector<LinearId>(40)};
  for (auto& ids : batches) {
    for (LinearId& id : ids) id = random.below(2 * kRowsPerTable + 1);
  }
  return batches;
}

TEST_CASE("rows of every width and type move as on plain", "[row_cache]") {
  using enum DType;
  const Layout layout = GENERATE(values<Layout>({
      {fp32, {{fp32, 4}, {fp32, 260}}},
      {fp32, {{fp32, 3}, {fp32, 8}}},
      {bf16, {{bf16, 8}, {bf16, 24}}},
      {fp16, {{fp16, 20}, {fp16, 8}}},
      {fp16, {{fp32, 132}, {fp16, 8}}},
      {fp32, {{bf16, 12}, {fp16, 40}}},
      {fp32, {{fp16, 33}, {fp32, 1}}},
  }));
  const CacheConfig config{.sets = 1, .multipass = {GENERATE(1, 3), 1}};
  CHECK((move_through(EACH_BACKEND(), layout, config, random_batches()) ==
         move_through("plain", layout, config, random_batches())));
}

TEST_CASE("a flush reaches the lines past those that a GPU's grid takes at once", "[row_cache]") {
  const Layout layout{DType::fp32, {{DType::fp32, 4}, {DType::fp32, 4}}};
  const Batches batches{random_batches().front()};
  CHECK((move_through(EACH_BACKEND(), layout, {.sets = 3000}, batches) ==
         move_through("plain", layout, {.sets = 3000}, batches)));
}

}  // namespace
}  // namespace embsim::test
