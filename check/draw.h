#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/base/fields.h"
#include "core/portable/random.h"
#include "embsim/batch.h"
#include "embsim/linearize.h"

namespace embsim {

/// Tables and a batch that a problem is built on, in place of awkward ones. They are of a large
/// shape, a user's own, or a trace's.
struct GivenLookups {
  std::vector<Row> rows;  ///< Each table's height.
  std::vector<int> dims;  ///< Each table's width.
  /// Each table's type. If the list is empty, one type is drawn for all.
  std::vector<DType> dtypes;
  std::vector<int> feature_table_map;
  JaggedBatch batch;

  Row rows_of(int feature) const { return rows[feature_table_map[feature]]; }
  /// The space of linear ids in which all the tables are cached.
  CacheSpace space() const;
};

/// What one problem is drawn from. A generator draws each setting as it likes and passes it through
/// `choose`, which replaces it if a user's kernel supports only certain values. The draw remembers
/// every choice, so that a larger problem can be drawn with the same ones.
class Draw {
 public:
  Draw(std::uint64_t first_seed, int turn) : seed(first_seed), round(turn), picks_(~seed, round) {}

  /// Returns `drawn`, or one of the values that `supported` lists under `key`.
  template <class T>
  T choose(const char* key, T drawn) {
    if (const auto value = pick(key)) drawn = value->as<T>();
    choices.try_emplace(key, Value::of(drawn));
    return drawn;
  }
  /// Applies `choose` to each of a struct's settings.
  void choose(const Fields& settings);
  /// Whether problems may have a trait such as "pruned_ids".
  bool allows(const char* key) { return choose(key, true); }
  /// Returns `drawn`, or the limit under `key` if that is lower.
  std::int64_t at_most(const char* key, std::int64_t drawn) const;

  /// Returns the supported width of rows that is nearest to `drawn`, or the first given table's.
  int dim(int drawn);
  DType float_type(const char* key, DType drawn);
  /// Chooses the type of the ids, which is int64 if the given ones need that.
  DType index_type(DType drawn);
  DType offset_type(DType drawn) { return integer_type("offset_dtype", drawn); }
  /// Chooses the number of features, for an operator that has no tables.
  int features(int drawn);
  /// Chooses the height of a feature's table.
  Row rows(int feature, Row drawn) const;
  /// Whether raw ids may be any 64-bit numbers, negative ones too.
  bool has_any_ids() { return allows("pruned_ids") && !given && !supported.has("max_rows"); }

  std::uint64_t seed;
  int round;
  /// Which of several operators with one generator is wanted. If it is empty, they take turns.
  std::string op;
  /// By key, a list of the values that a kernel supports, or for a "max_" key one number.
  Value supported = Value::of(Fields());
  std::optional<GivenLookups> given;
  std::map<std::string, Value> choices;  ///< The first value that each key has got.

 private:
  std::optional<Value> pick(std::string_view key);
  DType integer_type(const char* key, DType drawn);

  Random picks_;  ///< Apart from the generator's numbers, which do not depend on these picks.
};

}  // namespace embsim
