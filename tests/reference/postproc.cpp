#include "embsim/postproc.h"

#include <algorithm>

#include "core/portable/random.h"
#include "gpu/kernels/bag_hash.h"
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
  CHECK_ERROR((expand_pooled_backward(*e.stream, expansion, whole.view(), pooled.view()),
               e.stream->synchronize()),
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

TEST_CASE("every postproc refuses bad offsets", "[postproc]") {
  Example e(EACH_BACKEND());
  constexpr std::int64_t kFar = std::int64_t{1} << 62;
  e.in.offsets.assign(*e.stream,
                      GENERATE_COPY(Ids{0, 8, 0, 8, 0, 8, 8}, Ids{0, 2, 3, 5, 5, 5, 5},
                                    Ids{1, 2, 3, 5, 5, 8, 8}, Ids{0, -kFar, kFar, 5, 5, 8, 9}));
  const Buffer<float> weights = upload(*e.stream, Floats{2, 3, 4, 5});
  for (const BagEdit& edit :
       std::vector<BagEdit>{PermuteFeatures{{1}}, TruncateBags{{9, 2}, Keep::last}, HashIds{{5, 7}},
                            AppendNegatives{{5, 7}}, WeighPositions{weights.view()}}) {
    CHECK_ERROR((edit_bags(*e.stream, e.in.view(), {&edit, 1}, e.out), e.stream->synchronize()),
                "offsets");
  }
  CHECK_ERROR(deduplicate_bags(*e.stream, e.in.view(), e.out), "offsets");
}

/// A weighted batch with runs of empty bags, short ones, and a few that are longer than a GPU's
/// tile.
JaggedBatch ragged_batch(Random& random, const BatchShape& shape, std::int64_t ids) {
  JaggedBatch batch{shape};
  const double filled = shape.bags() > 2000 ? 0.05 : 0.8;
  for (std::int64_t bag = 0; bag < shape.bags(); ++bag) {
    const std::int64_t length = bag % 4001 == 1         ? 1500
                                : random.chance(filled) ? random.below(9)
                                                        : 0;
    for (std::int64_t i = 0; i < length; ++i) {
      batch.indices.push_back(random.below(ids) - 2);
      batch.per_sample_weights.push_back(random.chance(0.9) ? 1.5F : 0.3F);
    }
    batch.offsets.push_back(std::ssize(batch.indices));
  }
  return batch;
}

/// Draws an edit for a batch with this many features. `weights` has room for 40 positions of each.
BagEdit any_edit(Random& random, int features, View<const float> weights) {
  const auto settings = [&](std::initializer_list<std::int64_t> choices) {
    Ids values(features);
    std::ranges::generate(values, [&] { return random.pick(choices); });
    return values;
  };
  const Ids rows = settings({0, 7, 100, std::int64_t{1} << 62});
  std::vector<int> order(random.between(1, features));
  std::ranges::generate(order, [&] { return static_cast<int>(random.below(features)); });
  return random.pick<BagEdit>(
      {PermuteFeatures{order}, TruncateBags{settings({1, 3, 1200}), Keep::first},
       TruncateBags{settings({2, 4, 1200}), Keep::last}, HashIds{rows}, ClampIds{rows},
       AppendNegatives{rows, {random.pick({1, 3}), random.next(), {5, 3}}},
       WeighPositions{weights.subview(0, features * random.pick<std::int64_t>({1, 3, 40}))}});
}

/// Calls the operator that an edit stands for.
struct RunAlone {
  void operator()(const PermuteFeatures& e) const { permute_features(stream, in, e.order, out); }
  void operator()(const TruncateBags& e) const {
    truncate_bags(stream, in, e.max_lengths, e.keep, out);
  }
  void operator()(const HashIds& e) const { hash_ids(stream, in, e.rows, out); }
  void operator()(const ClampIds& e) const { clamp_ids(stream, in, e.rows, out); }
  void operator()(const AppendNegatives& e) const {
    append_negatives(stream, in, e.rows, e.negatives, out);
  }
  void operator()(const WeighPositions& e) const { weigh_positions(stream, in, e.weights, out); }

  Stream& stream;
  JaggedView in;
  BackendBatch& out;
};

TEST_CASE("a fused chain gives what its edits give one after another", "[postproc]") {
  const int seed = GENERATE(range(0, 16));
  const auto results_on = [&](const std::string& backend) {
    Example e(backend);
    Random random(seed);
    const std::array shapes{BatchShape::fixed(3, 40), BatchShape::fixed(70, 2),
                            BatchShape::variable({{0, 5}, {0, 0}, {30, 2}, {1, 0}}),
                            BatchShape::fixed(2, 1600)};
    JaggedBatch batch = ragged_batch(random, shapes[seed == 15 ? 3 : seed % 3], 300);
    if (seed % 2 == 0) batch.per_sample_weights.clear();
    Floats factors(40 * std::int64_t{batch.shape.features()});
    std::ranges::generate(factors, [&] { return random.signed_unit(); });
    const Buffer<float> weights = upload(*e.stream, factors);

    std::vector<BagEdit> chain;
    e.in.assign(*e.stream, batch);
    while (chain.size() < 6) {
      chain.push_back(any_edit(random, e.in.shape.features(), weights.view()));
      std::visit(RunAlone{*e.stream, e.in.view(), e.out}, chain.back());
      std::swap(e.in, e.out);
    }
    const JaggedBatch unfused = e.in.to_host(*e.stream);
    e.in.assign(*e.stream, batch);
    edit_bags(*e.stream, e.in.view(), chain, e.out);
    return std::pair(unfused, e.result());
  };
  const JaggedBatch expected = results_on("plain").first;
  const auto [unfused, fused] = results_on(EACH_BACKEND());
  CHECK((unfused == expected));
  CHECK((fused == expected));
}

TEST_CASE("a chain names the edit that is at fault", "[postproc]") {
  Example e(EACH_BACKEND());
  const std::vector<BagEdit> chain{PermuteFeatures{{1}}, HashIds{{5, 7}}};
  CHECK_ERROR(edit_bags(*e.stream, e.in.view(), chain, e.out), "chain[1]: rows: has 2 elements");
}

TEST_CASE("long, empty and popular bags are weighed, deduplicated and expanded as on plain",
          "[postproc]") {
  const std::vector<int> dims = GENERATE(std::vector{4, 20}, std::vector{2, 6}, std::vector{17, 1});
  const auto results_on = [&](const std::string& backend) {
    Example e(backend);
    Random random(dims[0]);
    const std::int64_t samples = dims[0] == 2 ? 2500 : 700;
    JaggedBatch batch = ragged_batch(random, BatchShape::fixed(2, samples), 2);
    e.out.assign(*e.stream, batch);
    weigh_positions(*e.stream, e.out.view(), upload(*e.stream, Floats{2, 3, 4, 5}).view(), e.in);
    deduplicate_bags(*e.stream, e.in.view(), e.out);

    Floats gradients(samples * (dims[0] + dims[1]));
    // Only a sum in the right order loses the same small terms beside the large ones.
    std::ranges::generate(gradients, [&] {
      return random.pick({0x1p60F, -0x1p60F, 3.0F, 100.0F});
    });
    const Buffer<float> whole = upload(*e.stream, gradients);
    const Buffer<float> pooled(e.stream->backend(), e.out.shape.batch_size(0, 0) * dims[0] +
                                                        e.out.shape.batch_size(1, 0) * dims[1]);
    const Expansion expansion{e.out.shape, e.out.inverse_indices.view(), dims};
    expand_pooled_backward(*e.stream, expansion, whole.view(), pooled.view());
    expand_pooled(*e.stream, expansion, pooled.view(), whole.view());
    return std::tuple(e.result(), e.out.inverse_indices.to_host(*e.stream),
                      pooled.to_host(*e.stream), whole.to_host(*e.stream));
  };
  CHECK((results_on(EACH_BACKEND()) == results_on("plain")));
}

TEST_CASE("different bags with one hash on a GPU stay apart", "[postproc]") {
  const auto moved = [](std::uint64_t id, std::uint64_t positions) {
    return static_cast<RawId>(id + positions * kBagPositionStride);
  };
  const RawId a = moved(8, 1);
  const RawId b = moved(7, ~std::uint64_t{0});
  REQUIRE(bag_hash_term(7, 0, 0) + bag_hash_term(8, 0, 1) ==
          bag_hash_term(a, 0, 0) + bag_hash_term(b, 0, 1));
  Example e(EACH_BACKEND());
  e.in.assign(*e.stream, {BatchShape::fixed(1, 4), {7, 8, a, b, 7, 8, a, b}, {0, 2, 4, 6, 8}});
  deduplicate_bags(*e.stream, e.in.view(), e.out);
  CHECK(e.result().indices == Ids{7, 8, a, b});
  CHECK(e.out.inverse_indices.to_host(*e.stream) == Ids{0, 1, 0, 1});
}

}  // namespace
}  // namespace embsim::test
