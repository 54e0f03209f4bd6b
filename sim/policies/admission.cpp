#include "sim/policies/admission.h"

#include <algorithm>

#include "core/base/huge_pages.h"
#include "core/base/text.h"
#include "core/names.h"
#include "embsim/error.h"

namespace embsim {
namespace {

/// TinyLFU (Einziger, Friedman and Manes, 2017): a row replaces the victim only if it has had more
/// lookups of late. Counts stop at 15, and are halved after every ten lookups for each of the
/// cache's rows. They are exact here, where the paper approximates them with a sketch.
class TinyLfu final : public AdmissionRule {
 public:
  explicit TinyLfu(std::int64_t rows) : period_(10 * std::min(rows, kMostRows)) {}

  void begin_batch(CacheKey key_bound) override { entries_.resize(key_bound); }

  void record(CacheKey key) override {
    entries_[key] = {std::min(count_of(key) + 1, kMostCount), halvings_};
    if (++lookups_ < period_) return;
    lookups_ = 0;
    ++halvings_;
  }

  bool prefer(CacheKey key, CacheKey victim) override { return count_of(key) > count_of(victim); }

 private:
  static constexpr std::uint32_t kMostCount = 15;
  static constexpr std::int64_t kMostRows = std::int64_t{1} << 40;

  /// A count as it was after so many halvings. The later ones are applied when it is read.
  struct Entry {
    std::uint32_t count;
    std::uint32_t halvings;
  };

  std::uint32_t count_of(CacheKey key) const {
    return entries_[key].count >> std::min(halvings_ - entries_[key].halvings, 4U);
  }

  std::int64_t period_;
  std::int64_t lookups_ = 0;  ///< Since the last halving.
  std::uint32_t halvings_ = 0;
  HugeVector<Entry> entries_;
};

/// Admits a row once it has had so many lookups since the trace began.
class CountThreshold final : public AdmissionRule {
 public:
  explicit CountThreshold(int threshold) : threshold_(threshold) {}

  void begin_batch(CacheKey key_bound) override { counts_.resize(key_bound); }
  void record(CacheKey key) override { counts_[key] += counts_[key] < threshold_ ? 1 : 0; }
  bool admit(CacheKey key) override { return counts_[key] == threshold_; }

 private:
  int threshold_;
  HugeVector<int> counts_;
};

}  // namespace

Plugins::Factory<AdmissionRule> find_admission_rule(const std::string& name, int admit_count,
                                                    const Plugins& plugins) {
  std::vector<std::string_view> names(kAdmissionNames.begin(), kAdmissionNames.end());
  for (const auto& [own, make] : plugins.admission_rules) names.emplace_back(own);
  choose(name, names, "admission");
  if (std::ranges::count(names, name) > 1)
    throw Error("admission", in_quotes(name) + " names two rules", "give yours another name");
  if (name == "none") return {};
  if (name == "tinylfu") return [](std::int64_t rows) { return std::make_unique<TinyLfu>(rows); };
  if (name == "count")
    return [=](std::int64_t /*rows*/) { return std::make_unique<CountThreshold>(admit_count); };
  return plugins.admission_rules.at(name);
}

}  // namespace embsim
