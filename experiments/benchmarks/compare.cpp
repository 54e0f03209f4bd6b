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

Change change_of(const std::string& name, double seconds_before, double seconds_after,
                 Interval log_ratio, std::int64_t rounds, double threshold) {
  using enum Change::Verdict;
  const double least = std::log1p(threshold);
  return {name,
          seconds_before,
          seconds_after,
          {std::expm1(log_ratio.estimate), std::expm1(log_ratio.low), std::expm1(log_ratio.high)},
          rounds,
          log_ratio.low > least     ? slower
          : log_ratio.high < -least ? faster
          : log_ratio.high <= least ? ok
                                    : unclear};
}

BenchComparison start(const CompareOptions& options, bool interleaved) {
  if (!(options.threshold >= 0 && options.threshold < 1)) {
    throw Error("threshold", fmt::format("{} is outside [0, 1)", options.threshold),
                "write 5% as 0.05");
  }
  return {interleaved, options.threshold};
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
    comparison.notes.push_back(
        fmt::format("the machine's own times changed by up to {:+.0f}% between the runs, which "
                    "widens every interval",
                    100 * std::expm1(most > -least ? most : least)));
  }
  if (before.processors != after.processors && before.work.empty() == after.work.empty())
    comparison.notes.emplace_back("the runs were made on different processors");
  return {least, most};
}

/// Notes why a benchmark lacks a time in one of the runs. An error that is new is also a change.
void add_lapse(const StoredTiming& before, const StoredTiming& after, BenchComparison& comparison) {
  const bool is_new = before.lapse.empty();
  comparison.notes.push_back(fmt::format("in the {}, {} {}", is_new ? "second" : "first",
                                         printable(after.name), (is_new ? after : before).lapse));
  if (!is_new || !after.has_failed) return;
  constexpr double kNone = std::numeric_limits<double>::quiet_NaN();
  comparison.changes.push_back(
      {after.name, before.seconds, kNone, {kNone, kNone, kNone}, 0, Change::Verdict::failed});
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

    Change change =
        change_of(name, quantile(medians.before, 0.5), quantile(medians.after, 0.5),
                  mean_interval(trimmed_mean(medians.log_ratios)), rounds, options.threshold);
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

BenchComparison compare_results(const StoredResult& before, const StoredResult& after,
                                const CompareOptions& options) {
  BenchComparison comparison = start(options, /*interleaved=*/false);
  require_same_work(before, after);
  const auto [least, most] = drift(before, after, comparison);
  std::int64_t timed_once = 0;
  for (const std::string& name :
       common_names(names_of(before), names_of(after), comparison.notes)) {
    const StoredTiming& first = *std::ranges::find(before.timings, name, &StoredTiming::name);
    const StoredTiming& second = *std::ranges::find(after.timings, name, &StoredTiming::name);
    if (!first.lapse.empty() || !second.lapse.empty()) {
      add_lapse(first, second, comparison);
      continue;
    }
    Interval log_ratio = difference_interval(first.log_seconds, second.log_seconds);
    log_ratio.low -= most;
    log_ratio.high -= least;
    const auto [fewer, more] = std::minmax(first.log_seconds.count, second.log_seconds.count);
    timed_once += more == 1 ? 1 : 0;
    comparison.changes.push_back(
        change_of(name, first.seconds, second.seconds, log_ratio, fewer, options.threshold));
  }
  if (comparison.changes.empty()) {
    throw Error("bench compare", "no benchmark has a time in both: " + comparison.notes.back(),
                "run them again where they can be timed");
  }
  if (timed_once > 0) {
    comparison.warnings.push_back(
        fmt::format("for {} with a single time in each file, noise cannot be told from a change; "
                    "repeat each about 10 times, as with --benchmark_repetitions=10",
                    pluralize(timed_once, "benchmark")));
  }
  return comparison;
}

BenchComparison compare_builds(const BuildUnderTest& before, const BuildUnderTest& after,
                               const CompareOptions& options) {
  BenchComparison comparison = start(options, /*interleaved=*/true);
  if (options.most_rounds < kFewestRoundsIfSlower) {
    throw Error("rounds", fmt::format("{} are too few for a verdict", options.most_rounds),
                fmt::format("give {} or more", kFewestRoundsIfSlower));
  }
  const std::vector<std::string> names = common_names(before.names, after.names, comparison.notes);
  for (const std::string& name : names) {
    if (options.progress) {
      options.progress(static_cast<double>(comparison.changes.size()) /
                       static_cast<double>(names.size()));
    }
    comparison.changes.push_back(duel(name, before, after, options));
  }
  return comparison;
}

Fields fields_of(CompareOptions& options) {
  return {{"threshold", options.threshold, "the least change that counts, as a share"},
          {"rounds", options.most_rounds, "for two builds: the most rounds of one benchmark"}};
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
            {"verdict", one.verdict, "it is unclear if the interval holds the threshold"}};
  };
  return {{"passed", comparison.passed(), "whether every benchmark is ok or faster"},
          {"regressed", comparison.regressed(), "whether any benchmark is slower, or has failed"},
          {"interleaved", comparison.interleaved, "whether two builds were timed in turn"},
          {"threshold", comparison.threshold, "the least change that counts"},
          {"confidence", kConfidence, "the confidence of the intervals"},
          Field::each("changes", comparison.changes, of_change,
                      "one for each benchmark that both have"),
          notes_field(comparison.notes),
          warnings_field(comparison.warnings)};
}

}  // namespace embsim
