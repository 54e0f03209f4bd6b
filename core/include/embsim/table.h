#pragma once

#include <cstdint>
#include <string>

#include "embsim/types.h"

namespace embsim {

/// How a raw id becomes a row.
enum class IdMode : std::uint8_t {
  identity,  ///< The id is the row.
  modulo,    ///< The remainder by the table's height, never negative.
  dense,     ///< Distinct ids are numbered by first appearance.
};

/// Where a table's rows live: FBGEMM's DEVICE, MANAGED and MANAGED_CACHING.
enum class Placement : std::uint8_t { device, host, cached };

/// The kind of embedding module that holds a table.
enum class Module : std::uint8_t { dense, kv, mch, hash };

struct TableSpec {
  std::string name;
  std::int64_t rows = 0;
  int dim = 128;
  DType dtype = DType::fp32;
  Pooling pooling = Pooling::sum;
  Placement placement = Placement::cached;
  Module module = Module::dense;
  IdMode ids = IdMode::identity;
  bool rows_inferred = false;  ///< The height comes from the ids seen, not from the model.

  bool operator==(const TableSpec&) const = default;
};

}  // namespace embsim
