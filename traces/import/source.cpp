#include "traces/import/source.h"

#include <absl/strings/match.h>

#include <array>

#include "core/names.h"
#include "core/text.h"
#include "embsim/error.h"
#include "traces/import/text_source.h"

namespace embsim {
namespace {

using namespace std::string_view_literals;

enum class Family : std::uint8_t { delimited, json_lines, arrays, oracle_general, parquet, torch };

Family family_named(const std::string& format) {
  constexpr auto kFormats =
      std::to_array<std::string_view>({"csv", "tsv", "lines", "criteo", "movielens", "jsonl", "npy",
                                       "npz", "oracleGeneral", "parquet", "torch"});
  choose(format, kFormats, "--format");
  return format == "jsonl"           ? Family::json_lines
         : format == "parquet"       ? Family::parquet
         : format == "torch"         ? Family::torch
         : format.starts_with("np")  ? Family::arrays
         : format == "oracleGeneral" ? Family::oracle_general
                                     : Family::delimited;
}

Family detect_family(const Input& input) {
  const std::string start = open_bytes(input)->take(4096);
  if (start.starts_with("PAR1\x15")) return Family::parquet;
  // torch.save writes a zip archive that starts with its pickle; before 1.6, the pickle alone.
  if ((start.starts_with("PK\x03\x04") && absl::StrContains(start.substr(0, 320), "/data.pkl")) ||
      start.starts_with("\x80\x02\x8a"))
    return Family::torch;
  if (start.starts_with("\x93NUMPY") || start.starts_with("PK\x03\x04")) return Family::arrays;
  for (const auto& [signature, kind] : {std::pair("\x89HDF"sv, "HDF5"),

                                        {"\xd0\xcf\x11\xe0", "a workbook"}}) {
    if (!start.starts_with(signature)) continue;
    throw Error(input.name, fmt::format("is {}, which cannot be imported", kind),
                "save it as CSV, JSON Lines or NumPy arrays");
  }
  if (absl::StrContains(input.path.filename().string(), ".oracleGeneral") ||
      (looks_like_oracle_general(start) && !is_utf16(start))) {
    return Family::oracle_general;
  }
  // A stray line above the objects must be refused, and not make ids of them all.
  std::string text = "\n" + open_text(input)->take(256);
  std::erase_if(text, [](char c) { return c == ' ' || c == '\t' || c == '\r'; });
  const bool json =
      absl::StrContains(text, "\n{\"") || text.starts_with("\n[{\"") || text.starts_with("\n[\n{");
  return json ? Family::json_lines : Family::delimited;
}

void refuse_unused_options(const ImportOptions& options, Family family, const std::string& place) {
  const bool delimited = family == Family::delimited;
  const bool text = delimited || family == Family::json_lines || family == Family::parquet;
  for (const auto& [option, unused] :
       {std::pair("--delimiter", options.delimiter && !delimited),
        {"--header", options.header && !delimited},
        {"--list-separator", options.list_separator && !text},
        {"--dates", options.day_first && !text},
        {"--bag-by", !options.bag_by.empty() && !text},
        {"--features", options.features && family != Family::arrays && family != Family::torch}}) {
    if (unused) throw Error(option, "does not apply to the format of " + place, "leave it out");
  }
}

void require_python(Family family, const std::string& place) {
  if ((family != Family::parquet && family != Family::torch) || python_formats().open_parquet)
    return;
  throw Error(place,
              family == Family::parquet ? "is Parquet, which needs pyarrow"
                                        : "is from torch.save, which needs PyTorch",
              "install the Python package, whose `embsim` command reads it; see docs/python.md");
}

}  // namespace

PythonFormats& python_formats() {
  static PythonFormats formats;
  return formats;
}

std::vector<Source> open_sources(const ImportOptions& options,
                                 const std::vector<std::string>& wanted) {
  std::vector<Input> inputs;
  Family family{};
  for (const std::filesystem::path& path : options.files) {
    const Input& input = inputs.emplace_back(Input::at(path));
    const Family own = options.format.empty() ? detect_family(input) : family_named(options.format);
    if (inputs.size() > 1 && own != family) {
      throw Error(input.name, "has another format than " + inputs.front().name,
                  "import them apart");
    }
    family = own;
  }
  refuse_unused_options(options, family, inputs.front().name);

  require_python(family, inputs.front().name);

  if (family == Family::torch) return open_arrays(python_formats().convert_torch(inputs), options);
  if (family == Family::arrays) return open_arrays(inputs, options);
  std::vector<Source> sources;
  std::vector<std::string> names = wanted;
  for (const Input& input : inputs) {
    // A later file may be nothing but the header.
    if (sources.size() == 1)
      names.insert(names.end(), sources[0].layout.columns.begin(), sources[0].layout.columns.end());
    sources.push_back(family == Family::delimited    ? open_delimited(input, options, names)
                      : family == Family::json_lines ? open_json_lines(input)
                      : family == Family::parquet    ? python_formats().open_parquet(input)
                                                     : open_oracle_general(input));
  }
  return sources;
}

}  // namespace embsim
