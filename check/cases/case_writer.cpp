#include "check/cases/case_writer.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/base/files.h"
#include "core/base/text.h"
#include "embsim/error.h"
#include "traces/npy.h"

namespace embsim {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::int64_t kMostInline = 2048;

Json json_of(float value) {
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value > 0 ? "Infinity" : "-Infinity";
  const Json shortest = Json::parse(fmt::format("{}", value));
  return shortest.get<float>() == value ? shortest : Json(value);
}

/// "state[0].momentum1" as "state/0/momentum1", with any separator.
std::string with_separator(std::string name, char separator) {
  std::erase(name, ']');
  std::replace_if(
      name.begin(), name.end(), [](char c) { return c == '[' || c == '.'; }, separator);
  return name;
}

class CaseWriter {
 public:
  explicit CaseWriter(std::filesystem::path path) : path_(std::move(path)) {}

  template <class Item>
  void set(const std::string& name, const Item& value) {
    Json& slot = root_[Json::json_pointer("/" + with_separator(name, '/'))];
    if constexpr (std::is_same_v<Item, HostArray>) {
      slot = fits_inline(value) ? inline_array(value) : Json(save(name, value));
    } else if constexpr (std::is_same_v<Item, float>) {
      slot = json_of(value);
    } else {
      slot = value;
    }
  }

  /// Each input and output gets a line.
  void commit() const {
    std::vector<std::string> sections;
    for (const auto& [key, section] : root_.items()) {
      std::vector<std::string> lines;
      for (const auto& [name, value] : section.items()) lines.push_back(entry(name, dump(value)));
      sections.push_back(entry(key, section.is_object()
                                        ? "{\n    " + joined(lines, ",\n    ") + "\n  }"
                                        : dump(section)));
    }
    PendingFile(path_, shrunk_case_kind()).commit("{\n  " + joined(sections, ",\n  ") + "\n}\n");
  }

 private:
  static std::string dump(const Json& value) {
    return value.dump(-1, ' ', false, Json::error_handler_t::replace);
  }
  static std::string entry(const std::string& key, const std::string& value) {
    return fmt::format("\"{}\": {}", key, value);
  }

  static bool fits_inline(const HostArray& array) {
    return (array.dtype() == DType::fp32 || array.dtype() == DType::int64) &&
           array.size() <= kMostInline && (array.size() > 0 || array.shape().size() == 1);
  }

  /// An array of one or two dimensions as nested lists.
  static Json inline_array(const HostArray& array) {
    Json values = Json::array();
    for (std::int64_t i = 0; i < array.size(); ++i) {
      Json& list = array.shape().size() == 1 ? values : values[i / array.shape()[1]];
      list.push_back(is_float(array.dtype()) ? json_of(array.number(i)) : Json(array.integer(i)));
    }
    return values;
  }

  std::string save(const std::string& name, const HostArray& array) const {
    std::string file = fmt::format("{}.{}.npy", path_.stem().string(), with_separator(name, '-'));
    PendingFile(path_.parent_path() / file, {"an array of this case"},
                /*overwrite=*/std::filesystem::exists(path_))
        .commit(to_npy(array));
    return file;
  }

  std::filesystem::path path_;
  Json root_;
};

}  // namespace

OutputKind shrunk_case_kind() {
  return {"a case that embsim shrank", [](const std::filesystem::path& path) {
            return read_start(path, 100).find(",\n  \"why\": \"Shrunk from ") != std::string::npos;
          }};
}

void write_case(const std::filesystem::path& path, const Slice& slice, const std::string& why) {
  std::error_code problem;
  if (path.has_parent_path()) std::filesystem::create_directories(path.parent_path(), problem);
  if (problem) throw Error(path.parent_path().string(), problem.message());

  require_replaceable(path, shrunk_case_kind());  // Before its arrays are written.
  CaseWriter writer(path);
  writer.set("op", std::string(slice.problem->op()));
  writer.set("why", why);
  for (const auto& field : slice.problem->case_inputs()) {
    std::visit([&](const auto& value) { writer.set("inputs." + field.first, value); },
               field.second);
  }
  for (const auto& [name, output] : slice.outputs) writer.set("outputs." + name, output);
  writer.commit();
}

}  // namespace embsim
