#pragma once

#include <cstdint>
#include <vector>

#include "embsim/forward.h"

namespace embsim::plain {

struct CodedRow {
  float scale;
  float bias;
  std::vector<std::int64_t> codes;
};

/// Of a table on the host that is quantised to 8 bits or fewer.
CodedRow read_coded_row(const TableView& table, Row row);

}  // namespace embsim::plain
