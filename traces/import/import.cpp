#include <algorithm>
#include <map>
#include <set>

#include "core/base/fields.h"
#include "core/base/files.h"
#include "core/base/text.h"
#include "core/base/threads.h"
#include "traces/format.h"
#include "traces/import/converter.h"

namespace embsim {
namespace {

/// A block on its way through the import.
struct Task {
  void parse(const ImportPlan& plan, const InferredSchema& inferred) {
    block.parse(parsed.emplace(plan, inferred, *source));
  }

  const Source* source;
  Block block;
  std::optional<Converter> parsed{};
};

/// The blocks of all sources, end to end.
class Blocks {
 public:
  explicit Blocks(const ImportPlan& plan) : plan_(plan) {}

  /// Gives the next `count` blocks, or all that are left. A failure to read becomes a block that
  /// throws, so it keeps its place among the errors of the file.
  std::vector<Task> take(std::size_t count) {
    std::vector<Task> tasks;
    while (tasks.size() < count && source_ < plan_.sources.size()) {
      const Source& source = plan_.sources[source_];
      try {
        if (!next_) next_ = source.open(plan_.fields);
        Block block = next_();
        share_read = (static_cast<double>(source_) + block.share_read) /
                     static_cast<double>(plan_.sources.size());
        if (block.parse) {
          tasks.push_back({&source, std::move(block)});
          continue;
        }
        next_ = nullptr;
        ++source_;
      } catch (const Error& error) {
        tasks.push_back({&source, {[error](Converter& /*converter*/) { throw Error(error); }}});
        source_ = plan_.sources.size();
      }
    }
    return tasks;
  }

  double share_read = 0;

 private:
  const ImportPlan& plan_;
  std::size_t source_ = 0;
  std::function<Block()> next_;
};

/// Infers a schema from the first block, which is read twice since it may have lists.
InferredSchema guess_schema(const ImportPlan& plan) {
  InferredSchema inferred(plan, ColumnStats(plan));
  for (int pass = 0; pass < 2; ++pass) {
    for (Task& task : Blocks(plan).take(1)) {
      task.parse(plan, inferred);
      inferred = InferredSchema(plan, task.parsed->stats);
    }
  }
  return inferred;
}

/// One reading of all the input by an inferred schema, which may turn out to be wrong.
struct Pass {
  Pass(const ImportPlan& given, const InferredSchema& inferred, const std::filesystem::path& output)
      : plan(given), stats(plan), draft(std::in_place, plan.options, inferred.schema, output) {}

  /// In each round, one task writes the blocks of the round before, one reads those of the next,
  /// and the others parse this round's.
  void read_all(const InferredSchema& inferred, bool is_guess, int threads) {
    const std::size_t per_round = threads == 1 ? 1 : 8 * threads;
    Blocks blocks(plan);
    std::vector<Task> now = blocks.take(per_round);
    for (std::vector<Task> before; !now.empty() || !before.empty();) {
      std::vector<Task> next;
      run_tasks(2 + std::ssize(now), threads, [&](std::int64_t task) {
        if (task == 0) {
          for (const Task& done : before) write(*done.parsed);
        } else if (task == 1) {
          next = blocks.take(per_round);
        } else {
          now[task - 2].parse(plan, inferred);
        }
      });
      if (is_guess && draft && stats.rows > 0 && InferredSchema(plan, stats) != inferred)
        draft.reset();
      before = std::exchange(now, std::move(next));
      if (plan.options.progress) plan.options.progress(blocks.share_read);
    }
  }

  void write(const Converter& block) {
    stats.merge(block.stats);
    if (block.stats.rows == 0) return;
    late_fields[&block.source].insert(block.late_fields.begin(), block.late_fields.end());
    try {
      if (draft && !stats.fault) draft->add(block.records);
    } catch (const Error& error) {
      stats.fault = error;
    }
  }

  ImportResult finish() {
    if (stats.rows == 0)
      throw Error(plan.sources.front().name, "has no rows", "check that the file is whole");
    for (const auto& [source, late] : late_fields) {
      for (std::size_t f = 0; f < plan.fields.size(); ++f) {
        if (late.contains(f) || source->layout.find(plan.fields[f].column, source->name)) continue;
        throw Error(source->name, "no line has a value under " + in_quotes(plan.fields[f].column),
                    "the first lines have " + some_of(source->layout.columns));
      }
    }
    ImportResult result{plan.layout().format, plan.description(), plan.notes()};
    review(plan, stats, result.notes);
    if (stats.fault) throw Error(*stats.fault);
    draft->finish();
    return result;
  }

  const ImportPlan& plan;
  ColumnStats stats;
  std::optional<Batcher> draft;  ///< The trace so far. It is dropped once the schema proves wrong.
  std::map<const Source*, std::set<std::size_t>> late_fields;  ///< Only for sources with rows.
};

/// The separator that a word stands for, which is empty for `none`.
std::string separator_of(const Value& given, bool may_be_colons) {
  std::string text = given.text();
  if (text == "none") return "";
  if (text == "space" || text == "spaces") return " ";
  if (text == "tab" || text == "\\t") return "\t";
  if ((text.size() == 1 && text != "\"" && text != "\n" && text != "\r") ||
      (may_be_colons && text == "::"))
    return text;
  throw given.error(in_quotes(text) + " cannot separate fields",
                    "give one character, tab, space or none");
}

Field kept_column(std::string_view name, std::optional<std::string>& column,
                  std::string_view help) {
  const auto set = [&](const Value& given) { column = given.text() == "none" ? "" : given.text(); };
  return Field::through(name, column, set, help).called("COLUMN");
}

}  // namespace

ImportResult import_trace(const ImportOptions& options, const std::filesystem::path& output) {
  std::vector<std::filesystem::path> inputs = options.files;
  if (!options.tables_file.empty()) inputs.push_back(options.tables_file);
  for (const auto& input : inputs) require_different_files(input, output);
  // This fails now if the output cannot be written later.
  { const PendingFile trial(output, trace_format::output_kind(), options.overwrite); }
  const int threads = thread_count(options.threads);
  const ImportPlan plan(options);

  // One pass can be wrong about lists, and the next about what is in them.
  constexpr int kMostPasses = 3;
  InferredSchema inferred = guess_schema(plan);
  for (int number = 0; number < kMostPasses; ++number) {
    Pass pass(plan, inferred, output);
    pass.read_all(inferred, /*is_guess=*/number == 0, threads);
    const InferredSchema due(plan, pass.stats);
    if (due == inferred && (pass.draft || pass.stats.fault)) return pass.finish();
    inferred = due;
  }
  throw Error(plan.sources.front().name, "the input changed while it was being imported",
              "import it once it is complete");
}

Fields fields_of(ImportOptions& options) {
  static constexpr auto kDates = std::to_array<std::string_view>({"dmy", "mdy"});
  const std::string unset;
  const auto set_dense = [&](const Value& given) {
    std::erase(options.dense.emplace(given.as<std::vector<std::string>>()), "none");
  };
  const auto set_delimiter = [&](const Value& given) {
    options.delimiter = separator_of(given, true);
  };
  const auto set_separator = [&](const Value& given) {
    options.list_separator = *separator_of(given, false).c_str();
  };
  const auto set_dates = [&](const Value& given) {
    options.day_first = choose(given.text(), kDates, given.place()) == 0;
  };
  return {
      Field("columns", options.columns,
            "the columns of ids, by name, number or range as in 2-100; each becomes a table")
          .called("COLUMN,..."),
      Field("bag_by", options.bag_by,
            "join consecutive rows with the same value here into one sample")
          .called("COLUMN"),
      Field("sort_by", options.sort_by, "first put the rows in this column's order, stably")
          .called("COLUMN"),
      Field("batch_size", options.batch_size, "the samples in a batch").within(1),
      {"ids", options.ids, "how an id becomes a row"},
      Field("rows", options.rows, "the tables' height; by default it is inferred from the ids")
          .within(1),
      {"dim", options.dim, "the tables' width"},
      {"tables", options.tables_file, "TOML with each table's own settings"},
      kept_column(
          "label", options.label,
          "the column of labels, or none; by default it is found by the format or its name"),
      Field::through("dense", options.dense, set_dense,
                     "the columns of dense features, or none; found as the label is")
          .called("COLUMN,..."),
      kept_column("timestamp", options.timestamp,
                  "the column of times, or none; found as the label is"),
      Field("format", options.format, "overrules what is detected, as the following options do")
          .among(format_names()),
      Field::through("delimiter", unset, set_delimiter,
                     "between fields: a character, ::, tab, space or none")
          .called("C"),
      {"header", options.header, "whether a row names the columns"},
      {"quotes", options.quotes, "whether a quotation mark may enclose a field"},
      {"encoding", options.encoding, "of text without a byte order mark; by default UTF-8"},
      Field::through("list_separator", unset, set_separator, "between the ids in one cell, or none")
          .called("C"),
      Field::through("dates", unset, set_dates, "how to read 1/2/2010").among(kDates),
      {"features", options.features, "how many features an array of offsets spans"}};
}

}  // namespace embsim
