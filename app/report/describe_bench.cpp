#include "app/report/describe.h"

namespace embsim::report {
namespace {

std::string duration(double seconds) {
  if (seconds >= 0.9995) return fmt::format("{:.2f} s", seconds);
  if (seconds >= 0.9995e-3) return fmt::format("{:.3g} ms", seconds * 1e3);
  return seconds >= 0.9995e-6 ? fmt::format("{:.3g} us", seconds * 1e6)
                              : fmt::format("{:.3g} ns", seconds * 1e9);
}

Paragraph answer_of(const BenchResult& result) {
  std::vector<double> ratios;
  for (const Timing& timing : result.timings) {
    if (timing.beside) ratios.push_back(quantile(result.ratios_to_ours(timing), 0.5));
  }
  if (!ratios.empty()) {
    const auto [least, most] = std::ranges::minmax(ratios);
    return {fmt::format("Your kernel takes {:.2f}{} times as long as embsim's, in {} on {}.", least,
                        ratios.size() > 1 ? fmt::format(" to {:.2f}", most) : "",
                        pluralize(std::ssize(ratios), "benchmark"), result.input)};
  }
  const auto seconds = [](const Timing& timing) { return quantile(timing.seconds, 0.5); };
  const auto [shortest, longest] = std::ranges::minmax_element(result.timings, {}, seconds);
  return {fmt::format(
      "Timed {} on {}. A call takes {}{}.", pluralize(std::ssize(result.timings), "benchmark"),
      result.input, duration(seconds(*shortest)),
      shortest == longest
          ? ""
          : fmt::format(" in {}, the shortest, and {} in {}, the longest", shortest->name,
                        duration(seconds(*longest)), longest->name))};
}

/// The range of the rounds' times, over their median.
std::string spread_of(const Timing& timing) {
  if (timing.seconds.size() == 1) return "-";
  const auto [least, most] = std::ranges::minmax(timing.seconds);
  return percent((most - least) / quantile(timing.seconds, 0.5), 0);
}

void extend_by_bandwidth(std::vector<std::string>& row, const BenchResult& result,
                         const Timing& timing) {
  const double seconds = quantile(timing.seconds, 0.5);
  const std::optional<double> share = result.share_of_limit(timing, seconds);
  extend(row,
         {fmt::format("{:.2f}", timing.bytes / seconds / 1e9), share ? percent(*share, 1) : "-"});
}

Table table_of_ours(const BenchResult& result) {
  Table table{"lr", {"benchmark", "per call", "spread", "million ids/s", "GB/s", "of limit"}};
  for (const Timing& timing : result.timings) {
    const double seconds = quantile(timing.seconds, 0.5);
    add_row(table, {timing.name, duration(seconds), spread_of(timing),
                    fmt::format("{:.2f}", timing.lookups / seconds / 1e6)});
    extend_by_bandwidth(table.rows.back(), result, timing);
  }
  return table;
}

/// A row for each benchmark of a user's kernel, with the time of ours beside it.
Table table_of_kernel(const BenchResult& result) {
  Table table{"lr", {"benchmark", "embsim", "kernel", "ratio", "spread", "GB/s", "of limit"}};
  for (const Timing& timing : result.timings) {
    if (!timing.beside) continue;
    const Timing& ours = result.timings[*timing.beside];
    add_row(table, {timing.name.substr(timing.backend.size() + 1),
                    duration(quantile(ours.seconds, 0.5)), duration(quantile(timing.seconds, 0.5)),
                    fmt::format("{:.2f}", quantile(result.ratios_to_ours(timing), 0.5)),
                    spread_of(timing)});
    extend_by_bandwidth(table.rows.back(), result, timing);
    table.header[1] = ours.backend;
  }
  return table;
}

/// Says why a comparison does not pass although nothing may have slowed, and what would settle it.
void add_advice(const BenchComparison& comparison, Document& document) {
  const auto advise = [&](const std::string& cause, const std::string& remedy) {
    document.emplace_back(
        Paragraph{fmt::format("The comparison cannot pass, since {}. {}.", cause, remedy)});
  };
  std::int64_t noisy = 0;
  std::int64_t timed_once = 0;
  double most = 0;
  for (const Change& one : comparison.changes) {
    if (one.verdict != Change::Verdict::unclear) continue;
    ++(one.has_interval() ? noisy : timed_once);
    if (one.has_interval()) most = std::max(most, one.change.high);
  }
  if (noisy > 0) {
    advise(fmt::format("noise leaves {} unclear, and may hide a slowdown of up to {:.0f}%", noisy,
                       std::ceil(100 * most)),
           comparison.interleaved
               ? "Raise `rounds`, try `threads=1` or a quieter machine, or raise `threshold`"
               : "Time more repetitions, pass two builds of embsim to have them take turns, or "
                 "raise `threshold`");
  }
  if (timed_once > 0) {
    advise(fmt::format("the files have a single time for {}, and so do not show how large a "
                       "slowdown the noise may hide",
                       pluralize(timed_once, "benchmark")),
           "Make both again with repetitions, as with --benchmark_repetitions=20. Or state the "
           "most that noise changes a time: `noise=0.02` is 2%, and `noise=0` lets the change "
           "alone decide");
  }
  if (comparison.is_incomplete()) {
    advise(fmt::format("the second has no time for {} of the first, such as {}",
                       pluralize(std::ssize(comparison.missing), "benchmark"),
                       printable(comparison.missing.front())),
           "If that is meant, pass `allow_missing=on`, or choose the others with `filter`");
  }
}

}  // namespace

Document describe(const BenchResult& result) {
  BarChart chart{.title = "Share of the memory's limit", .x_label = "GB/s as a share of the limit"};
  for (const Timing& timing : result.timings) {
    if (const auto share = result.share_of_limit(timing, quantile(timing.seconds, 0.5))) {
      chart.bars.push_back({timing.name, *share, percent(*share, 1)});
    } else {
      chart.left_out = "the benchmarks that have no such share";
    }
  }
  Document document{answer_of(result),
                    result.timings.back().beside ? table_of_kernel(result) : table_of_ours(result)};
  add_paragraph(document,
                "A time is the median of the rounds, and the spread is their range over that "
                "median. GB/s counts the fewest bytes that a call must move. Data in the CPU's "
                "caches can exceed the limit.");
  add_notes(result.notes, document);
  if (!chart.bars.empty()) document.emplace_back(chart);
  return document;
}

Document describe(const BenchComparison& comparison) {
  using enum Change::Verdict;
  Table table{"lrrrrrl",
              {"benchmark", "before", "after", "change",
               fmt::format("{:.0f}% interval", 100 * kConfidence), "rounds", "verdict"}};
  for (const Change& one : comparison.changes) {
    if (one.verdict == failed) {
      add_row(table, {one.name, duration(one.seconds_before), "-", "-", "-", "-", "FAILED"});
      continue;
    }
    const auto [estimate, low, high] = one.change;
    add_row(table, {one.name, duration(one.seconds_before), duration(one.seconds_after),
                    signed_percent(estimate),
                    one.has_interval() ? signed_percent(low) + " to " + signed_percent(high) : "-",
                    std::to_string(one.rounds),
                    one.verdict == slower ? "SLOWER" : std::string(name_of(one.verdict))});
  }
  std::string summary =
      fmt::format("The comparison {}. Of {}, {} slowed by over {:.3g}%, and {} sped up by as much.",
                  comparison.passed() ? "passes" : "does not pass",
                  pluralize(std::ssize(comparison.changes), "benchmark"), comparison.count(slower),
                  100 * comparison.threshold, comparison.count(faster));
  if (const std::int64_t errors = comparison.count(failed); errors > 0)
    summary += fmt::format(" {} failed with an error.", errors);
  Document document{Paragraph{summary}, table};
  add_paragraph(
      document,
      "The change is that of a call's time, and lies in the interval with {:.0f}% confidence. A "
      "verdict is unclear if noise leaves open whether the change is over the threshold.",
      100 * kConfidence);
  add_advice(comparison, document);
  add_notes(comparison.notes, document);
  return document;
}

}  // namespace embsim::report
