#pragma once

#include <cstdint>
#include <string>

#include <optional>
#include <vector>
#include "embsim/fields.h"
#include "embsim/types.h"

namespace embsim {

/// How a raw id becomes a row.
enum class IdMode : std::uint8_t {
  identity,  ///< The id is the row.
  modulo,    ///< The row is the id's remainder by the table's height, and never negative.
  dense,     ///< Distinct ids are numbered by first appearance.
  checked,   ///< The id is the row, or row 0 if the table has none such: FBGEMM's bounds check.
};

/// Whether a mode takes -1 for a pruned id, which looks nothing up.
constexpr bool prunes(IdMode mode) { return mode == IdMode::identity || mode == IdMode::checked; }

/// The types of TorchRec's `DataType` in which a table is stored, but in which nothing is computed.
enum class Quantization : std::uint8_t { none, int8, int4, int2, nfp8 };

/// Where a table's rows live: FBGEMM's DEVICE, MANAGED and MANAGED_CACHING.
enum class Placement : std::uint8_t { device, host, cached };

/// The kind of embedding module that holds a table.
enum class Module : std::uint8_t { dense, kv, mch, hash };

/// Describes one embedding table, for traces, simulations and modules. It holds no rows.
struct TableSpec {
  std::string name;
  std::int64_t rows = 0;  ///< The table's height.
  int dim = 128;          ///< The width of a row.
  DType dtype = DType::fp32;
  Pooling pooling = Pooling::sum;
  Placement placement = Placement::cached;
  Module module = Module::dense;
  IdMode ids = IdMode::identity;
  bool rows_inferred = false;  ///< The height comes from the ids seen, not from the model.
  Quantization quantization = Quantization::none;  ///< Sets a row's bytes in a simulation.
  int buckets = 0;  ///< TorchRec's `total_num_buckets`, or 0 if it is not known.
  /// TorchRec's `is_weighted`, for a simulation. By default a table is weighted if the batches are.
  std::optional<bool> weighted{};

  // Only embedding modules read the members below.
  std::vector<std::string> features{};  ///< The keys of the features that read the table.
  /// As in `nn.EmbeddingBag`: this row starts as zeros, is never updated, and is left out of bags
  /// and their means. A negative index counts from the end. Only dense tables have one.
  std::optional<std::int64_t> padding_idx{};

  /// Whether `rows` is only a space of ids, as under TorchRec's `use_virtual_table`.
  bool is_virtual() const { return module == Module::kv && rows > 0 && !rows_inferred; }
  /// The row that `padding_idx` names, counted from 0.
  std::optional<Row> padding_row() const {
    return padding_idx && *padding_idx < 0 ? *padding_idx + rows : padding_idx;
  }

  bool operator==(const TableSpec&) const = default;
};
Fields fields_of(TableSpec& table);

}  // namespace embsim
