#pragma once

#include <string>
#include <utility>
#include <vector>

#include "embsim/trace_import.h"
#include "tests/support/support.h"

namespace embsim::test {

using Ids = std::vector<std::int64_t>;
/// Names and contents.
using Files = std::vector<std::pair<std::string, std::string>>;

struct Imported : ImportResult {
  TraceSchema schema;
  std::vector<TraceBatch> rows;
  Ids raw_ids;        ///< Of the first batch.
  std::string bytes;  ///< Of the whole trace.
};

/// Reads the first `named` files, or all. A failure must leave no file behind.
Imported import_files(const Files& files, ImportOptions options = {}, std::size_t named = -1);
Imported import_texts(const std::vector<std::string>& texts, ImportOptions options = {},
                      const std::string& tables = "");
/// Below a header that names it "id".
Imported import_column(const std::string& cells, ImportOptions options = {});

std::string gzipped(const std::string& text);
std::string zstd_of(const std::string& text);
std::string zipped(const Files& members, bool deflate);
/// Of text without characters beyond ASCII.
std::string utf16_of(const std::string& text, bool big_endian);

}  // namespace embsim::test
