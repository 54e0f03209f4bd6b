#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/text.h"
#include "traces/import/converter.h"
#include "traces/import/limits.h"
#include "traces/import/text_blocks.h"

// A line is a row, and a column is a path of keys such as events.aid. Lists are passed through, so
// a column has all the values under its path.

namespace embsim {
namespace {

using Json = nlohmann::json;

/// Is given each value under its path, as text; null is empty.
using Visit = std::function<void(const std::string& path, std::string value)>;

/// Numbers keep their own spelling, so that none loses digits here.
class Walker final : public nlohmann::json_sax<Json> {
 public:
  Walker(const Visit& visit, const std::string& name) : visit_(visit), name_(name) {}

  void walk(std::string_view line, std::int64_t number) {
    line_ = number;
    if (line[line.find_first_not_of(" \t")] != '{') fail("is not a JSON object");
    Json::sax_parse(line, this);
  }

  bool null() override { return give(""); }
  bool boolean(bool value) override { return give(value ? "true" : "false"); }
  bool number_integer(number_integer_t value) override { return give(std::to_string(value)); }
  bool number_unsigned(number_unsigned_t value) override { return give(std::to_string(value)); }
  bool number_float(number_float_t /*value*/, const string_t& text) override { return give(text); }
  bool string(string_t& text) override { return give(std::move(text)); }
  bool binary(binary_t& /*bytes*/) override { return true; }

  bool start_object(std::size_t /*size*/) override { return enter(); }
  bool start_array(std::size_t /*size*/) override { return enter(); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool key(string_t& key) override {
    path_.resize(outer_.back());
    path_.append(outer_.size() > 1 ? "." : "").append(key);
    return true;
  }

  bool parse_error(std::size_t position, const std::string& /*token*/,
                   const Json::exception& /*error*/) override {
    fail(fmt::format("is not JSON at byte {}", position));
  }

 private:
  bool give(std::string value) {
    visit_(path_, std::move(value));
    return true;
  }

  bool enter() {
    if (outer_.size() == import_limits::kNesting) fail("is nested more than 64 deep");
    outer_.push_back(path_.size());
    return true;
  }

  bool leave() {
    path_.resize(outer_.back());
    outer_.pop_back();
    return true;
  }

  [[noreturn]] void fail(const std::string& cause) const {
    throw Error(fmt::format("{}:{}", name_, line_), cause,
                "JSON Lines has one whole object on each line, and no NaN");
  }

  const Visit& visit_;
  const std::string& name_;
  std::int64_t line_ = 0;
  std::string path_;
  std::vector<std::size_t> outer_;  ///< The length of the path outside each open object or list.
};

/// Calls `end_line` with the number of each line that is not blank, once its values are visited.
void walk_lines(const TextBlock& block, const std::string& name, const Visit& visit,
                const std::function<void(std::int64_t)>& end_line) {
  Walker walker(visit, name);
  std::string_view rest = block.text;
  for (std::int64_t number = block.first_line; !rest.empty(); ++number) {
    const std::size_t end =
        std::ranges::find_if(rest, [](char c) { return c == '\n' || c == '\r'; }) - rest.begin();
    const std::string_view line = rest.substr(0, end);
    rest.remove_prefix(end + (rest.substr(end).starts_with("\r\n") ? 2 : 1));
    if (line.find_first_not_of(" \t") == std::string_view::npos) continue;
    walker.walk(line, number);
    end_line(number);
  }
}

Layout lay_out(const Input& input) {
  Layout layout{"jsonl", "JSON Lines"};
  absl::flat_hash_map<std::string, std::vector<std::string>> samples;
  absl::flat_hash_map<std::string, std::int64_t> last_line;
  std::int64_t lines = 0;
  const auto visit = [&](const std::string& path, std::string value) {
    if (samples.size() == import_limits::kColumns && !samples.contains(path)) return;
    if (!samples.contains(path)) layout.columns.push_back(path);
    if (std::exchange(last_line[path], lines + 1) <= lines)
      samples[path].push_back(std::move(value));
  };
  walk_lines(TextBlocks(input, std::nullopt).next(), input.name, visit,
             [&](std::int64_t /*line*/) { ++lines; });
  layout.guess_roles([&](std::size_t column) {
    std::vector<std::string> cells = samples[layout.columns[column]];
    cells.resize(lines);
    return cells;
  });
  if (samples.contains("dense")) layout.defaults.push_back({Field::Role::dense, "dense"});
  return layout;
}

}  // namespace

Source open_json_lines(const Input& input) {
  const Layout layout = lay_out(input);
  return {input.name, layout, [=](const std::vector<Field>& fields) {
            // A key that the first lines lack may still come.
            const auto fields_of =
                std::make_shared<absl::flat_hash_map<std::string, std::vector<std::size_t>>>();
            for (std::size_t f = 0; f < fields.size(); ++f) {
              const auto known = layout.find(fields[f].column, input.name);
              (*fields_of)[known ? layout.columns[*known] : fields[f].column].push_back(f);
            }
            const auto blocks = std::make_shared<TextBlocks>(input, std::nullopt);
            return [=, count = fields.size()]() -> Block {
              TextBlock block = blocks->next();
              if (block.text.empty()) return {};
              return {[=, name = input.name, text = std::move(block)](Converter& converter) {
                        std::vector<std::vector<std::string>> cells(count);
                        const auto visit = [&](const std::string& path, const std::string& value) {
                          const auto found = fields_of->find(path);
                          if (found == fields_of->end()) return;
                          for (const std::size_t f : found->second) {
                            cells[f].push_back(value);
                            converter.survey.absent[f] = false;
                          }
                        };
                        walk_lines(text, name, visit, [&](std::int64_t line) {
                          converter.add_row(line, cells);
                          for (auto& field : cells) field.clear();
                        });
                      },
                      blocks->share_read()};
            };
          }};
}

}  // namespace embsim
