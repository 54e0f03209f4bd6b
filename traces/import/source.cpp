#include "traces/import/source.h"

#include <absl/strings/match.h>

#include <array>

#include "core/base/text.h"
#include "core/names.h"
#include "embsim/error.h"

namespace embsim {

// The files of formats/ define these. A format has a row in `kFormats`, and a rule in
// `detect_format` if its content shows what it is.
Source open_delimited(const Input& input, const Request& request);
Source open_json_lines(const Input& input, const Request& request);
std::vector<Source> open_id_lists(const Request& request);
int parts_of_sparse_items(std::string_view text);
Source open_libcachesim(const Input& input, const Request& request);
bool looks_like_libcachesim(std::string_view start);
std::vector<Source> open_arrays(const Request& request);

namespace {

template <Source (*kOpen)(const Input&, const Request&)>
std::vector<Source> open_each(const Request& given) {
  Request request = given;
  std::vector<Source> sources;
  for (const Input& input : given.inputs) {
    const std::vector<std::string>& columns =
        sources.emplace_back(kOpen(input, request)).layout.columns;
    // A later file may be nothing but the header.
    if (sources.size() == 1)
      request.wanted.insert(request.wanted.end(), columns.begin(), columns.end());
  }
  return sources;
}

std::vector<Source> open_in_python(const Request& request) {
  if (request.options.open_foreign) return request.options.open_foreign(request);
  throw Error(
      request.inputs.front().name,
      request.format == "torch" ? "is from torch.save, which needs PyTorch"
                                : "is Parquet or a folder, which needs pyarrow",
      "install the Python package, whose `embsim` command reads it, as docs/reference/python.md "
      "shows; for a folder of text files, name the files");
}

struct Format {
  std::string_view name;
  std::vector<Source> (*open)(const Request&);
  std::string_view options;  ///< The options that it takes beside those of every format.
};

constexpr std::string_view kDelimited = "delimiter header quotes encoding list_separator dates";
constexpr auto kFormats = std::to_array<Format>({
    {"csv", open_each<open_delimited>, kDelimited},
    {"tsv", open_each<open_delimited>, kDelimited},
    {"lines", open_each<open_delimited>, kDelimited},
    {"criteo", open_each<open_delimited>, kDelimited},
    {"movielens", open_each<open_delimited>, kDelimited},
    {"recbole", open_each<open_delimited>, kDelimited},
    {"jsonl", open_each<open_json_lines>, "encoding list_separator dates"},
    {"libsvm", open_id_lists, "encoding"},
    {"libffm", open_id_lists, "encoding"},
    {"adjacency", open_id_lists, "encoding"},
    {"npy", open_arrays, "features"},
    {"npz", open_arrays, "features"},
    {"oracleGeneral", open_each<open_libcachesim>, ""},
    {"parquet", open_in_python, "list_separator dates"},
    {"torch", open_in_python, "features"},
});

std::string detect_format(const Input& input, const ImportOptions& options) {
  if (std::error_code is_absent; is_directory(input.path, is_absent)) return "parquet";
  const std::string start = open_bytes(input).take(4096);
  if (start.starts_with("PAR1\x15")) return "parquet";
  // torch.save writes a zip archive that starts with its pickle; before 1.6, the pickle alone.
  const bool is_zip = start.starts_with("PK\x03\x04");
  if ((is_zip && absl::StrContains(start.substr(0, 320), "/data.pkl")) ||
      start.starts_with("\x80\x02\x8a"))
    return "torch";
  if (start.starts_with("\x93NUMPY") || is_zip) return "npy";
  if (start.starts_with("\x89HDF") || start.starts_with("\xd0\xcf\x11\xe0"))
    throw Error(input.name, "is HDF5 or a workbook, which cannot be imported",
                "pass a trace alone; save anything else as CSV, JSON Lines or NumPy arrays");
  if (absl::StrContains(input.path.filename().string(), ".oracleGeneral") ||
      looks_like_libcachesim(start))
    return "oracleGeneral";
  std::string text = open_text(input).take(4096);
  if (const int parts = parts_of_sparse_items(text); parts > 0 && !options.delimiter)
    return parts == 2 ? "libsvm" : "libffm";
  // A stray line above the objects must be refused, and not make ids of them all.
  text = text.insert(0, 1, '\n').substr(0, 256);
  std::erase_if(text, [](char c) { return c == ' ' || c == '\t' || c == '\r'; });
  const bool is_json =
      absl::StrContains(text, "\n{\"") || text.starts_with("\n[{\"") || text.starts_with("\n[\n{");
  return is_json ? "jsonl" : "csv";
}

}  // namespace

std::vector<std::string_view> format_names() {
  std::vector<std::string_view> names;
  for (const Format& format : kFormats) names.push_back(format.name);
  return names;
}

std::vector<Source> open_sources(Request request) {
  const ImportOptions& options = request.options;
  for (const std::filesystem::path& path : options.files) {
    const Input& input = request.inputs.emplace_back(Input::at(path, options.encoding));
    const std::string own = options.format.empty() ? detect_format(input, options) : options.format;
    if (!request.format.empty() && own != request.format)
      throw Error(input.name, "has another format than " + request.inputs.front().name,
                  "import them apart");
    request.format = own;
  }
  const Format& format = kFormats[choose(request.format, format_names(), "format")];
  for (const auto& [option, is_given] : {std::pair("delimiter", options.delimiter.has_value()),
                                         {"header", options.header.has_value()},
                                         {"quotes", options.quotes.has_value()},
                                         {"encoding", !options.encoding.empty()},
                                         {"list_separator", options.list_separator.has_value()},
                                         {"dates", options.day_first.has_value()},
                                         {"features", options.features.has_value()}}) {
    if (is_given && format.options.find(option) == std::string_view::npos)
      throw Error(option, "does not apply to the format of " + request.inputs.front().name,
                  "leave it out");
  }
  return format.open(request);
}

}  // namespace embsim
