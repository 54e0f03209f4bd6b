#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "embsim/optimizer.h"
#include "runtime/tables/zch/collision_map.h"
#include "traces/hdf5_file.h"

// What a checkpoint says of its own contents.

namespace embsim::checkpoint {

inline constexpr const char* kName = "embsim-checkpoint";
inline constexpr std::int64_t kVersion = 2;
inline constexpr const char* kDamagedHint =
    "the file is damaged: use an earlier checkpoint, or another copy";

enum class Array : std::uint8_t {
  weight,
  momentum1,
  momentum2,
  weight_id,
  metadata,
  bucket,
  history,
  history_bucket,
  paused_until
};

/// What a checkpoint says of a table. All parts of the table must agree on this.
struct SavedTable {
  /// Takes from a managed-collision map the settings that decide where ids are found.
  void set_map(const MapConfig& config);
  /// The settings of a map that finds the same rows as the saved one.
  MapConfig map_config(const Part& part) const;
  Buckets id_buckets() const { return Buckets::over(input_hash_size, buckets); }

  /// The arrays that such a table has.
  std::map<Array, hdf5::RowType> arrays() const;

  bool operator==(const SavedTable&) const = default;

  TableSpec spec{};
  OptimizerType optimizer{};
  std::int64_t step = 0;
  int buckets = 1;
  std::int64_t input_hash_size = 0;
  std::int64_t map_step = 0;  ///< The batches that the table's map has learnt from.
  int max_probe = HashOptions().max_probe;
  bool disable_fallback = false;
  bool pauses = false;      ///< Whether a key-value table pauses between rounds of eviction.
  bool has_scores = false;  ///< Whether its counts are feature scores, in thousandths.
};

/// The size and checksum of an array's bytes.
struct Digest {
  void add(View<const std::byte> more);
  bool operator==(const Digest&) const = default;

  std::int64_t bytes = 0;
  std::uint32_t crc32 = 0;
};

/// The bytes of a string, or of any other array on the host.
View<const std::byte> bytes_of(const auto& values) {
  const std::span bytes = std::as_bytes(std::span(values));
  return {bytes.data(), std::ssize(bytes)};
}

Digest digest_of(const auto& values) {
  Digest digest;
  digest.add(bytes_of(values));
  return digest;
}

struct Entry {
  SavedTable table;
  std::map<Array, Digest> digests{};
};

/// What a train loop keeps besides its tables.
struct Training {
  static constexpr const char* kArray = "training/values";
  static constexpr hdf5::RowType kRow{DType::fp32, 1};

  std::map<std::string, std::string> state;
  std::vector<float> values{};
};

struct Manifest {
  std::vector<Entry> tables{};
  std::optional<Training> training{};  ///< A train loop's state, without its values.
  Digest training_digest{};
};

std::string path_of(std::size_t table, Array array);

std::string manifest_to_json(const Manifest& manifest);
Manifest manifest_from_json(const std::string& text);

}  // namespace embsim::checkpoint
