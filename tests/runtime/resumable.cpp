#include "tests/runtime/resumable.h"

#include <sys/resource.h>

#include <iostream>

#include "reference/simd/operators.h"

// A program for tests to kill. It trains on RocksDB, below DRAM if that has rows, from
// FOLDER/model.h5, if that exists, and prints the table's bytes and its own.
//
//   embsim-resumable FOLDER KEYS DIM MEMORY_BYTES SAVE_EVERY LAST_STEP DRAM_ROWS

int main(int argc, char** argv) try {
  using namespace embsim;
  const std::vector<std::string> words(argv + 1, argv + argc);
  const test::ResumableRun run{std::stoll(words.at(1)), std::stoi(words.at(2))};
  KeyValueOptions options = run.options();
  options.dram_rows = std::stoll(words.at(6));
  options.store = options.dram_rows > 0 ? Store::dram_ssd : Store::rocksdb;
  options.folder = words.at(0);
  options.memory_bytes = std::stoll(words.at(3));

  const auto stream = simd::backend().make_stream({.threads = 1});
  KeyValueEmbedding module(*stream, options);
  const std::filesystem::path path = options.folder / "model.h5";
  if (std::filesystem::exists(path)) module.load(*stream, Checkpoint(path));
  while (module.step() < std::stoll(words.at(5))) {
    run.train_until(*stream, module, module.step() + std::stoll(words.at(4)));
    CheckpointWriter writer(path);
    module.save(*stream, writer);
    writer.finish();
  }
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  std::cout << "[" << module.counters().bytes << ", " << 1024 * usage.ru_maxrss << "]\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 2;
}
