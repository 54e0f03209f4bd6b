#pragma once

#include <cstdio>
#include <filesystem>
#include <string>
#include <variant>
#include <vector>

#include "embsim/key_value.h"
#include "embsim/managed_collision.h"
#include "tests/support/support.h"
#include "traces/hdf5_file.h"

// One table of any module, trained in several parts.

namespace embsim::test {

#define EACH_MODULE() GENERATE(Module::dense, Module::kv, Module::mch, Module::hash)

/// Whether this build has it. If not, it tells CTest that the test is skipped.
inline bool has_rocksdb() {
  if (!EMBSIM_HAS_ROCKSDB) std::puts("skipped: this build has no RocksDB");
  return EMBSIM_HAS_ROCKSDB;
}

/// Of one feature.
inline JaggedBatch bags_of(const std::vector<std::vector<RawId>>& bags) {
  JaggedBatch batch{BatchShape::fixed(1, std::ssize(bags))};
  for (const std::vector<RawId>& bag : bags) {
    batch.indices.insert(batch.indices.end(), bag.begin(), bag.end());
    batch.offsets.push_back(std::ssize(batch.indices));
  }
  return batch;
}

template <class Embedding>
std::vector<float> look_up(Stream& stream, Embedding& module, const JaggedBatch& batch) {
  const Buffer<float> output(stream.backend(), module.output_size(batch.view()));
  module.forward(stream, batch.view(), output.view());
  return output.to_host(stream);
}

/// With a gradient of all ones.
template <class Embedding>
std::vector<float> step_on(Stream& stream, Embedding& module, const JaggedBatch& batch) {
  std::vector<float> output = look_up(stream, module, batch);
  module.backward(stream, upload(stream, std::vector<float>(output.size(), 1)).view());
  return output;
}

template <class Embedding>
void save(Stream& stream, Embedding& module, const std::filesystem::path& path) {
  CheckpointWriter writer(path);
  module.save(stream, writer);
  writer.finish();
}

/// It has the checksum of every array, so it tells whether two checkpoints are equal.
inline std::string manifest_of(const std::filesystem::path& path) {
  return hdf5::File::open(path).text("manifest");
}

class TableInParts {
 public:
  static constexpr int kBuckets = 7;
  static constexpr std::int64_t kIds = 203;

  /// The table is named after its module.
  TableInParts(Stream& stream, Module module, int parts, DType dtype = DType::fp16);

  /// Popular ids below `kIds`, which drift.
  static JaggedBatch batch_at(std::int64_t step);

  void train(int steps);
  void save(CheckpointWriter& writer);
  void save(const std::filesystem::path& path);
  void load(const Checkpoint& checkpoint);

 private:
  JaggedBatch own_ids(const JaggedBatch& batch, int part) const;

  Stream& stream_;
  Module module_;
  std::vector<std::variant<TableBatchedEmbedding, KeyValueEmbedding, ManagedCollisionEmbedding>>
      parts_;
};

/// One key-value table whose rows have one column, start at 0, and fall by 1 for each lookup.
inline KeyValueOptions small_key_value(const Eviction& eviction = {}) {
  return {.tables = {{.name = "t", .dim = 1, .module = Module::kv}},
          .optimizer = {.learning_rate = 1},
          .init_range = 0,
          .buckets = 1,
          .eviction = eviction};
}

}  // namespace embsim::test
