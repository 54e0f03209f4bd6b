#include "embsim/checkpoint.h"

#include "core/base/files.h"
#include "core/portable/random.h"
#include "tests/runtime/sharded.h"

namespace embsim::test {
namespace {

TEST_CASE("a checkpoint from 3 shards continues identically on any number", "[checkpoint]") {
  const auto stream = stream_on(EACH_BACKEND());
  const Module module = EACH_MODULE();
  const Scratch folder;
  TableInParts unbroken(*stream, module, 1);
  unbroken.train(14);
  unbroken.save(folder / "unbroken.h5");

  TableInParts three(*stream, module, 3);
  three.train(7);
  three.save(folder / "three.h5");
  CHECK(manifest_of(folder / "three.h5") != manifest_of(folder / "unbroken.h5"));
  for (const int parts : {2, 5, 30}) {
    TableInParts resumed(*stream, module, parts);
    resumed.train(1);  // Loading must leave nothing of this.
    resumed.load(Checkpoint(folder / "three.h5"));
    resumed.train(7);
    resumed.save(folder / "resumed.h5");
    INFO(parts << " parts");
    CHECK(manifest_of(folder / "resumed.h5") == manifest_of(folder / "unbroken.h5"));
  }
}

TEST_CASE("a checkpoint of version 1 opens whole", "[checkpoint]") {
  const auto stream = stream_on("plain");
  const Checkpoint stored(source_file("data/checkpoint_v1.h5"));
  const Scratch folder;
  CheckpointWriter writer(folder / "again.h5");
  for (const TableSpec& spec : stored.tables()) {
    TableInParts table(*stream, spec.module, 2);
    table.load(stored);
    table.save(writer);
  }
  writer.finish();
  CHECK(stored.tables().size() == 4);
  CHECK(manifest_of(folder / "again.h5") == manifest_of(source_file("data/checkpoint_v1.h5")));
}

TEST_CASE("a checkpoint of version 2 opens whole, with its pause", "[checkpoint]") {
  const auto stream = stream_on("plain");
  const std::filesystem::path stored = source_file("data/checkpoint_v2.h5");
  KeyValueEmbedding module(*stream,
                           small_key_value({.rule = EvictionRule::age, .ttl = 1, .max_rows = 4}));
  module.load(*stream, Checkpoint(stored));
  const Scratch folder;
  CheckpointWriter writer(folder / "again.h5");
  module.save(*stream, writer);
  writer.finish();
  CHECK(contains(manifest_of(stored), "paused_until"));
  CHECK(manifest_of(folder / "again.h5") == manifest_of(stored));
}

TEST_CASE("a damaged checkpoint is refused by name, unless no data was hit", "[checkpoint]") {
  const auto stream = stream_on("simd");
  const Scratch folder;
  const Module module = EACH_MODULE();
  TableInParts table(*stream, module, 1, GENERATE(DType::fp32, DType::bf16));
  table.train(4);
  table.save(folder / "good.h5");
  const std::string good = read_file(folder / "good.h5");

  Random random(0);
  int refused = 0;
  for (int trial = 0; trial < 150; ++trial) {
    std::string bytes = good;
    const std::int64_t at = random.below(std::ssize(bytes));
    if (trial % 5 == 0) {
      bytes.resize(at);
    } else {
      bytes[at] = static_cast<char>(bytes[at] ^ (1 << random.below(8)));
    }
    const auto path = folder.write("bad.h5", bytes);
    const std::string error = error_of([&] { table.load(Checkpoint(path)); });
    INFO("byte " << at << ": " << error);
    refused += error == "no error" ? 0 : 1;
    REQUIRE((error == "no error" || error.starts_with(path.string() + ": ")));
    table.save(folder / "again.h5");
    REQUIRE(manifest_of(folder / "again.h5") == manifest_of(folder / "good.h5"));
  }
  CHECK(refused > 75);
}

TEST_CASE("other files, and tables that do not fit, are refused by name", "[checkpoint]") {
  const auto stream = stream_on("simd");
  const Scratch folder;
  CHECK_ERROR(Checkpoint(folder.write("a.csv", "1,2\n")), "a.csv: is not a checkpoint");
  CHECK_ERROR(Checkpoint(source_file("data/trace_v1.h5")), "is \"embsim-trace\", not a checkpoint");
  hdf5::File later = hdf5::File::create(folder / "later.h5", "later.h5");
  later.set("format", "embsim-checkpoint");
  later.set("version", 3);
  later.finish();
  CHECK_ERROR(Checkpoint(folder / "later.h5"), "has version 3, but this embsim reads up to 2");

  TableInParts(*stream, Module::kv, 1).save(folder / "kv.h5");
  const Checkpoint saved(folder / "kv.h5");
  CHECK_ERROR(TableInParts(*stream, Module::mch, 1).load(saved),
              "has no table \"mch\" (hint: its tables are \"kv\")");
  CHECK_ERROR(TableInParts(*stream, Module::kv, 1, DType::fp32).load(saved),
              "its type is fp16, but the module's is fp32");
  CHECK_ERROR(KeyValueEmbedding(
                  *stream, {saved.tables(), {}, {.type = OptimizerType::partial_row_wise_adam}})
                  .load(*stream, saved),
              "its number of buckets is 7, but the module's is 64");
}

TEST_CASE("a checkpoint that lacks a part is not written", "[checkpoint]") {
  const auto stream = stream_on("simd");
  const Scratch folder;
  const auto path = folder.write("model.h5", "older");
  const auto part = [&](int index) {
    return TableBatchedEmbedding(*stream, {.tables = {{"t", 9, 4}}, .part = {index, 2}});
  };
  {
    CheckpointWriter writer(path, /*overwrite=*/true);
    part(0).save(*stream, writer);
    CHECK_ERROR(writer.finish(), "table \"t\": has only 1 of its 2 parts");
    CHECK_ERROR(part(0).save(*stream, writer), "part 0 of 2 came in place of part 1 of 2");
    CHECK_ERROR(writer.finish(), "an earlier write to it failed");
  }
  CHECK(read_file(path) == "older");
  CHECK(folder.files() == std::vector<std::string>{"model.h5"});
}

}  // namespace
}  // namespace embsim::test
