#pragma once

#include <algorithm>
#include <functional>
#include <initializer_list>
#include <string>
#include <vector>

#include "app/report/assumptions.h"
#include "app/report/describe.h"

namespace embsim::report {

inline constexpr const char* kFromTrace = "the trace";

/// Writes the least and the most of some numbers, as "8 to 128", or only one if they are equal.
template <class Range, class Projection = std::identity>
std::string span_of(const Range& all, const Projection& number = {}) {
  const auto [least, most] = std::ranges::minmax_element(all, {}, number);
  const std::string first = with_commas(std::invoke(number, *least));
  const std::string last = with_commas(std::invoke(number, *most));
  return first == last ? first : first + " to " + last;
}

/// Writes the values that a job tries in turn, as "1, 2 or 3".
template <class Value, class Spell>
std::string each_of(const std::vector<Value>& values, const Spell& spell) {
  std::vector<std::string> words;
  std::ranges::transform(values, std::back_inserter(words), spell);
  return listed(words, "or");
}

std::string as_share(double load_factor);

/// Fills the table of a job's assumptions. It has a function for each row that several jobs share.
class Assumptions {
 public:
  explicit Assumptions(const Inputs& inputs) : inputs_(inputs) {}

  Table table() const { return table_; }
  const std::vector<TableSpec>& traced_tables() const { return inputs_.trace->schema().tables; }

  /// Names the first of the options that the user gave, or else gives `otherwise`.
  std::string given_or(std::initializer_list<std::string_view> options,
                       const std::string& otherwise) const;

  /// Names the first of the options that the user gave, or else the first one's default.
  std::string from(std::initializer_list<std::string_view> options) const;
  void add(const std::string& setting, const std::string& value, const std::string& source);
  void add_batches();
  void add_width(const std::vector<TableSpec>& tables, const std::string& source);
  void add_width() { add_width(traced_tables(), source_of_width()); }

  std::string source_of_width() const;

  /// An imported table is cached, unless the file of tables places it otherwise.
  std::string source_of_placement() const;

  /// Adds the trace's batches, and its tables' heights and widths.
  void add_trace();
  void add_placement(const std::vector<TableSpec>& tables, const std::string& source,
                     bool has_ssd = false);

  /// Adds the ranks and, if there are several, how the tables are split. `usual` is the job's
  /// default for all but virtual tables.
  void add_ranks(int ranks, const ShardingOptions& sharding, Sharding usual,
                 const std::string& source, int ranks_per_host = 0);
  void add_ranks(int ranks, const ShardingOptions& sharding, Sharding usual);
  std::string from_ranks(const ShardingOptions& sharding) const;

  /// Adds the sizes of the caches, which are given in one of two ways, or not at all.
  void add_cache_sizes(const std::vector<double>& load_factors,
                       const std::vector<std::int64_t>& cache_rows);
  void add_optimizer(OptimizerType type, bool plan_names_one = false);
  void add_batch_time(double step_us);
  static std::string ranks_in_words(int ranks, int ranks_per_host);

 private:
  /// A trace that the command has just made has its settings from the options, or their defaults.
  std::string from_trace(std::string_view option, bool is_usual) const;

  const Inputs& inputs_;
  Table table_{"l", {"setting", "assumed", "from"}};
};

}  // namespace embsim::report
