#include "experiments/benchmarks/lenient_json.h"

#include <absl/strings/str_replace.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <sstream>

#include "core/base/text.h"

namespace embsim {
namespace {

constexpr const char* kSpace = " \t\r\n";
constexpr int kMostDepth = 64;

/// The start of the first object whose first key is one of Google Benchmark's own, from `from` on.
std::size_t find_document(std::string_view text, std::size_t from) {
  for (; (from = text.find('{', from)) != std::string_view::npos; ++from) {
    const std::string_view rest =
        text.substr(std::min(text.find_first_not_of(kSpace, from + 1), text.size()));
    if (rest.starts_with(R"("context")") || rest.starts_with(R"("benchmarks")")) break;
  }
  return from;
}

std::string with_nulls(std::string_view text) {
  std::map<std::string, std::string> replacements;
  for (const char* before : {R"(":)", R"(": )", R"(":-)", R"(": -)"}) {
    for (const char* word : {"NaN", "Infinity", "nan", "inf"})
      replacements[std::string(before) + word] = R"(": null)";
  }
  return absl::StrReplaceAll(std::string(text), replacements);
}

bool is_deeper_than(const nlohmann::json& json, int levels) {
  if (!json.is_structured()) return false;
  return levels == 0 || std::any_of(json.begin(), json.end(), [&](const nlohmann::json& inner) {
           return is_deeper_than(inner, levels - 1);
         });
}

/// Parses the object that starts at `at`, and moves `at` past its end. The result is not a `Json`,
/// whose ordered objects could overflow the stack as they grow, before their depth is checked.
nlohmann::json take_object(std::string_view text, std::size_t& at) {
  // With as many lines before the object as in the file, an error names the right one.
  const auto lines = static_cast<std::size_t>(std::ranges::count(text.substr(0, at), '\n'));
  std::istringstream stream(std::string(lines, '\n').append(text.substr(at)));
  nlohmann::json object;
  stream >> object;
  at += static_cast<std::size_t>(stream.tellg()) - lines;
  return object;
}

}  // namespace

std::vector<Value> parse_benchmark_documents(std::string_view output, const std::string& file,
                                             const std::string& hint) {
  const std::string text = with_nulls(output);
  // A file that is only JSON may start with any key.
  std::size_t at = text.find_first_not_of(kSpace);
  if (at != std::string::npos && text[at] != '{') at = find_document(text, at);
  std::vector<Value> documents;
  for (; at != std::string::npos; at = find_document(text, at)) {
    try {
      const nlohmann::json object = take_object(text, at);
      if (is_deeper_than(object, kMostDepth)) throw Error(file, "is nested too deeply", hint);
      if (object.contains("context") || object.contains("benchmarks"))
        documents.emplace_back(Json(object), Value::Origin{"", hint});
    } catch (const Json::exception& problem) {
      if (find_document(text, at) != at) continue;  // A log's first line may start with a brace.
      const std::string_view what = problem.what();
      throw Error(file, "is not JSON: " + printable(what.substr(what.find("] ") + 2, 200)), hint);
    }
  }
  if (documents.empty()) throw Error(file, "is not JSON with a list of benchmarks", hint);
  return documents;
}

}  // namespace embsim
