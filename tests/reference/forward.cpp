#include "embsim/forward.h"

#include <sys/mman.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/portable/half.h"
#include "core/staging.h"
#include "embsim/quantize.h"
#include "tests/support/support.h"

namespace embsim::test {
namespace {

using Floats = std::vector<float>;

/// One table of the rows [1, 10], [2, 20] and [3, 30].
struct Lookup {
  Floats run(const JaggedBatch& batch, Pooling pooling = Pooling::sum) {
    const std::vector<int> features(batch.shape.features(), 0);
    const ForwardArgs args{tables, features, staged.stage(*stream, batch.view()), pooling};
    const Buffer<float> output(stream->backend(), forward_output_size(args));
    tbe_forward(*stream, args, output.view());
    return output.to_host(*stream);
  }

  std::unique_ptr<Stream> stream;
  Buffer<float> weights = upload<float>(*stream, {1, 10, 2, 20, 3, 30});
  std::vector<TableView> tables{{weights.view(), 2}};
  StagedBatch staged{stream->backend()};
};

TEST_CASE("forward pools by sum, by mean and not at all", "[forward]") {
  Lookup lookup{stream_on(EACH_BACKEND())};
  JaggedBatch batch{BatchShape::fixed(2, 2), {0, 2, kPruned, 1, 1}, {0, 2, 2, 4, 5}};
  CHECK(lookup.run(batch) == Floats{4, 40, 2, 20, 0, 0, 2, 20});
  CHECK(lookup.run(batch, Pooling::mean) == Floats{2, 20, 1, 10, 0, 0, 2, 20});
  CHECK(lookup.run(batch, Pooling::none) == Floats{1, 10, 3, 30, 0, 0, 2, 20, 2, 20});

  batch.per_sample_weights = {2, 4, NAN, 3, -1};
  CHECK(lookup.run(batch, Pooling::mean) == Floats{7, 70, 3, 30, 0, 0, -2, -20});
}

TEST_CASE("forward names a bad id or offset, and works again afterwards", "[forward]") {
  Lookup lookup{stream_on(EACH_BACKEND())};
  const Pooling pooling = GENERATE(Pooling::sum, Pooling::none);
  const BatchShape shape = BatchShape::fixed(1, 3);
  CHECK_ERROR(lookup.run({shape, {0, 3, 9}, {0, 1, 2, 3}}, pooling), "indices[1]: ");
  CHECK_ERROR(lookup.run({shape, {0, 1, -2}, {0, 1, 2, 3}}, pooling), "indices[2]: ");
  CHECK_ERROR(lookup.run({shape, {0, 1, 2}, {1, 1, 2, 3}}, pooling), "offsets[0]: ");
  CHECK_ERROR(lookup.run({shape, {0, 1, 2}, {0, 900, 2, 3}}, pooling), "offsets[2]: ");
  CHECK_ERROR(lookup.run({shape, {0, 1, 2}, {0, 1, 2, 4}}, pooling), "offsets[3]: ");
  CHECK_ERROR(lookup.run({shape, {0, 1, 2}, {0, 1, 2, 2}}, pooling), "offsets[3]: ");
  CHECK_ERROR(lookup.run({shape, {0, 1, 2}, {0, 3}}, pooling), "offsets: has 2 elements, not 4");
  CHECK(lookup.run({shape, {0, 1, 2}, {0, 1, 2, 3}}, pooling) == Floats{1, 10, 2, 20, 3, 30});
}

TEST_CASE("forward finds a bad id at any place of a long bag", "[forward]") {
  Lookup lookup{stream_on(EACH_BACKEND())};
  const int place = GENERATE(0, 7, 18);
  JaggedBatch batch{BatchShape::fixed(1, 1), std::vector<RawId>(19, 1), {0, 19}};
  // The low 32 bits of the last two are a row.
  for (const RawId id : {RawId{3}, RawId{-2}, RawId{1} << 32, RawId{-1} << 63}) {
    batch.indices[place] = id;
    CHECK_ERROR(lookup.run(batch), "indices[" + std::to_string(place) + "]: ");
  }
  batch.indices[place] = kPruned;
  CHECK(lookup.run(batch) == Floats{36, 360});
}

TEST_CASE("forward refuses combinations that have no meaning", "[forward]") {
  Lookup lookup{stream_on("simd")};
  CHECK_ERROR(lookup.run({BatchShape::variable({{1}}), {0}, {0, 1}}, Pooling::none),
              "variable batch");
  CHECK_ERROR(lookup.run({BatchShape::fixed(1, 1), {0}, {0, 1}, {2}}, Pooling::none), "weights");
  CHECK_ERROR(BatchShape::variable({{1, 2}, {1}}), "feature 1 has 1 rank");
  CHECK_ERROR(BatchShape::variable({{1, -2}}), "-2 is not a possible batch size");
  lookup.tables[0].dim = 4;
  CHECK_ERROR(lookup.run({BatchShape::fixed(1, 1), {0}, {0, 1}}), "do not make whole rows");
}

TEST_CASE("forward rounds 16-bit outputs to nearest, ties to even", "[forward]") {
  const auto stream = stream_on(EACH_BACKEND());
  const int dim = GENERATE(1, 4, 32);
  Floats values;
  for (const float step : {0x1p-11F, 0x1p-8F}) {
    for (const float steps : {0.9F, 1.0F, 1.1F, 3.0F})
      values.insert(values.end(), dim, 1 + steps * step);
  }
  for (const float extreme : {1e-7F, -7e4F, INFINITY}) values.insert(values.end(), dim, extreme);
  JaggedBatch batch{BatchShape::fixed(1, std::ssize(values) / dim)};
  for (Row row = 0; row < batch.shape.bags(); ++row) {
    batch.indices.push_back(row);
    batch.offsets.push_back(row + 1);
  }

  const auto weights = upload(*stream, values);
  const std::vector<TableView> tables{{weights.view(), dim}};
  StagedBatch staged(stream->backend());
  const ForwardArgs args{tables, {}, staged.stage(*stream, batch.view())};
  const auto check_output = [&]<class Narrow>(Narrow (*narrow)(float)) {
    const Buffer<Narrow> output(stream->backend(), std::ssize(values));
    tbe_forward(*stream, args, output.view());
    const std::vector<Narrow> got = output.to_host(*stream);
    for (std::size_t i = 0; i < values.size(); ++i) REQUIRE(got[i].bits == narrow(values[i]).bits);
  };
  check_output(to_half);
  check_output(to_bfloat16);
}

TEST_CASE("forward takes tables and outputs at any element's address", "[forward]") {
  const auto stream = stream_on(EACH_BACKEND());
  Floats values(17);
  std::iota(values.begin(), values.end(), 0);
  const auto weights = upload(*stream, values);
  const std::vector<TableView> tables{{weights.view().subview(1, 16), 8}};
  const JaggedBatch batch{BatchShape::fixed(1, 1), {1}, {0, 1}};
  StagedBatch staged(stream->backend());
  const auto output = upload(*stream, Floats(10, -1));
  tbe_forward(*stream, {tables, {}, staged.stage(*stream, batch.view())},
              output.view().subview(1, 8));
  CHECK(output.to_host(*stream) == Floats{-1, 9, 10, 11, 12, 13, 14, 15, 16, -1});
}

TEST_CASE("quantised rows are written and read at any byte's address", "[forward]") {
  const RowFormat format{GENERATE(8, 4, 2), GENERATE(RowLayout::tbe, RowLayout::fused)};
  const int skew = GENERATE(0, 5);
  constexpr int kDim = 37;
  // Each row holds 0 and the largest code, so its scale is 1 and its values come back exactly.
  Floats values(std::size_t{3} * kDim);
  for (int i = 0; i < std::ssize(values); ++i) {
    values[i] =
        static_cast<float>((i % kDim == 1 ? -1 : i * (i % kDim)) & ((1 << format.bits) - 1));
  }

  const auto stream = stream_on(EACH_BACKEND());
  const auto rows = upload(*stream, values);
  const std::int64_t size = std::int64_t{3} * format.row_bytes(kDim);
  const auto bytes = upload(*stream, std::vector<std::uint8_t>(skew + size, 0xff));
  const View<std::uint8_t> table = bytes.view().subview(skew, size);
  quantize_rows(*stream, {rows.view(), kDim}, format, table);
  const std::vector<std::uint8_t> written = bytes.to_host(*stream);
  CHECK(std::count(written.begin(), written.begin() + skew, 0xff) == skew);

  const std::vector<TableView> tables{{table, kDim, format}};
  const JaggedBatch batch{BatchShape::fixed(1, 3), {0, 1, 2}, {0, 1, 2, 3}};
  StagedBatch staged(stream->backend());
  for (const Pooling pooling : {Pooling::sum, Pooling::none}) {
    const auto output = upload(*stream, Floats(values.size(), -1));
    tbe_forward(*stream, {tables, {}, staged.stage(*stream, batch.view()), pooling}, output.view());
    CHECK(output.to_host(*stream) == values);
  }
}

TEST_CASE("forward addresses elements past 2^31 and 2^32", "[forward]") {
  const auto stream = stream_on(GENERATE("plain", "simd", "emulated"));
  const Row row = GENERATE(Row{1} << 24, Row{1} << 25);
  const Pooling pooling = GENERATE(Pooling::sum, Pooling::none);

  // Address space alone: only the one row is ever touched.
  const std::int64_t elements = (row + 1) * 128;
  void* memory = mmap(nullptr, elements * sizeof(Half), PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  REQUIRE(memory != MAP_FAILED);
  const View<Half> weights(static_cast<Half*>(memory), elements, stream->backend().memory());
  std::fill_n(weights.data() + row * 128, 128, to_half(7));

  const std::vector<TableView> tables{{weights, 128}};
  const BatchShape shape = BatchShape::fixed(1, 1);
  const auto indices = upload<std::int32_t>(*stream, {static_cast<std::int32_t>(row)});
  const auto offsets = upload<std::int32_t>(*stream, {0, 1});
  const Buffer<float> output(stream->backend(), 128);
  tbe_forward(*stream, {tables, {}, {shape, indices.view(), offsets.view()}, pooling},
              output.view());
  CHECK(output.to_host(*stream) == Floats(128, 7));
  munmap(memory, elements * sizeof(Half));
}

}  // namespace
}  // namespace embsim::test
