#include "experiments/benchmarks/compare.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/base/text.h"
#include "embsim/error.h"

// Times are compared by their logarithms, since noise and slowdowns multiply.

namespace embsim {
namespace {

constexpr int kFewestTurns = 6;
constexpr int kMostTurns = 30;
constexpr double kRoundSeconds = 0.6;
constexpr int kFewestRounds = 3;
/// A slowdown is an alarm, so it must hold over more processes.
constexpr int kFewestRoundsIfSlower = 6;
/// Whether a benchmark that is not slower is faster matters less, so that gets fewer rounds.
constexpr int kMostRoundsIfOk = 30;
/// Disturbances may add this share to a mean of rounds. Any more is taken for the code's own doing.
constexpr double kMostDisturbance = 0.1;
constexpr double kNone = std::numeric_limits<double>::quiet_NaN();

/// A benchmark's two times and the logarithm of their ratio, before any verdict.
struct Estimate {
  double seconds_before;
  double seconds_after;
  Interval log_ratio;
  std::optional<double> intermittent{};  ///< As in `Change`.
};

/// Compares plain means. The interval is that of their difference, since on the scale of
/// logarithms a single very slow round would pass for a certain slowdown.
Estimate estimate_by_means(const SampleMean& before, const SampleMean& after) {
  const auto log_ratio = [&](double added) {
    return std::log1p(std::max(added / before.value, -1.0));
  };
  const Interval added = difference_interval(before, after);
  return {before.value,
          after.value,
          {log_ratio(added.estimate), log_ratio(added.low), log_ratio(added.high)}};
}

double mean_without_slowest(const std::vector<double>& seconds) {
  if (seconds.size() == 1) return seconds.front();
  std::vector<double> others = seconds;
  others.erase(std::ranges::max_element(others));
  return plain_mean(others).value;
}

/// Compares rounds by `trimmed`, the interval that leaves out the extreme ones. That would hide a
/// slowdown which strikes only now and then. So where it passes, the plain means are looked at too:
/// a rise beyond the threshold is recorded, and decides if neither one round nor ordinary
/// disturbances explain it.
Estimate estimate_by_rounds(const std::vector<double>& before, const std::vector<double>& after,
                            const Interval& trimmed, double threshold) {
  Estimate estimate{quantile(before, 0.5), quantile(after, 0.5), trimmed};
  if (trimmed.high > std::log1p(threshold)) return estimate;
  const Estimate by_means = estimate_by_means(plain_mean(before), plain_mean(after));
  const double rise = std::expm1(by_means.log_ratio.estimate);
  const bool decides =
      mean_without_slowest(after) / mean_without_slowest(before) > 1 + threshold + kMostDisturbance;
  if (decides) estimate = by_means;
  if (rise > threshold) estimate.intermittent = rise;
  return estimate;
}

Change change_of(const std::string& name, const Estimate& estimate, std::int64_t rounds,
                 double threshold) {
  using enum Change::Verdict;
  const double least = std::log1p(threshold);
  const auto [middle, low, high] = estimate.log_ratio;
  return {name,
          estimate.seconds_before,
          estimate.seconds_after,
          {std::expm1(middle), std::expm1(low), std::expm1(high)},
          rounds,
          low > least     ? slower
          : high < -least ? faster
          : high <= least ? ok
                          : unclear,
          estimate.intermittent};
}

BenchComparison start(const CompareOptions& options, bool interleaved) {
  if (!(options.threshold >= 0 && options.threshold < 1)) {
    throw Error("threshold", fmt::format("{} is outside [0, 1)", options.threshold),
                "write 5% as 0.05");
  }
  require_bounds(options);
  return {interleaved, options.threshold, options.allow_missing};
}

std::vector<std::string> common_names(const std::vector<std::string>& before,
                                      const std::vector<std::string>& after,
                                      std::vector<std::string>& notes) {
  std::vector<std::string> common;
  for (const std::string& name : after) {
    if (std::ranges::count(before, name) > 0) common.push_back(name);
  }
  if (common.empty()) {
    throw Error("bench compare", "the two have no benchmark in common",
                "give both the same options");
  }
  for (const auto& [side, all] : {std::pair("first", &before), {"second", &after}}) {
    const std::int64_t alone = std::ssize(*all) - std::ssize(common);
    if (alone == 0) continue;
    const auto example = std::ranges::find_if(
        *all, [&](const std::string& name) { return std::ranges::count(common, name) == 0; });
    notes.push_back(fmt::format("{} of the {} could not be compared, such as {}",
                                pluralize(alone, "benchmark"), side, printable(*example)));
  }
  return common;
}

std::vector<std::string> names_of(const StoredResult& result) {
  std::vector<std::string> names;
  for (const StoredTiming& timing : result.timings) names.push_back(timing.name);
  return names;
}

void require_same_work(const StoredResult& before, const StoredResult& after) {
  if (before.work == after.work || before.work.empty() || after.work.empty()) return;
  throw Error("bench compare",
              fmt::format("the first timed {}, but the second {}", before.work, after.work),
              "give both the same trace, `batches` and `threads`");
}

/// The least and the most that the machine's own change may have added to a time's logarithm. A
/// limit counts only if it changed by more than its own noise, since the noise within a run is
/// already in every benchmark's interval.
std::pair<double, double> drift(const StoredResult& before, const StoredResult& after,
                                BenchComparison& comparison) {
  double least = 0;
  double most = 0;
  for (const auto& [name, rates] : before.limits) {
    if (!after.limits.contains(name)) continue;
    const Interval slowing = difference_interval(trimmed_mean(logarithms(after.limits.at(name))),
                                                 trimmed_mean(logarithms(rates)));
    if (slowing.high < 0) least = std::min(least, slowing.estimate);
    if (slowing.low > 0) most = std::max(most, slowing.estimate);
  }
  if (std::max(most, -least) > comparison.threshold) {
    comparison.notes.push_back(fmt::format(
        "the machine's own times {} by up to {:.0f}% between the runs, which "
        "widens every interval",
        most > -least ? "rose" : "fell", 100 * std::abs(std::expm1(most > -least ? most : least))));
  }
  if (before.processors != after.processors && before.work.empty() == after.work.empty())
    comparison.notes.emplace_back("the runs were made on different processors");
  return {least, most};
}

/// Notes why a benchmark lacks a time in one of the runs. An error that is new is also a change,
/// and any other new lapse makes the benchmark missing.
void add_lapse(const StoredTiming& before, const StoredTiming& after, BenchComparison& comparison) {
  const bool is_new = before.lapse.empty();
  comparison.notes.push_back(fmt::format("in the {}, {} {}", is_new ? "second" : "first",
                                         printable(after.name), (is_new ? after : before).lapse));
  if (!is_new) return;
  if (!after.has_failed) {
    comparison.missing.push_back(after.name);
    return;
  }
  const double seconds = before.seconds.empty() ? before.mean.value : quantile(before.seconds, 0.5);
  comparison.changes.push_back(
      {after.name, seconds, kNone, {kNone, kNone, kNone}, 0, Change::Verdict::failed});
}

/// Compares a benchmark that has a time in both files. `machine` is the result of `drift`.
Change stored_change(const StoredTiming& before, const StoredTiming& after,
                     std::pair<double, double> machine, const CompareOptions& options) {
  Estimate estimate =
      before.seconds.empty() || after.seconds.empty()
          ? estimate_by_means(before.mean, after.mean)
          : estimate_by_rounds(before.seconds, after.seconds,
                               difference_interval(trimmed_mean(logarithms(before.seconds)),
                                                   trimmed_mean(logarithms(after.seconds))),
                               options.threshold);
  const auto [fewer, more] = std::minmax(before.mean.count, after.mean.count);
  const double noise = more == 1 ? std::log1p(options.noise.value_or(0)) : 0;
  estimate.log_ratio.low -= machine.second + noise;
  estimate.log_ratio.high += noise - machine.first;
  Change change = change_of(after.name, estimate, fewer, options.threshold);
  if (more == 1 && !options.noise) {
    // With the noise unknown, nothing rules out a slowdown.
    change.change.low = change.change.high = kNone;
    if (change.verdict == Change::Verdict::ok) change.verdict = Change::Verdict::unclear;
  }
  return change;
}

void note_zeros(const StoredTiming& timing, const char* side, BenchComparison& comparison) {
  if (timing.zeros == 0) return;
  comparison.notes.push_back(fmt::format("in the {}, {} is compared without {} whose time is 0",
                                         side, printable(timing.name),
                                         pluralize(timing.zeros, "round")));
}

/// Names the largest slowdown that only some rounds show, and counts the others.
void note_intermittent(BenchComparison& comparison) {
  const std::int64_t count = std::ranges::count_if(
      comparison.changes, [](const Change& one) { return one.intermittent.has_value(); });
  if (count == 0) return;
  const Change& worst = *std::ranges::max_element(comparison.changes, {}, &Change::intermittent);
  comparison.notes.push_back(fmt::format(
      "most rounds of {} did not slow, but the slowest raise its mean time by {:.0f}%{}",
      printable(worst.name), 100 * worst.intermittent.value_or(0),
      count == 1 ? ""
                 : fmt::format("; slow rounds raise the mean of {} too",
                               pluralize(count - 1, "other benchmark"))));
}

/// Samples of both builds' seconds, and of the logarithm of their ratio.
struct Samples {
  std::vector<double> before, after, log_ratios;
};

/// Gives a sample for each turn.
Samples play_round(const std::function<double()>& before, const std::function<double()>& after) {
  Samples turns;
  double spent = 0;
  for (int turn = 0; turn < kFewestTurns || (turn < kMostTurns && spent < kRoundSeconds); ++turn) {
    // Each build leads every other time, so that a steady drift cancels.
    if (turn % 2 == 0) turns.before.push_back(before());
    turns.after.push_back(after());
    if (turn % 2 == 1) turns.before.push_back(before());
    turns.log_ratios.push_back(std::log(turns.after.back() / turns.before.back()));
    spent += turns.before.back() + turns.after.back();
  }
  return turns;
}

/// A round is one sample, since a process keeps its luck with memory through all its turns.
Change duel(const std::string& name, const BuildUnderTest& before, const BuildUnderTest& after,
            const CompareOptions& options) {
  using enum Change::Verdict;
  Samples medians;
  for (int rounds = 1;; ++rounds) {
    std::function<double()> turn_before;
    if (rounds % 2 == 1) turn_before = before.start(name);
    const std::function<double()> turn_after = after.start(name);
    if (rounds % 2 == 0) turn_before = before.start(name);
    const Samples turns = play_round(turn_before, turn_after);
    for (const auto series : {&Samples::before, &Samples::after, &Samples::log_ratios})
      (medians.*series).push_back(quantile(turns.*series, 0.5));
    if (rounds < kFewestRounds) continue;

    const Estimate estimate =
        estimate_by_rounds(medians.before, medians.after,
                           mean_interval(trimmed_mean(medians.log_ratios)), options.threshold);
    Change change = change_of(name, estimate, rounds, options.threshold);
    const bool may_be_faster = change.verdict == ok && rounds < kMostRoundsIfOk &&
                               change.change.estimate < -options.threshold;
    const bool clear = change.verdict == slower ? rounds >= kFewestRoundsIfSlower
                                                : change.verdict != unclear && !may_be_faster;
    if (clear || rounds == options.most_rounds) return change;
  }
}

}  // namespace

std::int64_t BenchComparison::count(Change::Verdict verdict) const {
  return std::ranges::count(changes, verdict, &Change::verdict);
}

bool BenchComparison::regressed() const {
  return count(Change::Verdict::slower) + count(Change::Verdict::failed) > 0;
}

bool BenchComparison::passed() const {
  return !regressed() && count(Change::Verdict::unclear) == 0 && !is_incomplete();
}

BenchComparison compare_results(const StoredResult& before, const StoredResult& after,
                                const CompareOptions& options) {
  BenchComparison comparison = start(options, /*interleaved=*/false);
  require_same_work(before, after);
  const std::pair<double, double> machine = drift(before, after, comparison);
  const std::vector<std::string> names =
      common_names(names_of(before), names_of(after), comparison.notes);
  for (const StoredTiming& timing : before.timings) {
    if (timing.lapse.empty() && std::ranges::count(names, timing.name) == 0)
      comparison.missing.push_back(timing.name);
  }
  std::int64_t timed_once = 0;
  for (const std::string& name : names) {
    const StoredTiming& first = *std::ranges::find(before.timings, name, &StoredTiming::name);
    const StoredTiming& second = *std::ranges::find(after.timings, name, &StoredTiming::name);
    if (!first.lapse.empty() || !second.lapse.empty()) {
      add_lapse(first, second, comparison);
      continue;
    }
    note_zeros(first, "first", comparison);
    note_zeros(second, "second", comparison);
    comparison.changes.push_back(stored_change(first, second, machine, options));
    timed_once += comparison.changes.back().has_interval() ? 0 : 1;
  }
  if (comparison.changes.empty()) {
    throw Error("bench compare", "no benchmark has a time in both: " + comparison.notes.back(),
                "run them again where they can be timed");
  }
  if (timed_once > 0) {
    comparison.warnings.push_back(
        fmt::format("for {} with a single time in each file, noise cannot be told from a change; "
                    "repeat each, as with --benchmark_repetitions=20, or give `noise`",
                    pluralize(timed_once, "benchmark")));
  }
  note_intermittent(comparison);
  return comparison;
}

BenchComparison compare_builds(const BuildUnderTest& before, const BuildUnderTest& after,
                               const CompareOptions& options) {
  BenchComparison comparison = start(options, /*interleaved=*/true);
  if (options.most_rounds < kFewestRoundsIfSlower) {
    throw Error("rounds", fmt::format("{} are too few for a verdict", options.most_rounds),
                fmt::format("give {} or more", kFewestRoundsIfSlower));
  }
  if (options.noise) {
    throw Error("noise", "applies only to files, since the noise of two builds is measured",
                "leave it out");
  }
  const std::vector<std::string> names = common_names(before.names, after.names, comparison.notes);
  for (const std::string& name : before.names) {
    if (std::ranges::count(names, name) == 0) comparison.missing.push_back(name);
  }
  for (const std::string& name : names) {
    if (options.progress) {
      options.progress(static_cast<double>(comparison.changes.size()) /
                       static_cast<double>(names.size()));
    }
    comparison.changes.push_back(duel(name, before, after, options));
  }
  note_intermittent(comparison);
  return comparison;
}

Fields fields_of(CompareOptions& options) {
  return {{"threshold", options.threshold, "the least change that counts, as a share"},
          {"rounds", options.most_rounds, "for two builds: the most rounds of one benchmark"},
          Field("noise", options.noise,
                "for files with a single time for a benchmark: the most that noise changes it, as "
                "a share")
              .within(0, 1),
          {"allow_missing", options.allow_missing,
           "pass even if a benchmark that had a time is now absent or skipped"}};
}

Fields fields_of(const BenchComparison& comparison) {
  const auto of_change = [](const Change& one, std::size_t /*number*/) -> Fields {
    return {{"name", one.name, "the benchmark"},
            {"seconds_before", one.seconds_before, "a call's time before"},
            {"seconds_after", one.seconds_after, "a call's time after"},
            {"change", one.change.estimate, "the change in time: 0.1 is a tenth slower"},
            {"low", one.change.low, "the lower end of its interval"},
            {"high", one.change.high, "the upper end of its interval"},
            {"rounds", one.rounds, "the rounds that were timed"},
            {"verdict", one.verdict, "it is unclear if the interval holds the threshold"},
            {"intermittent_change", one.intermittent,
             "the change in the mean time, if only a few rounds slowed"}};
  };
  return {{"passed", comparison.passed(),
           "whether every benchmark is ok or faster, and none is missing unless that is allowed"},
          {"regressed", comparison.regressed(), "whether any benchmark is slower, or has failed"},
          {"interleaved", comparison.interleaved, "whether two builds were timed in turn"},
          {"threshold", comparison.threshold, "the least change that counts"},
          {"confidence", kConfidence, "the confidence of the intervals"},
          Field::each("changes", comparison.changes, of_change,
                      "one for each benchmark that both have"),
          {"missing", comparison.missing,
           "the benchmarks that had a time, and are now absent or skipped"},
          notes_field(comparison.notes),
          warnings_field(comparison.warnings)};
}

}  // namespace embsim
