#include <algorithm>
#include <set>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/base/threads.h"
#include "traces/format.h"
#include "traces/import/converter.h"

namespace embsim {
namespace {

/// The blocks of all sources, end to end.
class Blocks {
 public:
  struct Entry {
    Block block;
    const Source* source;
  };

  explicit Blocks(const ImportPlan& plan) : plan_(plan) {}

  /// Fewer at the end. A failure to read becomes a block that throws, so it keeps its place among
  /// the errors of the file.
  std::vector<Entry> take(std::size_t count) {
    std::vector<Entry> entries;
    while (entries.size() < count && source_ < plan_.sources.size()) {
      const Source& source = plan_.sources[source_];
      try {
        if (!next_) next_ = source.open(plan_.fields);
        Block block = next_();
        share_ = (static_cast<double>(source_) + block.share_read) /
                 static_cast<double>(plan_.sources.size());
        if (block.parse) {
          entries.push_back({std::move(block), &source});
          continue;
        }
        next_ = nullptr;
        ++source_;
      } catch (const Error& error) {
        entries.push_back({{[error](Converter& /*converter*/) { throw Error(error); }}, &source});
        source_ = plan_.sources.size();
      }
    }
    return entries;
  }

  double share_read() const { return share_; }

 private:
  const ImportPlan& plan_;
  std::size_t source_ = 0;
  std::function<Block()> next_;
  double share_ = 0;
};

/// A trace being written by one reading, which may turn out to be wrong.
class Draft {
 public:
  Draft(const ImportOptions& options, const TraceSchema& schema,
        const std::filesystem::path& output)
      : writer_(output, schema, options.overwrite),
        batcher_(writer_, schema.features.size(), options.batch_size),
        sorts_(!options.sort_by.empty()),
        unsorted_(schema.features.size()) {}

  void add(const Records& records) {
    sorts_ ? unsorted_.append(records, std::array<std::int64_t, 1>{}, records.rows)
           : batcher_.add(records);
  }

  void finish() {
    batcher_.add_sorted(std::move(unsorted_));
    batcher_.flush();
    writer_.finish();
  }

 private:
  TraceWriter writer_;
  Batcher batcher_;
  bool sorts_;
  Records unsorted_;
};

class Importer {
 public:
  Importer(const ImportOptions& options, const std::filesystem::path& output)
      : options_(options),
        output_(output),
        threads_(thread_count(options.threads)),
        plan_(plan_import(options)) {}

  ImportResult run() {
    // One pass can be wrong about lists, and the next about what is in them.
    constexpr int kMostPasses = 3;
    InferredSchema reading = guess();
    for (int pass = 0; pass < kMostPasses; ++pass) {
      const ColumnStats survey = read_all(reading, /*guessed=*/pass == 0);
      const InferredSchema due(plan_, options_, survey);
      if (due == reading && (draft_ || survey.fault)) return finish(survey);
      reading = due;
    }
    throw Error(plan_.sources.front().name, "the input changed while it was being imported",
                "import it once it is complete");
  }

 private:
  using Converted = std::vector<std::pair<const Source*, std::optional<Converter>>>;

  /// By the first block, which is read twice for the same reason.
  InferredSchema guess() const {
    InferredSchema reading(plan_, options_, ColumnStats(plan_));
    for (int pass = 0; pass < 2; ++pass) {
      for (const auto& [block, source] : Blocks(plan_).take(1)) {
        Converter converter(plan_, reading, source->name);
        block.parse(converter);
        reading = InferredSchema(plan_, options_, converter.survey);
      }
    }
    return reading;
  }

  /// In each round, one task writes the blocks of the round before, one reads those of the next,
  /// and the others parse this round's.
  ColumnStats read_all(const InferredSchema& reading, bool guessed) {
    const std::size_t per_round = threads_ == 1 ? 1 : 8 * threads_;
    draft_.emplace(options_, reading.schema, output_);
    ColumnStats survey(plan_);
    Blocks blocks(plan_);
    std::vector<Blocks::Entry> now = blocks.take(per_round);
    for (Converted before; !now.empty() || !before.empty();) {
      std::vector<Blocks::Entry> next;
      Converted parsed(now.size());
      run_tasks(2 + std::ssize(now), threads_, [&](std::int64_t task) {
        if (task == 0) {
          write(before, survey);
        } else if (task == 1) {
          next = blocks.take(per_round);
        } else {
          const auto& [block, source] = now[task - 2];
          parsed[task - 2].first = source;
          block.parse(parsed[task - 2].second.emplace(plan_, reading, source->name));
        }
      });
      if (guessed && draft_ && survey.rows > 0 &&
          InferredSchema(plan_, options_, survey) != reading)
        draft_.reset();
      before = std::move(parsed);
      now = std::move(next);
      if (options_.progress) options_.progress(blocks.share_read());
    }
    return survey;
  }

  void write(const Converted& blocks, ColumnStats& survey) {
    for (const auto& [source, block] : blocks) {
      survey.merge(block->survey);
      if (block->survey.rows == 0) continue;
      std::vector<bool>& absent = absent_.try_emplace(source, block->survey.absent).first->second;
      for (std::size_t f = 0; f < absent.size(); ++f)
        absent[f] = absent[f] && block->survey.absent[f];
      try {
        if (draft_ && !survey.fault) draft_->add(block->records);
      } catch (const Error& error) {
        survey.fault = error;
      }
    }
  }

  ImportResult finish(const ColumnStats& survey) {
    const Source& first = plan_.sources.front();
    if (survey.rows == 0) throw Error(first.name, "has no rows", "check that the file is whole");
    for (const auto& [source, absent] : absent_) {
      if (const auto field = std::find(absent.begin(), absent.end(), true); field != absent.end())
        throw Error(
            source->name,
            "no line has a value under " + in_quotes(plan_.fields[field - absent.begin()].column),
            "the first lines have " + some_of(source->layout.columns));
    }
    ImportResult result{first.layout.format, plan_.description()};
    std::set<std::string> known(first.layout.columns.begin(), first.layout.columns.end());
    for (const Source& source : plan_.sources) {
      for (const KeptColumn& field : plan_.fields) {
        if (const auto column = source.layout.find(field.column, source.name))
          known.insert(source.layout.columns[*column]);
      }
      result.notes.insert(result.notes.end(), source.layout.notes.begin(),
                          source.layout.notes.end());
      std::vector<std::string> more = source.layout.columns;
      std::erase_if(more, [&](const std::string& column) { return known.contains(column); });
      known.insert(more.begin(), more.end());
      if (!more.empty())
        result.notes.push_back(fmt::format("{}: left out {}", source.name, some_of(more)));
      if (source.layout.description == first.layout.description) continue;
      result.notes.push_back(fmt::format("read {} as {}", source.name, source.layout.description));
    }
    for (std::string& note : review(plan_, options_, survey))
      result.notes.push_back(std::move(note));
    if (survey.fault) throw Error(*survey.fault);
    if (draft_) draft_->finish();
    return result;
  }

  const ImportOptions& options_;
  const std::filesystem::path& output_;
  int threads_;
  ImportPlan plan_;
  std::map<const Source*, std::vector<bool>> absent_;  ///< By field: no row has had its key.
  std::optional<Draft> draft_;  ///< None once its reading is known to be wrong.
};

}  // namespace

ImportResult import_trace(const ImportOptions& options, const std::filesystem::path& output) {
  std::vector<std::filesystem::path> inputs = options.files;
  if (!options.tables_file.empty()) inputs.push_back(options.tables_file);
  for (const auto& input : inputs) require_different_files(input, output);
  // This fails now if the output cannot be written later.
  { const PendingFile trial(output, trace_format::output_kind(), options.overwrite); }
  return Importer(options, output).run();
}

}  // namespace embsim
