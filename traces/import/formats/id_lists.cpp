#include <absl/strings/str_split.h>

#include <algorithm>
#include <set>

#include "core/base/text.h"
#include "traces/import/converter.h"
#include "traces/import/row_splitter.h"

// Lines that start with one word, and go on with any number of ids: libsvm's label and index:value,
// libffm's label and field:index:value, and an adjacency list's user and items, as LightGCN has it.

namespace embsim {
namespace {

using Words = std::vector<std::string>;

/// A line's words, without a comment, and without the query number that svmlight allows.
Words words_of(std::string_view line) {
  Words words = absl::StrSplit(std::string(line.substr(0, line.find('#'))), absl::ByAnyChar(" \t"),
                               absl::SkipEmpty());
  std::erase_if(words, [](const std::string& word) { return word.starts_with("qid:"); });
  return words;
}

Layout lay_out(const Request& request) {
  using enum KeptColumn::Role;
  const std::string& format = request.format;
  if (format == "adjacency")
    return {format, "adjacency lists", {"user", "item"}, {{ids, "user"}, {ids, "item"}}};
  Layout layout{format, format, {"label"}, {{label, "label"}}};
  layout.weighted = true;
  std::set<std::uint64_t> fields;  // libffm's fields, of which any line may bring a new one.
  for (std::size_t i = 0; format == "libffm" && i < request.inputs.size(); ++i) {
    TextBlocks blocks(request.inputs[i]);
    for (TextBlock block; !(block = blocks.next()).text.empty();) {
      for (RowSplitter lines(std::move(block), {}, request.inputs[i].name); lines.next_row();) {
        const Words words = words_of(lines.fields()[0]);
        for (std::size_t w = 1; w < words.size(); ++w)
          fields.insert(cells::value_of(words[w], 10).value_or(0));
      }
    }
  }
  if (format == "libsvm") layout.columns.emplace_back("feature");
  for (const std::uint64_t field : fields) layout.columns.push_back(fmt::format("field{}", field));
  for (const std::string& column : std::span(layout.columns).subspan(1))
    layout.defaults.push_back({ids, column});
  return layout;
}

/// Adds a line's words as one row. `fields_of` gives the fields that read each column.
void parse_line(const Words& words, const std::multimap<std::string, std::size_t>& fields_of,
                Converter& converter) {
  const Layout& layout = converter.source.layout;
  const std::size_t item_parts = layout.format == "libffm" ? 3 : layout.weighted ? 2 : 1;
  const auto add = [&](const std::string& column, const std::string& cell, double weight) {
    for (auto [entry, end] = fields_of.equal_range(column); entry != end; ++entry) {
      converter.add_text(entry->second, cell);
      if (item_parts == 1 || entry->second >= converter.records.features.size()) continue;
      JaggedBatch& feature = converter.records.features[entry->second];
      feature.per_sample_weights.resize(feature.indices.size(), static_cast<float>(weight));
    }
  };
  add(layout.columns[0], words[0], 1);
  for (const std::string& word : std::span(words).subspan(1)) {
    const Words parts = item_parts == 1 ? Words{word} : Words(absl::StrSplit(word, ':'));
    const auto weight = item_parts == 1 ? 1 : cells::as_number(parts.back());
    if (parts.size() != item_parts || !weight || (item_parts > 1 && !cells::as_decimal(parts[0])))
      throw Error(
          converter.place(),
          in_quotes(word) + (item_parts == 3 ? " is not field:index:value" : " is not index:value"),
          "check that the file is whole");
    add(item_parts == 3 ? fmt::format("field{}", cells::as_decimal(parts[0])->digits)
                        : layout.columns[1],
        parts[item_parts / 3], *weight);
  }
  converter.end_row();
}

std::function<Block()> read_blocks(const Input& input, const Layout& layout,
                                   const std::vector<KeptColumn>& fields) {
  std::multimap<std::string, std::size_t> fields_of;
  for (const std::size_t c : layout.require(fields, input.name))
    fields_of.emplace(layout.columns[c], fields_of.size());
  return TextBlocks(input).parsed_by([=](TextBlock text, Converter& converter) {
    for (RowSplitter lines(std::move(text), {}, input.name); lines.next_row();) {
      converter.line = lines.line();
      if (const Words words = words_of(lines.fields()[0]); !words.empty())
        parse_line(words, fields_of, converter);
    }
  });
}

}  // namespace

/// Gives 2 for libsvm's index:value, 3 for libffm's field:index:value, and 0 for other text.
int parts_of_sparse_items(std::string_view text) {
  const auto is_number = [](const std::string& part) { return cells::as_number(part).has_value(); };
  const std::string whole_words(text.substr(0, text.find_last_of(" \t\n") + 1));
  std::set<std::size_t> counts;  // The items' numbers of parts, and 0 for any other word.
  for (const absl::string_view line : absl::StrSplit(whole_words, absl::ByAnyChar("\r\n"))) {
    const Words words = words_of({line.data(), line.size()});
    for (std::size_t w = 0; w < words.size(); ++w) {
      const Words parts = absl::StrSplit(words[w], w == 0 ? ',' : ':');
      if (w > 0) counts.insert(parts.size());
      if (!std::ranges::all_of(parts, is_number)) counts.insert(0);
    }
  }
  return counts == std::set<std::size_t>{2} ? 2 : counts == std::set<std::size_t>{3} ? 3 : 0;
}

std::vector<Source> open_id_lists(const Request& request) {
  const Layout layout = lay_out(request);
  std::vector<Source> sources;
  for (const Input& input : request.inputs)
    sources.push_back({input.name, layout, std::bind_front(read_blocks, input, layout)});
  return sources;
}

}  // namespace embsim
