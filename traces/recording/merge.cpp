#include <algorithm>
#include <functional>
#include <map>
#include <tuple>

#include "core/base/interruption.h"
#include "core/base/text.h"
#include "traces/format.h"
#include "traces/jagged.h"
#include "traces/recording/recording.h"
#include "traces/recording/share.h"

namespace embsim::recording {
namespace {

namespace fs = std::filesystem;

std::string ranks_named(std::vector<int> ranks) {
  constexpr std::size_t kShown = 10;
  const std::size_t count = ranks.size();
  ranks.resize(std::min(count, kShown));
  return fmt::format("{} {}{}", count == 1 ? "rank" : "ranks", joined(ranks),
                     count > kShown ? fmt::format(" and {} more", count - kShown) : "");
}

/// The shares of all ranks, in order; or the one share that `recording` is.
std::vector<ShareReader> open_shares(const fs::path& recording, const std::string& name) {
  const bool is_folder = fs::is_directory(recording);
  if (!fs::exists(recording)) {
    throw Error(name,
                fmt::format("stands for the recording {}, which is not there", recording.string()),
                "keep that folder beside it");
  }
  std::vector<fs::path> files{recording};
  if (is_folder) files.assign(fs::directory_iterator(recording), {});
  std::map<int, ShareReader> found;
  for (const fs::path& file : files) {
    if (!fs::is_regular_file(file)) continue;
    if (const auto share = ShareReader::open(file)) found.emplace(share->header().rank, *share);
  }
  if (found.empty()) throw Error(name, "has no recorded batch", "record the job again");
  if (!is_folder) return {found.begin()->second};

  const int world_size = found.begin()->second.header().world_size;
  std::vector<ShareReader> shares;
  std::vector<int> missing;
  for (int rank = 0; rank < world_size; ++rank)
    found.contains(rank) ? shares.push_back(found.at(rank)) : missing.push_back(rank);
  if (missing.empty()) return shares;
  throw Error(
      name, fmt::format("lacks {} of {}", ranks_named(missing), world_size),
      fmt::format("give every rank's recorder this path; if the hosts share no disk, copy their "
                  "files into {}; to read one rank's share alone, name its file there",
                  recording.string()));
}

/// The schema with its tables and features in the order of their names, since ranks that were given
/// no tables have the order of their own first batch.
auto normalized(TraceSchema schema) {
  std::map<std::string, TableSpec> table_of_feature;
  for (const FeatureSpec& feature : schema.features)
    table_of_feature[feature.name] = schema.tables.at(feature.table);
  return std::tuple(table_of_feature, schema.has_weights, schema.has_timestamps, schema.has_labels,
                    schema.dense_features);
}

/// Reads the shares in step.
class GlobalBatches {
 public:
  GlobalBatches(std::vector<ShareReader> shares, const std::string& name)
      : shares_(std::move(shares)), parts_(shares_.size()) {
    const auto common = normalized(schema());
    for (const ShareReader& share : shares_) {
      if (normalized(share.header().schema) != common) {
        throw Error(name,
                    fmt::format("rank {} recorded other tables or columns than rank 0",
                                share.header().rank),
                    "give every rank's recorder the same tables, and the same kind of batches");
      }
      std::map<std::string, int> position;
      for (const FeatureSpec& feature : share.header().schema.features)
        position.emplace(feature.name, position.size());
      std::vector<int>& order = features_of_rank_.emplace_back();
      for (const FeatureSpec& feature : schema().features)
        order.push_back(position.at(feature.name));
    }
  }

  const TraceSchema& schema() const { return shares_.front().header().schema; }

  /// Calls `use` at each step for which every rank has its part. This uses up the shares.
  void for_each(const std::function<void()>& use) {
    std::vector<std::optional<std::int64_t>> steps;
    for (std::size_t r = 0; r < shares_.size(); ++r) steps.push_back(shares_[r].next(parts_[r]));
    while (std::ranges::any_of(steps, &std::optional<std::int64_t>::has_value)) {
      interruption_point();
      const auto step = *std::ranges::min_element(
          steps, {}, [](const auto& own) { return std::pair(!own, own); });
      if (std::ranges::count(steps, step) == std::ssize(steps)) {
        use();
      } else if (partial_steps_++ == 0) {
        for (std::size_t r = 0; r < steps.size(); ++r) {
          if (steps[r] != step) first_absent_.push_back(shares_[r].header().rank);
        }
      }
      for (std::size_t r = 0; r < steps.size(); ++r) {
        if (steps[r] == step) steps[r] = shares_[r].next(parts_[r]);
      }
    }
  }

  /// The ranks of the global batch if some rank's part has variable batch sizes, and otherwise 0.
  int vbe_ranks() const {
    int ranks = 0;
    for (const TraceBatch& part : parts_) ranks += part.sparse.shape.ranks();
    const auto is_variable = [](const TraceBatch& part) { return part.sparse.shape.is_variable(); };
    return std::ranges::any_of(parts_, is_variable) ? ranks : 0;
  }

  /// Whether each of a feature's ids can be a row of an identity table.
  bool are_rows(int feature) const {
    for (std::size_t r = 0; r < parts_.size(); ++r) {
      const ConstRawIdView ids = parts_[r].sparse.indices_of(features_of_rank_[r][feature]);
      if (!trace_format::all_between(ids, kPruned, trace_format::kMaxRows - 1)) return false;
    }
    return true;
  }

  /// Bags go by feature, then rank, then sample, as TorchRec's input distribution lays them out.
  TraceBatch joined_parts(bool variable) const {
    TraceBatch whole;
    for (const TraceBatch& part : parts_) {
      whole.samples += part.samples;
      append_all(whole.timestamps, part.timestamps);
      append_all(whole.labels, part.labels);
      append_all(whole.dense, part.dense);
    }
    JaggedBatch& sparse = whole.sparse;
    std::vector<std::int64_t> sizes;
    const auto features = static_cast<int>(schema().features.size());
    for (int feature = 0; feature < features; ++feature) {
      for (std::size_t r = 0; r < parts_.size(); ++r) {
        const JaggedBatch& own = parts_[r].sparse;
        const int f = features_of_rank_[r][feature];
        append_bags(sparse, own, own.shape.first_bag(f), own.shape.first_bag(f + 1));
        for (int rank = 0; variable && rank < own.shape.ranks(); ++rank)
          sizes.push_back(own.shape.batch_size(f, rank));
      }
    }
    sparse.shape = trace_format::shape_of(features, whole.samples, sizes);
    return whole;
  }

  /// What `for_each` has left out.
  std::vector<std::string> warnings(const std::string& name) const {
    std::vector<std::string> all;
    for (const ShareReader& share : shares_) {
      if (share.is_damaged())
        all.push_back(fmt::format("{}: rank {}'s share is damaged, and is read up to there", name,
                                  share.header().rank));
    }
    if (partial_steps_ > 0)
      all.push_back(fmt::format("{}: left out {} that not every rank recorded; the first lacks {}",
                                name, pluralize(partial_steps_, "batch", "batches"),
                                ranks_named(first_absent_)));
    return all;
  }

 private:
  std::vector<ShareReader> shares_;
  std::vector<TraceBatch> parts_;                   ///< Each rank's part of this step.
  std::vector<std::vector<int>> features_of_rank_;  ///< Where each rank has rank 0's features.
  std::int64_t partial_steps_ = 0;
  std::vector<int> first_absent_;
};

/// Settles what only the whole recording shows: whether batch sizes vary, and whether the ids of a
/// table without a height are its rows.
TraceSchema infer_schema(GlobalBatches batches) {
  TraceSchema schema = batches.schema();
  std::vector<bool> are_rows(schema.tables.size(), true);
  const auto is_open = [](const TableSpec& table) {
    return table.ids == IdMode::checked && table.rows == 0;
  };
  schema.vbe_ranks = 0;
  batches.for_each([&] {
    schema.vbe_ranks = std::max(schema.vbe_ranks, batches.vbe_ranks());
    for (int f = 0; f < std::ssize(schema.features); ++f) {
      const int table = schema.features[f].table;
      if (is_open(schema.tables[table]) && !batches.are_rows(f)) are_rows[table] = false;
    }
  });
  for (std::size_t t = 0; t < schema.tables.size(); ++t) {
    if (is_open(schema.tables[t]))
      schema.tables[t].ids = are_rows[t] ? IdMode::identity : IdMode::dense;
  }
  return schema;
}

}  // namespace

std::vector<std::string> merge(const fs::path& recording, const fs::path& output, bool overwrite) {
  const std::string name = recording.string();
  GlobalBatches batches(open_shares(resolve(recording), name), name);
  const TraceSchema schema = infer_schema(batches);
  TraceWriter writer(output, schema, overwrite);
  std::int64_t written = 0;
  std::int64_t refused = 0;
  std::string first_refusal;
  batches.for_each([&] {
    const TraceBatch batch = batches.joined_parts(schema.vbe_ranks > 0);
    if (const auto refusal = writer.try_append(batch); !refusal) {
      ++written;
    } else if (refused++ == 0) {
      first_refusal = refusal->what();
    }
  });
  std::vector<std::string> warnings = batches.warnings(name);
  if (refused > 0)
    warnings.push_back(fmt::format("{}: left out {}, since {}", name,
                                   pluralize(refused, "batch", "batches"), first_refusal));
  if (written == 0) throw Error(name, "has no whole batch", joined(warnings, "; "));
  writer.finish();
  return warnings;
}

}  // namespace embsim::recording
