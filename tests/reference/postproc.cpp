#include "embsim/postproc.h"

#include "tests/support/support.h"

namespace embsim::test {
namespace {

using Ids = std::vector<std::int64_t>;
using Floats = std::vector<float>;

/// Bags [7, 8], [3], [7, 8] and then [], [-1, 500, -9], [].
struct Example {
  explicit Example(const std::string& backend)
      : stream(stream_on(backend)), in(stream->backend()), out(stream->backend()) {
    in.assign(*stream,
              {BatchShape::fixed(2, 3), {7, 8, 3, 7, 8, -1, 500, -9}, {0, 2, 3, 5, 5, 8, 8}});
  }
  JaggedBatch result() const { return out.to_host(*stream); }

  std::unique_ptr<Stream> stream;
  BackendBatch in, out;
};

TEST_CASE("each postproc gives what it should by hand", "[postproc]") {
  Example e(EACH_BACKEND());
  permute_features(*e.stream, e.in.view(), std::array{1, 1}, e.out);
  CHECK(e.result() ==
        JaggedBatch{BatchShape::fixed(2, 3), {-1, 500, -9, -1, 500, -9}, {0, 0, 3, 3, 3, 6, 6}});
  truncate_bags(*e.stream, e.in.view(), Ids{1, 2}, Keep::first, e.out);
  CHECK(e.result().indices == Ids{7, 3, 7, -1, 500});
  truncate_bags(*e.stream, e.in.view(), Ids{0, 2}, Keep::last, e.out);
  CHECK(e.result() == JaggedBatch{BatchShape::fixed(2, 3), {500, -9}, {0, 0, 0, 0, 0, 2, 2}});
  clamp_ids(*e.stream, e.in.view(), Ids{0, 100}, e.out);
  CHECK(e.result().indices == Ids{7, 8, 3, 7, 8, kPruned, 99, 0});
  weigh_positions(*e.stream, e.in.view(), upload(*e.stream, Floats{2, 3, 4, 5}).view(), e.out);
  CHECK(e.result().per_sample_weights == Floats{2, 3, 2, 2, 3, 4, 5, 5});

  // MurmurHash3's finaliser takes 1 to 0xb456bcfc34c2cb2c.
  e.in.assign(*e.stream, {BatchShape::fixed(1, 1), {1}, {0, 1}});
  hash_ids(*e.stream, e.in.view(), Ids{1 << 16}, e.out);
  CHECK(e.result().indices == Ids{0xcb2c});
}

TEST_CASE("deduplicated bags expand to the whole batch, and their gradients sum", "[postproc]") {
  Example e(EACH_BACKEND());
  deduplicate_bags(*e.stream, e.in.view(), e.out);
  CHECK(e.result() ==
        JaggedBatch{BatchShape::variable({{2}, {2}}), {7, 8, 3, -1, 500, -9}, {0, 2, 3, 3, 6}});
  CHECK(e.out.inverse_indices.to_host(*e.stream) == Ids{0, 1, 0, 0, 1, 0});

  const std::array dims{1, 2};
  const Expansion expansion{e.out.shape, e.out.inverse_indices.view(), dims};
  const Buffer<float> pooled = upload(*e.stream, Floats{1, 2, 10, 11, 20, 21});
  const Buffer<float> whole(e.stream->backend(), 9);
  expand_pooled(*e.stream, expansion, pooled.view(), whole.view());
  CHECK(whole.to_host(*e.stream) == Floats{1, 10, 11, 2, 20, 21, 1, 10, 11});
  expand_pooled_backward(*e.stream, expansion, whole.view(), pooled.view());
  CHECK(pooled.to_host(*e.stream) == Floats{2, 2, 20, 22, 20, 21});

  e.out.inverse_indices.assign(*e.stream, Ids{0, 1, 0, 0, 2, 0});
  CHECK_ERROR(
      (expand_pooled(*e.stream, expansion, pooled.view(), whole.view()), e.stream->synchronize()),
      "inverse_indices[4]: names no bag");
}

TEST_CASE("a sample's negatives do not depend on the batch or rank that has it", "[postproc]") {
  Example e(EACH_BACKEND());
  const auto draw = [&](std::int64_t bags, const Negatives& negatives) {
    e.in.assign(*e.stream, {BatchShape::fixed(1, bags), {}, Ids(bags + 1)});
    append_negatives(*e.stream, e.in.view(), Ids{1'000'000}, negatives, e.out);
    return e.result().indices;
  };
  const Ids all = draw(4, {2, 5});
  REQUIRE(all.size() == 8);
  CHECK(draw(2, {2, 5, {1, 2}}) == Ids{all[2], all[3], all[6], all[7]});
  CHECK(draw(4, {2, 6}) != all);
}

TEST_CASE("a postproc names its bad setting", "[postproc]") {
  Example e(EACH_BACKEND());
  CHECK_ERROR(permute_features(*e.stream, e.in.view(), std::array{0, 2}, e.out), "order[1]: is 2");
  CHECK_ERROR(truncate_bags(*e.stream, e.in.view(), Ids{1}, Keep::first, e.out), "max_lengths");
  CHECK_ERROR(hash_ids(*e.stream, e.in.view(), Ids{1, -1}, e.out), "rows[1]: is negative");
  CHECK_ERROR(hash_ids(*e.stream, e.in.view(), Ids{1, 1}, e.in), "out: is the input");
  e.in.offsets.assign(*e.stream, Ids{0, 2, 900, 5, 5, 8, 8});
  CHECK_ERROR((deduplicate_bags(*e.stream, e.in.view(), e.out), e.stream->synchronize()),
              "offsets");
}

}  // namespace
}  // namespace embsim::test
