#include <algorithm>

#include "core/element_math.h"
#include "core/files.h"
#include "core/text.h"
#include "traces/format.h"
#include "traces/import/delimited_reader.h"
#include "traces/import/id_spelling.h"
#include "traces/import/import_plan.h"

// An import reads its files twice: first to learn how each table's ids are spelt, then to write.

namespace embsim {
namespace {

/// One row of a file, by feature.
struct Record {
  const DelimitedReader& reader;
  std::vector<std::size_t> columns{};
  std::size_t key_column = 0;

  std::string_view cell(std::size_t feature) const { return reader.field(columns[feature]); }
  std::string_view key() const { return reader.field(key_column); }
};

/// Gathers samples, which arrive whole, into batches, which are laid out by feature.
class BatchBuilder {
 public:
  BatchBuilder(TraceWriter& writer, std::size_t features, std::int64_t batch_size)
      : writer_(writer), batch_size_(batch_size), ids_(features), bag_starts_(features) {}

  void start_sample() {
    if (batch_.samples == batch_size_) flush();
    ++batch_.samples;
    for (std::size_t f = 0; f < ids_.size(); ++f) bag_starts_[f].push_back(std::ssize(ids_[f]));
  }

  void add(std::size_t feature, RawId id) { ids_[feature].push_back(id); }

  void flush() {
    JaggedBatch& sparse = batch_.sparse;
    sparse.shape = BatchShape::fixed(static_cast<int>(ids_.size()), batch_.samples);
    sparse.indices.clear();
    sparse.offsets.clear();
    for (std::size_t f = 0; f < ids_.size(); ++f) {
      const std::int64_t base = std::ssize(sparse.indices);
      for (const std::int64_t start : bag_starts_[f]) sparse.offsets.push_back(base + start);
      sparse.indices.insert(sparse.indices.end(), ids_[f].begin(), ids_[f].end());
      ids_[f].clear();
      bag_starts_[f].clear();
    }
    sparse.offsets.push_back(std::ssize(sparse.indices));
    writer_.append(batch_);
    batch_.samples = 0;
  }

 private:
  TraceWriter& writer_;
  std::int64_t batch_size_;
  std::vector<std::vector<RawId>> ids_;
  std::vector<std::vector<std::int64_t>> bag_starts_;
  TraceBatch batch_;
};

class Importer {
 public:
  explicit Importer(const ImportOptions& options)
      : options_(options),
        plan_(plan_import(options)),
        spellings_(plan_.tables.size()),
        schema_{.features = plan_.features} {}

  ImportResult run(const std::filesystem::path& output) {
    require_new_name(output);
    const std::int64_t rows = for_each_record(0, [&](const Record& record) { survey(record); });
    if (rows == 0) {
      throw Error(options_.files.front().string(), "has no rows below its header",
                  "check that the file is whole");
    }
    ImportResult result;
    for (std::size_t t = 0; t < plan_.tables.size(); ++t) decide_table(t, result.notes);
    if (empty_keys_ > 0) {
      result.notes.push_back(
          formatted("{}: column {} is empty here and in {} in all; each run of them is one sample",
                    first_empty_key_, in_quotes(options_.bag_by), counted(empty_keys_, "row")));
    }
    write(output, rows);
    return result;
  }

 private:
  void require_new_name(const std::filesystem::path& output) const {
    std::vector<std::filesystem::path> inputs = options_.files;
    if (!options_.tables_file.empty()) inputs.push_back(options_.tables_file);
    for (const auto& input : inputs) require_different_files(input, output);
    const PendingFile trial(output);  // Fails now if the output cannot be written later.
  }

  /// Returns the number of rows. `pass` is 0 or 1.
  template <class Visit>
  std::int64_t for_each_record(int pass, const Visit& visit) const {
    constexpr std::int64_t kRowsPerReport = 1 << 14;
    const auto files = static_cast<double>(options_.files.size());
    double files_done = pass * files;
    std::int64_t rows = 0;
    for (const auto& path : options_.files) {
      DelimitedReader reader(path, options_.delimiter);
      Record record{reader};
      for (const FeatureSpec& feature : plan_.features) {
        record.columns.push_back(reader.column(feature.name));
      }
      if (!options_.bag_by.empty()) record.key_column = reader.column(options_.bag_by);
      while (reader.next_row()) {
        visit(record);
        if (++rows % kRowsPerReport == 0 && options_.progress) {
          options_.progress((files_done + reader.share_read()) / (2 * files));
        }
      }
      ++files_done;
    }
    return rows;
  }

  std::string place_of(const Record& record, std::size_t feature) const {
    return formatted("{}: column {}", record.reader.place(),
                     in_quotes(plan_.features[feature].name));
  }

  void survey(const Record& record) {
    if (!options_.bag_by.empty() && record.key().empty() && empty_keys_++ == 0) {
      first_empty_key_ = record.reader.place();
    }
    for (std::size_t f = 0; f < plan_.features.size(); ++f) {
      if (record.cell(f).empty()) continue;
      spellings_[plan_.features[f].table].see(record.cell(f), [&] { return place_of(record, f); });
    }
  }

  void decide_table(std::size_t t, std::vector<std::string>& notes) {
    const IdSpelling& spelling = spellings_[t];
    if (const auto* example = spelling.lost_digits()) {
      throw Error(example->place,
                  formatted("{} is in scientific notation, so the id may have lost digits",
                            in_quotes(example->cell)),
                  "export the column as integers or as text");
    }
    if (const auto* example = spelling.list_of_ids();
        example && plan_.tables[t].ids != IdMode::dense) {
      throw Error(
          example->place,
          formatted("{} looks like a list, but a cell holds one id", in_quotes(example->cell)),
          "give each id a row and join them with --bag-by; if it is one id, pass --ids dense");
    }
    if (const auto* example = spelling.odd_one_out()) {
      notes.push_back(formatted("{}: {} is not a decimal number, so all its ids are read as {}",
                                example->place, in_quotes(example->cell),
                                spelling.kind() == IdSpelling::Kind::hex ? "hex" : "text"));
    }
    TableSpec& table = schema_.tables.emplace_back(plan_.tables[t].spec);
    table.ids = plan_.tables[t].ids.value_or(table.rows > 0             ? IdMode::modulo
                                             : spelling.fits_identity() ? IdMode::identity
                                                                        : IdMode::dense);
    if (const auto id = spelling.outsized_id(); id && table.rows == 0 && !plan_.tables[t].ids) {
      notes.push_back(
          formatted("table {}: its few ids run to {}, which becomes its height; if they are "
                    "hashes, pass --ids dense or --rows",
                    in_quotes(table.name), with_commas(*id)));
    }
  }

  RawId read_id(const Record& record, std::size_t feature) const {
    const int t = plan_.features[feature].table;
    const TableSpec& table = schema_.tables[t];
    const auto [id, hashed] = spellings_[t].read(record.cell(feature));
    if (table.ids != IdMode::identity) return id;

    if (spellings_[t].kind() == IdSpelling::Kind::text) {
      throw Error(place_of(record, feature), "holds text, which cannot be a row number",
                  "pass --ids dense to number the ids, or --ids modulo with --rows to hash them");
    }
    if (hashed || !in_range(id, trace_format::kMaxRows)) {
      throw Error(
          place_of(record, feature),
          formatted("has id {}, but rows run from 0 to 2^62 - 1", in_quotes(record.cell(feature))),
          "pass --ids dense to number the ids, or --ids modulo with --rows to fold them");
    }
    if (table.rows > 0 && id >= table.rows) {
      throw Error(
          place_of(record, feature),
          formatted("has id {}, but the table has {} rows", record.cell(feature), table.rows),
          "pass --ids modulo to fold ids into the table, or raise --rows");
    }
    return id;
  }

  void write(const std::filesystem::path& output, std::int64_t surveyed_rows) const {
    TraceWriter writer(output, schema_);
    BatchBuilder builder(writer, plan_.features.size(), options_.batch_size);
    std::optional<std::string> key;
    const std::int64_t rows = for_each_record(1, [&](const Record& record) {
      if (options_.bag_by.empty() || key != record.key()) {
        builder.start_sample();
        key = record.key();
      }
      for (std::size_t f = 0; f < plan_.features.size(); ++f) {
        if (!record.cell(f).empty()) builder.add(f, read_id(record, f));
      }
    });
    if (rows != surveyed_rows) {
      throw Error(options_.files.front().string(), "the input changed while it was being imported",
                  "import it once it is complete");
    }
    builder.flush();
    writer.finish();
  }

  const ImportOptions& options_;
  ImportPlan plan_;
  std::vector<IdSpelling> spellings_;
  TraceSchema schema_;
  std::int64_t empty_keys_ = 0;
  std::string first_empty_key_;
};

}  // namespace

ImportResult import_trace(const ImportOptions& options, const std::filesystem::path& output) {
  return Importer(options).run(output);
}

}  // namespace embsim
