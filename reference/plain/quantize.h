#pragma once

#include <cstdint>
#include <vector>

#include "embsim/forward.h"

namespace embsim::plain {

/// A quantised row, unpacked: each element is `code * scale + bias`.
struct CodedRow {
  float scale;
  float bias;
  std::vector<std::int64_t> codes;
};

/// Unpacks a row of a table on the host that is quantised to 8 bits or fewer.
CodedRow read_coded_row(const TableView& table, Row row);

}  // namespace embsim::plain
