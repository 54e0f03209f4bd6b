#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/base/text.h"
#include "traces/import/converter.h"
#include "traces/import/row_splitter.h"

// A line is a row, and a column is a path of keys such as events.aid. Lists are passed through, so
// a column has all the values under its path.

namespace embsim {
namespace {

using Json = nlohmann::json;

/// What is neither a string nor an int64 keeps its own spelling, so that it loses no digit here.
struct Spelt : std::string_view {};
using Scalar = std::variant<std::int64_t, std::string_view, Spelt>;
using Visit = std::function<void(const std::string& path, Scalar value)>;

/// Parses a splitter's current line, and visits each scalar in it with its path.
class Walker final : public nlohmann::json_sax<Json> {
 public:
  Walker(const RowSplitter& lines, Visit visit) : lines_(lines), visit_(std::move(visit)) {}

  void walk() {
    if (!lines_.fields()[0].starts_with('{')) fail("is not a JSON object");
    Json::sax_parse(lines_.fields()[0], this);
  }

  bool null() override { return give(Spelt{""}); }
  bool boolean(bool value) override { return give(Spelt{value ? "true" : "false"}); }
  bool number_integer(number_integer_t value) override { return give(value); }
  bool number_unsigned(number_unsigned_t value) override {
    return std::in_range<std::int64_t>(value) ? give(static_cast<std::int64_t>(value))
                                              : give(Spelt{std::to_string(value)});
  }
  bool number_float(number_float_t /*value*/, const string_t& text) override {
    return give(Spelt{text});
  }
  bool string(string_t& text) override { return give(text); }
  bool binary(binary_t& /*bytes*/) override { return true; }
  bool start_object(std::size_t size) override { return start_array(size); }
  bool end_object() override { return end_array(); }

  bool start_array(std::size_t /*size*/) override {
    if (outer_.size() == 64) fail("is nested more than 64 deep");
    outer_.push_back(path_.size());
    return true;
  }

  bool end_array() override {
    path_.resize(outer_.back());
    outer_.pop_back();
    return true;
  }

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
  bool give(Scalar value) {
    visit_(path_, value);
    return true;
  }

  [[noreturn]] void fail(const std::string& cause) const {
    throw lines_.error(cause, "JSON Lines has one whole object on each line, and no NaN");
  }

  const RowSplitter& lines_;
  Visit visit_;
  std::string path_;
  std::vector<std::size_t> outer_;  ///< The length of the path outside each open object or list.
};

Layout lay_out(const Input& input) {
  Layout layout{"jsonl", "JSON Lines"};
  absl::flat_hash_map<std::string, std::map<std::size_t, std::string>> samples;  // By path and row.
  std::size_t rows = 0;
  const auto visit = [&](const std::string& path, Scalar value) {
    if (!samples.contains(path) && std::ssize(samples) == kMostColumns) return;
    if (!samples.contains(path)) layout.columns.push_back(path);
    samples[path].emplace(rows, std::visit([](auto own) { return fmt::to_string(own); }, value));
  };
  RowSplitter lines(TextBlocks(input).next(), {}, input.name);
  for (Walker walker(lines, visit); lines.next_row(); ++rows) walker.walk();
  layout.guess_roles([&](std::size_t column) {
    std::vector<std::string> cells(rows);
    for (const auto& [row, cell] : samples[layout.columns[column]]) cells[row] = cell;
    return cells;
  });
  return layout;
}

std::function<Block()> read_blocks(const Input& input, const Layout& layout,
                                   const std::vector<KeptColumn>& fields) {
  // The fields that read each path. A path that the first lines lack may still come, and is late.
  absl::flat_hash_map<std::string, std::vector<std::pair<std::size_t, bool>>> fields_of;
  for (std::size_t f = 0; f < fields.size(); ++f) {
    const auto known = layout.find(fields[f].column, input.name);
    fields_of[known ? layout.columns[*known] : fields[f].column].emplace_back(f, !known);
  }
  return TextBlocks(input).parsed_by([=](TextBlock text, Converter& converter) {
    const auto visit = [&](const std::string& path, Scalar value) {
      const auto found = fields_of.find(path);
      if (found == fields_of.end()) return;
      for (const auto& [f, is_late] : found->second) {
        if (is_late) converter.late_fields.insert(f);
        value.index() == 0   ? converter.add(f, get<0>(value))
        : value.index() == 1 ? converter.add(f, get<1>(value))
                             : converter.add_text(f, get<2>(value));
      }
    };
    RowSplitter lines(std::move(text), {}, input.name);
    for (Walker walker(lines, visit); lines.next_row(); converter.end_row()) {
      converter.line = lines.line();
      walker.walk();
    }
  });
}

}  // namespace

Source open_json_lines(const Input& input, const Request& /*request*/) {
  const Layout layout = lay_out(input);
  return {input.name, layout, std::bind_front(read_blocks, input, layout)};
}

}  // namespace embsim
