#include <algorithm>
#include <utility>

#include "core/text.h"
#include "traces/import/array_file.h"
#include "traces/import/array_set.h"
#include "traces/import/converter.h"
#include "traces/import/limits.h"

// NumPy arrays, in one of three forms: [samples, features] with an id each; [samples, bag length]
// for each feature; or FBGEMM's indices with offsets or lengths, as one batch of all the samples.

namespace embsim {
namespace {

using enum Field::Role;
using Integers = std::vector<std::int64_t>;

constexpr std::int64_t kBlockValues = 1 << 16;
constexpr std::int64_t kCriteoTables = 26;

/// The open arrays of a set, whose shapes agree.
class Arrays {
 public:
  Arrays(const ArraySet& set, std::optional<int> given_features) : name_(set.name) {
    for (const auto& [role, input] : set.arrays) arrays_.emplace(role, input);
    for (const Input& input : set.numbered) numbered_.emplace_back(input);
    // Alone, indices are an id a sample.
    if (has("indices") && !has("offsets") && !has("lengths")) {
      if (!has("sparse")) arrays_.emplace("sparse", std::move(arrays_.extract("indices").mapped()));
    }
    if (has("sparse") + has("indices") + !numbered_.empty() != 1) {
      throw Error(name_, "needs exactly one form of ids",
                  "give one of: a sparse array; indices with offsets or lengths; an archive of "
                  "0.npy, 1.npy and so on");
    }
    has("indices") ? measure_jagged(given_features) : measure_fixed(given_features);
    if (features_ < 1 || std::cmp_greater(features_, import_limits::kColumns)) {
      throw Error(name_, "has " + counted(features_, "feature"),
                  "give from 1 to 65,536, and a row for each sample");
    }
    for (const char* role : {"labels", "dense", "timestamps"}) {
      if (has(role))
        require_samples(at(role), role == std::string_view("dense") ? import_limits::kColumns : 1);
    }
  }

  Layout layout() const {
    const bool criteo = features_ == kCriteoTables && !has("indices");
    Layout layout{numbered_.empty() ? "npy" : "npz",
                  fmt::format("{} of {}",
                              has("indices")      ? "indices in bags"
                              : numbered_.empty() ? "an array of ids"
                                                  : "multi-hot arrays",
                              criteo ? "Criteo's 26 features" : counted(features_, "feature"))};
    layout.criteo = criteo;
    layout.prunes = has("indices");
    for (std::int64_t f = 1; f <= features_; ++f)
      add_column(layout, ids, fmt::format("{}{}", criteo ? "C" : "", f));
    for (const auto& [role, column] : {std::pair(weights, "weights"),
                                       {label, "labels"},
                                       {dense, "dense"},
                                       {timestamp, "timestamps"}}) {
      if (has(column)) add_column(layout, role, column);
    }
    if (assumed_one_feature_) {
      layout.notes.push_back(
          name_ + ": the offsets are read as one feature's; if they span several, pass --features");
    }
    if (criteo && numbered_.empty()) {
      layout.notes.push_back(
          name_ + ": TorchRec writes an empty cell as id 0, so that id is likely to be popular");
    }
    return layout;
  }

  /// `columns` are the positions of the fields in the layout.
  Block next(const std::vector<Field>& fields, const std::vector<std::size_t>& columns) {
    if (first_ == samples_) {
      for (auto& [role, array] : arrays_) array.require_end();
      for (ArrayFile& array : numbered_) array.require_end();
      return {};
    }
    const std::int64_t count =
        std::min(samples_ - first_, std::max<std::int64_t>(1, kBlockValues / values_per_sample_));
    Records records(std::ranges::count(fields, ids, &Field::role));
    records.rows = count;
    const Integers sparse = has("sparse") ? rows_of<std::int64_t>(at("sparse"), count) : Integers();
    const Integers times =
        has("timestamps") ? rows_of<std::int64_t>(at("timestamps"), count) : Integers();
    for (std::size_t f = 0; f < fields.size(); ++f) {
      const Field::Role role = fields[f].role;
      if (role == ids)
        read_feature(static_cast<std::int64_t>(columns[f]), count, sparse, records.features[f]);
      if (role == label) records.labels = rows_of<float>(at("labels"), count);
      if (role == dense) records.dense = rows_of<float>(at("dense"), count);
      if (role == timestamp) records.timestamps = times;
      for (std::int64_t s = 0; role == sort_key && s < count; ++s)
        records.sort_moments.push_back({times[s]});
    }
    const std::int64_t first = std::exchange(first_, first_ + count);
    return {[first, rows = std::move(records)](Converter& converter) mutable {
              converter.adopt(std::move(rows), first);
            },
            static_cast<double>(first_) / static_cast<double>(samples_)};
  }

 private:
  bool has(const std::string& role) const { return arrays_.contains(role); }
  ArrayFile& at(const std::string& role) { return arrays_.at(role); }

  static void add_column(Layout& layout, Field::Role role, const std::string& column) {
    layout.columns.push_back(column);
    layout.defaults.push_back({role, column});
  }

  void require_samples(const ArrayFile& array, std::size_t widest) {
    if (array.rows() != samples_ || array.width() < 1 || std::cmp_greater(array.width(), widest)) {
      throw Error(array.name(),
                  fmt::format("has {} of {}", counted(array.rows(), "row"),
                              counted(array.width(), "value")),
                  fmt::format("it needs a row for each of the {} of {}, and at most {} in a row",
                              counted(samples_, "sample"), name_,
                              with_commas(static_cast<std::int64_t>(widest))));
    }
    values_per_sample_ += array.width();
  }

  void measure_fixed(std::optional<int> given_features) {
    if (given_features || has("offsets") || has("lengths") || has("weights")) {
      throw Error(name_,
                  "has no bags of indices, which --features, offsets, lengths and weights describe",
                  "name the array of ids so that it ends in indices.npy, beside its offsets.npy");
    }
    samples_ = numbered_.empty() ? at("sparse").rows() : numbered_.front().rows();
    features_ = numbered_.empty() ? at("sparse").width() : std::ssize(numbered_);
    if (numbered_.empty()) require_samples(at("sparse"), import_limits::kColumns);
    for (const ArrayFile& array : numbered_) require_samples(array, import_limits::kSampleValues);
  }

  void measure_jagged(std::optional<int> given_features) {
    const std::int64_t lookups = at("indices").size();
    ArrayFile& bounds = at(has("offsets") ? "offsets" : "lengths");
    for (const char* role : {"indices", "offsets", "weights"}) {
      if (has(role) && !at(role).is_flat())
        throw Error(at(role).name(), "has two dimensions", "save it flat");
    }
    if (has("weights") && at("weights").size() != lookups)
      throw Error(at("weights").name(), "is not as long as the indices", "give a weight for each");
    // Without include_last_offset, PyTorch leaves out the end of the last bag.
    const bool closed = has("offsets") && bounds.size() > 0 &&
                        bounds.read<std::int64_t>(bounds.size() - 1, 1)[0] == lookups;
    const std::int64_t bags =
        has("lengths") ? at("lengths").size() : bounds.size() - (closed ? 1 : 0);
    if (bounds.size() != bags && bounds.size() != bags + 1)
      throw Error(bounds.name(), "does not have as many bags as the lengths", "pass one of them");

    const bool shaped = has("lengths") && !at("lengths").is_flat();
    features_ = given_features.value_or(shaped ? at("lengths").rows() : 1);
    assumed_one_feature_ = !given_features && !shaped;
    if (features_ < 1 || bags % features_ != 0 || (shaped && features_ != at("lengths").rows())) {
      throw Error(
          bounds.name(),
          fmt::format("its {} do not suit {}", counted(bags, "bag"), counted(features_, "feature")),
          "every feature needs a bag for each sample");
    }
    samples_ = bags / features_;
    values_per_sample_ += features_ + lookups / std::max<std::int64_t>(1, samples_);
  }

  /// Where each feature's indices start, and then their number.
  void find_features() {
    const std::int64_t lookups = at("indices").size();
    next_index_ = {0};
    for (std::int64_t f = 0; f < features_; ++f) {
      std::int64_t end = next_index_.back();
      for (std::int64_t s = 0; s < samples_; s += kBlockValues)
        end += starts_of(f, s, std::min(kBlockValues, samples_ - s), end).back();
      next_index_.push_back(end);
    }
    if (next_index_.back() == lookups) return;
    throw Error(name_,
                fmt::format("has {}, but its bags hold {}", counted(lookups, "index", "indices"),
                            with_commas(next_index_.back())),
                "check that the arrays belong together");
  }

  /// Of some bags whose first index is at `start`, counted from there; and then their end.
  Integers starts_of(std::int64_t feature, std::int64_t sample, std::int64_t count,
                     std::int64_t start) {
    const std::int64_t bag = feature * samples_ + sample;
    const std::int64_t lookups = at("indices").size();
    const Integers lengths =
        has("lengths") ? at("lengths").read<std::int64_t>(bag, count) : Integers();
    Integers offsets;
    if (has("offsets")) {
      offsets =
          at("offsets").read<std::int64_t>(bag, std::min(count + 1, at("offsets").size() - bag));
      offsets.resize(count + 1, lookups);
    }
    Integers starts{0};
    for (std::int64_t b = 0; b < count; ++b) {
      const std::int64_t from = start + starts.back();
      const bool follows = offsets.empty() || (offsets[b] == from && offsets[b + 1] >= from);
      const std::int64_t length = !follows          ? -1
                                  : offsets.empty() ? lengths[b]
                                                    : offsets[b + 1] - from;
      if (length < 0 || length > lookups - from || (!lengths.empty() && length != lengths[b]) ||
          std::cmp_greater(length, import_limits::kSampleValues)) {
        throw Error(
            fmt::format("{}: bag {}", at(offsets.empty() ? "lengths" : "offsets").name(), bag + b),
            "does not follow the one before within the indices, or has over 2^24 of them",
            "offsets rise from 0 to the number of indices, and lengths are their differences");
      }
      starts.push_back(starts.back() + length);
    }
    return starts;
  }

  template <class T>
  std::vector<T> rows_of(ArrayFile& array, std::int64_t count) {
    return array.read<T>(first_ * array.width(), count * array.width());
  }

  void read_feature(std::int64_t feature, std::int64_t count, const Integers& sparse,
                    Records::Feature& out) {
    if (has("indices")) {
      if (next_index_.empty()) find_features();
      std::int64_t& start = next_index_[feature];
      out.starts = starts_of(feature, first_, count, start);
      out.ids = at("indices").read<std::int64_t>(start, out.starts.back());
      if (has("weights")) out.weights = at("weights").read<float>(start, out.starts.back());
      start += out.starts.back();
      return;
    }
    if (!numbered_.empty()) out.ids = rows_of<std::int64_t>(numbered_[feature], count);
    for (std::int64_t i = feature; i < std::ssize(sparse); i += features_)
      out.ids.push_back(sparse[i]);
    for (std::int64_t s = 1; s <= count; ++s)
      out.starts.push_back(s * (std::ssize(out.ids) / count));
  }

  std::string name_;
  std::map<std::string, ArrayFile> arrays_;
  std::vector<ArrayFile> numbered_;
  std::int64_t features_ = 0;
  std::int64_t samples_ = 0;
  std::int64_t values_per_sample_ = 1;
  bool assumed_one_feature_ = false;

  std::int64_t first_ = 0;  ///< The next sample.
  Integers next_index_;     ///< By feature.
};

std::vector<std::size_t> columns_of(const std::vector<Field>& fields, const Layout& layout,
                                    const std::string& place) {
  std::vector<std::size_t> columns;
  for (const Field& field : fields) {
    const std::size_t column = layout.require(field.column, place);
    const bool again = field.role == ids && std::ranges::count(columns, column) > 0;
    if (again ||
        layout.defaults[column].role != (field.role == sort_key ? timestamp : field.role)) {
      throw Error(place,
                  fmt::format("its column {} cannot be read for that", in_quotes(field.column)),
                  "an array serves once, as its name says; --sort-by takes timestamps");
    }
    columns.push_back(column);
  }
  if (std::ranges::count(layout.defaults, weights, &Field::role) >
      std::ranges::count(fields, weights, &Field::role)) {
    throw Error(place, "has weights, but the first file has none", "import them apart");
  }
  return columns;
}

}  // namespace

std::vector<Source> open_arrays(const std::vector<Input>& inputs, const ImportOptions& options) {
  std::vector<Source> sources;
  for (const ArraySet& set : gather_arrays(inputs)) {
    Layout layout = Arrays(set, options.features).layout();
    if (sources.size() == 1 && layout.columns.size() == 1) {
      layout.notes.push_back(set.name +
                             ": its ids follow the first file's, in the same table; for several "
                             "features, stack them as columns");
    }
    if (!sources.empty() && layout.description != sources.front().layout.description) {
      throw Error(set.name,
                  fmt::format("is {}, but {} is {}", layout.description, sources.front().name,
                              sources.front().layout.description),
                  "import them apart");
    }
    sources.push_back(
        {set.name, layout,
         [set, layout, features = options.features](const std::vector<Field>& fields) {
           return [fields, columns = columns_of(fields, layout, set.name),
                   arrays = std::make_shared<Arrays>(set, features)] {
             return arrays->next(fields, columns);
           };
         }});
  }
  return sources;
}

}  // namespace embsim
