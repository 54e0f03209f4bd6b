#include "traces/import/arrays.h"

#include <algorithm>

#include "core/base/ratio.h"
#include "core/base/text.h"
#include "core/portable/element_math.h"

// Ids come in one of three forms: [samples, features] with an id each; [samples, bag length] for
// each feature; or FBGEMM's indices with offsets or lengths, as one batch of all the samples.

namespace embsim {
namespace {

using enum KeptColumn::Role;
using Arrays = std::map<std::string, NumberArray>;
/// Gives the next `count` samples of one column, from sample `first` on.
using Reader = std::function<TypedColumn(std::int64_t first, std::int64_t count)>;

constexpr std::int64_t kBlockValues = 1 << 16;
constexpr std::int64_t kCriteoTables = 26;

/// FBGEMM's layout, whose bags go by feature and then by sample.
struct Jagged {
  Jagged(const Arrays& arrays, std::optional<int> given_features) : indices(arrays.at("indices")) {
    for (const auto& [role, own] :
         {std::pair("offsets", &offsets), {"lengths", &lengths}, {"weights", &weights}}) {
      if (arrays.contains(role)) *own = arrays.at(role);
    }
    if (!indices.is_flat() || (offsets && !offsets->is_flat()) ||
        (weights && weights->size() != indices.size()))
      throw Error(indices.name,
                  "or its offsets are not flat, or it has not a weight for each index",
                  "save them flat");
    // Without include_last_offset, PyTorch leaves out the end of the last bag.
    const bool closed = offsets && offsets->size() > 0 &&
                        offsets->integers(offsets->size() - 1, 1)[0] == indices.size();
    const std::int64_t bags = lengths ? lengths->size() : offsets->size() - (closed ? 1 : 0);
    const bool shaped = lengths && !lengths->is_flat();
    features = given_features.value_or(shaped ? lengths->rows() : 1);
    if (features < 1 || features > kMostColumns || bags % features != 0 ||
        (shaped && features != lengths->rows()) ||
        (offsets && !in_range(offsets->size() - bags, 2))) {
      throw Error(bounds().name,
                  fmt::format("its {} do not suit {}, or the other arrays", pluralize(bags, "bag"),
                              pluralize(features, "feature")),
                  "every feature needs a bag for each sample");
    }
    samples = bags / features;
    for (std::int64_t f = 0; f < features; ++f) {
      std::int64_t& end = first_index.emplace_back(std::int64_t{first_index.back()});
      for (std::int64_t s = 0; s < samples; s += kBlockValues)
        end += starts_of(f * samples + s, std::min(kBlockValues, samples - s), end).back();
    }
    if (first_index.back() != indices.size())
      throw Error(
          indices.name,
          fmt::format("has {}, but its bags hold {}", pluralize(indices.size(), "index", "indices"),
                      with_commas(first_index.back())),
          "check that the arrays belong together");
  }

  const NumberArray& bounds() const { return offsets ? *offsets : *lengths; }

  /// Of some bags whose first index is at `start`, counted from there; and then their end.
  std::vector<std::int64_t> starts_of(std::int64_t bag, std::int64_t count,
                                      std::int64_t start) const {
    std::vector<std::int64_t> ends;
    std::vector<std::int64_t> sizes;
    if (lengths) sizes = lengths->integers(bag, count);
    if (offsets)
      (ends = offsets->integers(bag, std::min(count + 1, offsets->size() - bag)))
          .resize(count + 1, indices.size());
    std::vector<std::int64_t> starts{0};
    for (std::int64_t b = 0; b < count; ++b) {
      const std::int64_t from = start + starts.back();
      const std::int64_t length = !offsets                                 ? sizes[b]
                                  : ends[b] == from && ends[b + 1] >= from ? ends[b + 1] - from
                                                                           : -1;
      if (length < 0 || length > indices.size() - from || (lengths && length != sizes[b]))
        throw Error(
            fmt::format("{}: bag {}", bounds().name, bag + b),
            "does not follow the one before within the indices",
            "offsets rise from 0 to the number of indices, and lengths are their differences");
      starts.push_back(starts.back() + length);
    }
    return starts;
  }

  /// Advances `next`, which is where the feature's sample `first` starts among the indices.
  TypedColumn read(std::int64_t feature, std::int64_t first, std::int64_t count,
                   std::int64_t& next) const {
    const std::vector<std::int64_t> starts = starts_of(feature * samples + first, count, next);
    TypedColumn column = indices.read(next, starts.back());
    column.starts = starts;
    const auto keep = [&](const auto& values) {
      if constexpr (requires { float(values[0]); })
        column.weights.assign(values.begin(), values.end());
    };
    if (weights) std::visit(keep, weights->read(next, starts.back()).values);
    next += starts.back();
    return column;
  }

  NumberArray indices;
  std::optional<NumberArray> offsets, lengths, weights;
  std::int64_t features = 0;
  std::int64_t samples = 0;
  std::vector<std::int64_t> first_index{0};  ///< By feature.
};

/// Whole rows, or else one `column` of them.
Reader rows_of(const NumberArray& array, std::optional<std::int64_t> column = {}) {
  return [=](std::int64_t first, std::int64_t count) {
    const std::int64_t width = array.width();
    TypedColumn read = column ? array.read(first * width + *column, count, width)
                              : array.read(first * width, count * width);
    read.starts = even_starts(count, column ? 1 : width);
    return read;
  };
}

/// The columns of a set of arrays, and how to read each.
struct Columns {
  Columns(const ArraySet& set, std::optional<int> given_features) {
    Arrays arrays(set.arrays.begin(), set.arrays.end());
    const auto has = [&](const std::string& role) { return arrays.contains(role); };
    const bool is_jagged = has("indices") && (has("offsets") || has("lengths"));
    // Alone, indices are an id a sample.
    if (!is_jagged && has("indices") && !has("sparse"))
      arrays.emplace("sparse", arrays.extract("indices").mapped());
    if (has("sparse") + has("indices") + has("0") > 1 ||
        (!is_jagged && (given_features || has("offsets") || has("lengths") || has("weights")))) {
      throw Error(set.name,
                  "needs exactly one form of ids, and only indices go with `features`, offsets, "
                  "lengths or weights",
                  "give one of: a sparse array; indices with offsets or lengths; an archive of "
                  "0.npy, 1.npy and so on");
    }
    const auto take = [&](const std::string& key, std::int64_t widest) {
      NumberArray array = arrays.extract(key).mapped();
      if (samples < 0) samples = array.rows();
      if (array.rows() != samples || array.width() < 1 || array.width() > widest)
        throw Error(array.name,
                    fmt::format("has {} of {}", pluralize(array.rows(), "row"),
                                pluralize(array.width(), "value")),
                    fmt::format("it needs a row for each of {}, and at most {} in a row",
                                pluralize(samples, "sample"), with_commas(widest)));
      values += array.size();
      return array;
    };
    if (is_jagged) add_bags(arrays, given_features);
    if (has("sparse")) {
      const NumberArray sparse = take("sparse", kMostColumns);
      for (std::int64_t f = 0; f < sparse.width(); ++f) readers.push_back(rows_of(sparse, f));
    }
    if (has("0")) layout.format = "npz";
    while (has(std::to_string(readers.size())))
      readers.push_back(rows_of(take(std::to_string(readers.size()), 1 << 24)));
    name_features(is_jagged);
    for (const auto& [role, key] :
         {std::pair(label, "labels"), {dense, "dense"}, {timestamp, "timestamps"}}) {
      if (!has(key)) continue;
      layout.defaults.push_back({role, layout.columns.emplace_back(key)});
      readers.push_back(rows_of(take(key, role == dense ? kMostColumns : 1)));
    }
    for (const auto& [key, array] : set.arrays) {
      if (!has(key)) continue;
      if (cells::as_decimal(key))
        throw Error(set.name, fmt::format("has {}.npy, but no {}.npy", key, features),
                    "number the features from 0");
      if (names_ids(layout.columns.emplace_back(key))) layout.defaults.push_back({ids, key});
      readers.push_back(rows_of(take(key, 1 << 24)));
    }
    layout.columns.insert(layout.columns.end(), set.left_out.begin(), set.left_out.end());
  }

  void add_bags(Arrays& arrays, std::optional<int> given_features) {
    const auto bags = std::make_shared<const Jagged>(arrays, given_features);
    for (std::int64_t f = 0; f < bags->features; ++f)
      readers.emplace_back(
          [=, next = bags->first_index[f]](std::int64_t first, std::int64_t count) mutable {
            return bags->read(f, first, count, next);
          });
    samples = bags->samples;
    values += bags->indices.size();
    layout.prunes = true;
    layout.weighted = bags->weights.has_value();
    if (!given_features && (!bags->lengths || bags->lengths->is_flat()))
      layout.notes.push_back(
          bags->bounds().name +
          ": its bags are read as one feature's; if they span several, pass `features`");
    for (const char* role : {"indices", "offsets", "lengths", "weights"}) arrays.erase(role);
  }

  void name_features(bool is_jagged) {
    features = std::ssize(readers);
    layout.hashes = features == kCriteoTables && !is_jagged;
    layout.description =
        features == 0
            ? "named arrays"
            : fmt::format("{} of {}",
                          is_jagged                ? "indices in bags"
                          : layout.format == "npy" ? "an array of ids"
                                                   : "multi-hot arrays",
                          layout.hashes ? "Criteo's 26 features" : pluralize(features, "feature"));
    for (std::int64_t f = 1; f <= features; ++f)
      layout.defaults.push_back(
          {ids, layout.columns.emplace_back(fmt::format("{}{}", layout.hashes ? "C" : "", f))});
    if (layout.hashes && layout.format == "npy")
      layout.notes.emplace_back(
          "TorchRec writes an empty cell as id 0, so that id is likely to be popular");
  }

  Layout layout{"npy", ""};
  std::vector<Reader> readers;
  std::int64_t features = 0;
  std::int64_t samples = -1;
  std::int64_t values = 0;
};

}  // namespace

Source open_array_set(const ArraySet& set, const ImportOptions& options) {
  const auto all = std::make_shared<const Columns>(set, options.features);
  return {set.name, all->layout, [all, name = set.name](const std::vector<KeptColumn>& fields) {
            std::vector<Reader> readers;
            for (const std::size_t c : all->layout.require(fields, name))
              readers.push_back(all->readers.at(c));
            const std::int64_t at_once =
                1 + kBlockValues / (std::ssize(readers) +
                                    all->values / std::max<std::int64_t>(1, all->samples));
            return [=, done = std::int64_t{0}]() mutable -> Block {
              if (done >= all->samples) return {};
              const std::int64_t first =
                  std::exchange(done, std::min(all->samples, done + at_once));
              std::vector<TypedColumn> columns;
              for (Reader& read : readers) columns.push_back(read(first, done - first));
              return {[first, read = std::move(columns)](Converter& converter) mutable {
                        converter.add_columns(std::move(read), first);
                      },
                      ratio(done, all->samples)};
            };
          }};
}

}  // namespace embsim
