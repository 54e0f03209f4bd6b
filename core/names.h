#pragma once

#include <array>
#include <span>
#include <string>
#include <string_view>

#include "embsim/bounds_check.h"
#include "embsim/cache.h"
#include "embsim/collision.h"
#include "embsim/eviction.h"
#include "embsim/optimizer.h"
#include "embsim/postproc.h"
#include "embsim/row_format.h"
#include "embsim/sharding.h"
#include "embsim/table.h"
#include "embsim/view.h"

// How enumerations are spelt in files, options and messages.

namespace embsim {

/// The name of each value of an enumeration, in the order of the values.
template <class Enum>
inline constexpr auto kNames = nullptr;

template <>
inline constexpr auto kNames<DType> = std::to_array<std::string_view>({"fp32", "fp16", "bf16",
                                                                       "int32", "int64", "uint8"});
template <>
inline constexpr auto kNames<RowLayout> = std::to_array<std::string_view>({"tbe", "fused"});
template <>
inline constexpr auto kNames<Pooling> = std::to_array<std::string_view>({"sum", "mean", "none"});
template <>
inline constexpr auto kNames<IdMode> = std::to_array<std::string_view>({"identity", "modulo",
                                                                        "dense", "checked"});
template <>
inline constexpr auto kNames<Quantization> =
    std::to_array<std::string_view>({"none", "int8", "int4", "int2", "nfp8"});
template <>
inline constexpr auto kNames<Placement> = std::to_array<std::string_view>({"device", "host",
                                                                           "cached"});
template <>
inline constexpr auto kNames<Module> = std::to_array<std::string_view>({"dense", "kv", "mch",
                                                                        "hash"});
template <>
inline constexpr auto kNames<Sharding> = std::to_array<std::string_view>({"tw", "rw", "cw", "dp",
                                                                          "twrw", "twcw", "grid"});
/// How TorchRec spells each `Sharding`.
inline constexpr auto kTorchRecShardings =
    std::to_array<std::string_view>({"table_wise", "row_wise", "column_wise", "data_parallel",
                                     "table_row_wise", "table_column_wise", "grid_shard"});
template <>
inline constexpr auto kNames<CommDtype> = std::to_array<std::string_view>({"fp32", "fp16", "bf16",
                                                                           "fp8"});
template <>
inline constexpr auto kNames<Memory> = std::to_array<std::string_view>({"host", "cuda",
                                                                        "emulated"});
template <>
inline constexpr auto kNames<CacheAlgorithm> =
    std::to_array<std::string_view>({"fbgemm-lru", "fbgemm-lfu", "fbgemm-direct"});
template <>
inline constexpr auto kNames<OptimizerType> = std::to_array<std::string_view>(
    {"exact_sgd", "exact_adagrad", "exact_row_wise_adagrad", "adam", "partial_row_wise_adam",
     "lamb", "partial_row_wise_lamb", "lars_sgd"});
template <>
inline constexpr auto kNames<WeightDecayMode> = std::to_array<std::string_view>({"none", "l2",
                                                                                 "decouple"});
template <>
inline constexpr auto kNames<BoundsCheckMode> = std::to_array<std::string_view>({"fatal", "warning",
                                                                                 "ignore", "none"});

template <>
inline constexpr auto kNames<MchPolicy> = std::to_array<std::string_view>({"lfu", "lru",
                                                                           "distance_lfu"});
template <>
inline constexpr auto kNames<MchFilter> =
    std::to_array<std::string_view>({"none", "dynamic", "average", "probabilistic"});
template <>
inline constexpr auto kNames<HashEviction> = std::to_array<std::string_view>({"none", "ttl",
                                                                              "lru"});

template <>
inline constexpr auto kNames<EvictionRule> = std::to_array<std::string_view>(
    {"none", "age", "count", "age_and_count", "l2_norm", "oldest", "feature_score", "score"});

template <>
inline constexpr auto kNames<Store> = std::to_array<std::string_view>({"resident", "dram",
                                                                       "rocksdb", "dram_ssd"});

template <>
inline constexpr auto kNames<Keep> = std::to_array<std::string_view>({"first", "last"});

/// The name of a value of an enumeration.
template <class Enum>
std::string_view name_of(Enum value) {
  return kNames<Enum>[static_cast<std::size_t>(value)];
}

/// The position of `name` among `choices`. Throws, blaming `place`, if it is not there.
std::size_t choose(std::string_view name, std::span<const std::string_view> choices,
                   const std::string& place);

/// The value of an enumeration that has this name. Throws, blaming `place`, if there is none.
template <class Enum>
Enum parse_name(std::string_view name, const std::string& place) {
  return static_cast<Enum>(choose(name, kNames<Enum>, place));
}

/// Reads a sharding in embsim's spelling or TorchRec's, and in any letter case.
Sharding parse_sharding(std::string_view name, const std::string& place);

/// Reads the name of a type that tables and outputs can have.
inline DType parse_float_dtype(std::string_view name, const std::string& place) {
  return static_cast<DType>(choose(name, std::span(kNames<DType>).first(3), place));
}

/// The names of a table's types: those of floats, and then those of quantisations.
inline constexpr auto kTableTypes =
    std::to_array<std::string_view>({"fp32", "fp16", "bf16", "int8", "int4", "int2", "nfp8"});
/// The name of a table's type, which is one of `kTableTypes`.
std::string_view type_name(const TableSpec& table);
/// Sets a table's `dtype` and `quantization` from one of `kTableTypes`.
void parse_type(std::string_view name, const std::string& place, TableSpec& table);

}  // namespace embsim
