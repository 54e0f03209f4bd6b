#include <map>

#include "app/report/describe.h"
#include "app/report/describe_profile.h"
#include "runtime/pipeline/schedule.h"
#include "runtime/tables/kv/tiers.h"

namespace embsim::report {
namespace {

std::string change(double value, double from) {
  return from > 0 ? signed_percent(value / from - 1) : "-";
}

/// A schedule's name, with whether its postprocs are pipelined if the result has it both ways.
std::string title_of(const ScheduleResult& own, const PipelineResult& all) {
  const bool twice = std::ranges::count(all.results, own.schedule, &ScheduleResult::schedule) > 1;
  return own.schedule + (!twice ? "" : own.pipeline_postproc ? " (on)" : " (off)");
}

bool only_evaluates(const PipelineResult& result) {
  return std::ranges::all_of(result.results, &ScheduleResult::evaluates);
}

/// Steps that differ by less than this share count as equal, since no simulation is that exact.
constexpr double kLeastGain = 0.005;

/// Whether a schedule trains another model than `base` does, through stale rows or accumulation.
bool changes_training(const ScheduleResult& own, const ScheduleResult& base) {
  const auto is_stale = [](const ScheduleResult& one) {
    return std::ranges::any_of(one.hazards, &Hazard::intended);
  };
  return (is_stale(own) && !is_stale(base)) || own.accumulate > base.accumulate;
}

bool is_faster(const ScheduleResult& own, const ScheduleResult& other) {
  return own.step_us < (1 - kLeastGain) * other.step_us;
}

/// The first schedule among those that train, or that evaluate. The others are compared with it.
const ScheduleResult& base_of(const PipelineResult& all, bool evaluates) {
  return *std::ranges::find(all.results, evaluates, &ScheduleResult::evaluates);
}

/// The fastest safe schedule of a kind that trains the same model as the first, if there is one.
/// Of equal steps, the earlier schedule wins.
const ScheduleResult* fastest_of(const PipelineResult& all, bool evaluates) {
  const ScheduleResult* fastest = nullptr;
  for (const ScheduleResult& own : all.results) {
    if (own.evaluates != evaluates || !own.is_safe() ||
        changes_training(own, base_of(all, evaluates)))
      continue;
    if (fastest == nullptr || is_faster(own, *fastest)) fastest = &own;
  }
  return fastest;
}

Paragraph answer_of(const PipelineResult& result) {
  const ScheduleResult& base = base_of(result, only_evaluates(result));
  const ScheduleResult* fastest = fastest_of(result, base.evaluates);
  const ScheduleResult& best = fastest != nullptr ? *fastest : base;
  const bool has_rivals =
      std::ranges::count(result.results, base.evaluates, &ScheduleResult::evaluates) > 1;
  std::string text = fmt::format(
      "{} {} microseconds (us) a step, as simulated {}.",
      fastest != nullptr && fastest != &base
          ? fmt::format("The best schedule is {}, which takes", title_of(best, result))
          : fmt::format("The schedule {} takes", title_of(best, result)),
      micros(best.step_us),
      best.measured_step_us
          ? "for this machine"
          : fmt::format("on {} of {}", pluralize(result.ranks, "rank"), result.hardware));
  if (best.step_us < base.step_us)
    text += fmt::format(" That is {} less than the {} us of {}.",
                        percent(1 - best.step_us / base.step_us, 1), micros(base.step_us),
                        title_of(base, result));
  if (fastest == &base && has_rivals)
    text +=
        fmt::format(" No other schedule does the same work even {:g}% faster.", 100 * kLeastGain);
  if (best.measured_step_us)
    text += fmt::format(" When it was run, a step took {} us.", micros(*best.measured_step_us));
  std::vector<std::string> tied;
  std::vector<std::string> faster;
  std::vector<std::string> unsafe;
  for (const ScheduleResult& own : result.results) {
    if (!own.is_safe()) {
      unsafe.push_back(title_of(own, result));
    } else if (own.evaluates == base.evaluates && is_faster(own, best)) {
      faster.push_back(title_of(own, result));
    } else if (own.evaluates == base.evaluates && &own != &best && !is_faster(best, own) &&
               !changes_training(own, base)) {
      tied.push_back(title_of(own, result));
    }
  }
  if (!tied.empty() && &best != &base)
    text += fmt::format(" To within {:g}%, it ties with {}.", 100 * kLeastGain, listed(tied));
  if (!faster.empty())
    text += fmt::format(" A step is shorter under {}, but the model then learns differently.",
                        listed(faster));
  if (!unsafe.empty())
    text += fmt::format(" There is a hazard in {}, so results may be wrong.", listed(unsafe));
  return {text};
}

Paragraph summary_legend(const PipelineResult& result) {
  const ScheduleResult& first = result.results.front();
  std::string text =
      "Overlap is the share of communication, copies and prefetches that runs while the GPU "
      "computes. A lookup's own reads of host memory count as computing, so a step can be slow at "
      "100%. Extra HBM holds the batches in flight. A hazard is two stages that can run in the "
      "wrong order.";
  if (first.break_even_us)
    text +=
        " The break-even is how long the dense model's forward and backward must take to hide all "
        "the work that the schedule runs beside them.";
  if (title_of(first, result) != first.schedule)
    text += " With (on) the postprocs run ahead, and with (off) they run in forward.";
  return {text};
}

Table summary_of(const PipelineResult& result) {
  const ScheduleResult& first = result.results.front();
  Table table{"lr", {"schedule", "step (us)", "change", "overlap", "extra HBM", "hazards"}};
  if (first.range) table.header.insert(table.header.begin() + 2, "likely range (us)");
  if (first.break_even_us) table.header.emplace_back("break-even (us)");
  if (first.measured_step_us) extend(table.header, {"as run (us)", "error"});
  for (const ScheduleResult& own : result.results) {
    const ScheduleResult& base = base_of(result, own.evaluates);
    auto& row = add_row(
        table, {title_of(own, result), micros(own.step_us),
                &own == &base ? "" : change(own.step_us, base.step_us), percent(own.overlap, 0),
                own.measured_step_us ? "-" : bytes(own.extra_bytes),
                std::to_string(std::ranges::count(own.hazards, false, &Hazard::intended))});
    if (own.range) row.insert(row.begin() + 2, micros(own.range->low_us, own.range->high_us));
    if (own.break_even_us) row.push_back(micros(*own.break_even_us));
    if (own.measured_step_us)
      extend(row, {micros(*own.measured_step_us), change(own.step_us, *own.measured_step_us)});
  }
  return table;
}

/// Each stage's time on the critical path. A late stage shares the row of its early twin.
Table exposed_times(const PipelineResult& result) {
  std::vector<std::string> names(kNames<Role>.begin(), kNames<Role>.end());
  std::map<std::string, std::vector<double>> exposed;
  Table table{"lr", {"stage"}};
  for (std::size_t column = 0; const ScheduleResult& own : result.results) {
    table.header.push_back(title_of(own, result));
    for (const StageTime& stage : own.stages) {
      const std::string name = stage.stage.substr(stage.stage.starts_with("late_") ? 5 : 0);
      if (std::ranges::count(names, name) == 0) names.push_back(name);
      exposed.try_emplace(name, result.results.size()).first->second[column] += stage.exposed_us;
    }
    ++column;
  }
  for (const std::string& name : names) {
    if (!exposed.contains(name) || std::ranges::max(exposed[name]) < 0.5) continue;
    auto& row = add_row(table, {name});
    for (const double us : exposed[name]) row.push_back(us < 0.5 ? "-" : micros(us));
  }
  return table;
}

/// Adds the critical path of the best schedule, among those that train or that evaluate.
void add_critical_path(const PipelineResult& all, bool evaluates, Document& document) {
  const ScheduleResult* fastest = fastest_of(all, evaluates);
  if (fastest == nullptr) return;
  const ScheduleResult& own = *fastest;
  std::vector<std::string> stages;
  for (const PathStep& step : own.critical_path) {
    const std::string name = step.stage + (step.batch == 0 || step.stage == StageTime::kLaunches ||
                                                   step.stage == StageTime::kWriteBack
                                               ? ""
                                               : fmt::format("({:+})", step.batch));
    if (step.us >= 0.01 * own.step_us && (stages.empty() || stages.back() != name))
      stages.push_back(name);
  }
  const std::string path = joined(stages, " > ");
  add_paragraph(document, "The critical path of {} is {}.{}", title_of(own, all), path,
                path.find('(') == std::string::npos
                    ? ""
                    : " A number in brackets counts batches from the current one.");
  add_tier_use(title_of(own, all), own, document);
  if (own.range) add_uncertainty(title_of(own, all), *own.range, document);
}

/// Says which schedules' steps do less work than a plain training step.
void add_lighter_steps(const PipelineResult& result, Document& document) {
  std::map<int, std::vector<std::string>> by_period;
  std::vector<std::string> evaluating;
  for (const ScheduleResult& own : result.results) {
    if (own.accumulate > 1) by_period[own.accumulate].push_back(title_of(own, result));
    if (own.evaluates) evaluating.push_back(title_of(own, result));
  }
  for (const auto& [period, names] : by_period)
    add_paragraph(document,
                  "Under {}, the all-reduce and the dense optimizer run once in {} batches. The "
                  "step is still the mean time of one batch.",
                  listed(names), period);
  if (!evaluating.empty() && !only_evaluates(result))
    add_paragraph(document,
                  "Evaluation ({}) has no backward, so it is compared only with other evaluation.",
                  joined(evaluating));
}

/// A chart of some steps in the middle of a timeline.
GanttChart chart_of(const Timeline& timeline, double span_us) {
  const double from =
      timeline.spans.empty() ? 0 : timeline.spans[timeline.spans.size() / 2].start_us;
  GanttChart chart{{timeline.name}, from, from + span_us};
  std::ranges::copy_if(timeline.spans, std::back_inserter(chart.timeline.spans),
                       [&](const Timeline::Span& span) {
                         return span.end_us > chart.from_us && span.start_us < chart.to_us;
                       });
  if (chart.timeline.spans.size() < timeline.spans.size())
    chart.left_out = "the steps before and after these";
  return chart;
}

std::vector<std::string> figures_of(const std::string& name, const ProfileFigures& figures,
                                    bool scaled) {
  const auto overlap = [](const std::optional<double>& share) {
    return share ? percent(*share, 1) : "-";
  };
  std::vector row{name, micros(figures.measured_step_us), micros(figures.unscaled_step_us),
                  change(figures.unscaled_step_us, figures.measured_step_us),
                  percent(figures.start_error)};
  if (scaled)
    extend(row, {micros(figures.replayed_step_us),
                 change(figures.replayed_step_us, figures.unscaled_step_us)});
  extend(row, {overlap(figures.measured_overlap), overlap(figures.replayed_overlap)});
  if (figures.transfer_us) extend(row, {micros(*figures.waiting_us), micros(*figures.transfer_us)});
  return row;
}

Paragraph answer_of(const ProfileResult& result) {
  constexpr std::size_t kNamed = 3;
  std::string text = fmt::format("A step takes {} microseconds (us) in the profile.",
                                 micros(result.measured_step_us));
  if (!result.scales.empty())
    text +=
        fmt::format(" Replayed, it takes {} us, and with the scaled kernels {} us, a change of {}.",
                    micros(result.unscaled_step_us), micros(result.replayed_step_us),
                    change(result.replayed_step_us, result.unscaled_step_us));
  std::vector<ProfilePart> stages = result.stages;
  std::ranges::stable_sort(stages, std::greater(), &ProfilePart::critical_us);
  std::vector<std::string> shares;
  for (const ProfilePart& stage : stages) {
    if (shares.size() < kNamed && stage.critical_us > 0)
      shares.push_back(fmt::format("{} ({})", stage.name,
                                   percent(stage.critical_us / result.unscaled_step_us, 0)));
  }
  if (!shares.empty())
    text += fmt::format(" The largest parts of its critical path are {}.", listed(shares));
  return {text};
}

}  // namespace

void add_tier_use(const std::string& title, const ScheduleResult& step, Document& document) {
  if (step.tiers.empty()) return;
  const std::optional<Tier> bound = step.bounding_tier();
  add_paragraph(document,
                "Under {}, {}. Traffic is summed over all ranks, and a size is that of the fullest "
                "rank or host. IOPS are the rows read or written per second.",
                title,
                bound ? fmt::format("the tier that slows the step most is {}", name_of(*bound))
                      : "no tier of the key-value tables adds 5% to the step");
  Table table{"lr", {"tier", "size", "hits", "IOPS", "written per day", "adds to the step (us)"}};
  for (const TierUse& use : step.tiers)
    add_row(table, {use.tier, bytes(use.stored_bytes), percent(use.hit_rate()),
                    with_commas(std::llround(use.iops(use.seconds))),
                    in_bytes(use.bytes_written_a_day(use.seconds)), micros(use.exposed_us)});
  document.emplace_back(table);
  const TierUse& last = step.tiers.back();
  if (!last.busy_share || !last.endurance_share) return;
  add_paragraph(document,
                "The busiest host's SSDs work {} of the time. With RocksDB's rewriting they use {} "
                "of their rated daily writes{}.",
                percent(*last.busy_share, 0), percent(*last.endurance_share, 0),
                *last.endurance_share > 1
                    ? fmt::format(", and so wear out {:.3g} times as fast as they are rated for",
                                  *last.endurance_share)
                    : "");
}

void add_uncertainty(const std::string& title, const StepRange& range, Document& document) {
  if (range.assumptions.empty()) return;
  add_paragraph(document,
                "If one part of the cost model is off, the step of {} changes as follows. The "
                "first row matters most.",
                title);
  Table table{"lr", {"uncertain part", "its time may be", "the step is then (us)"}};
  for (const Assumption& own : range.assumptions)
    add_row(table, {own.name, fmt::format("{:.3g}x to {:.3g}x", own.low_factor, own.high_factor),
                    micros(own.low_us, own.high_us)});
  document.emplace_back(table);
}

Document describe(const PipelineResult& result) {
  Document document{answer_of(result)};
  if (result.calibration) add_calibration(*result.calibration, document);
  document.insert(document.end(), {summary_of(result), summary_legend(result)});
  add_lighter_steps(result, document);
  add_paragraph(document,
                "Where a step's time goes: each stage's microseconds on the critical path, which "
                "add up to the step. Launches are the host's time in starting kernels.");
  document.emplace_back(exposed_times(result));
  for (const bool evaluates : {false, true}) add_critical_path(result, evaluates, document);
  const double longest = std::ranges::max_element(result.results, {}, &StepTime::step_us)->step_us;
  for (const ScheduleResult& own : result.results) {
    for (const Hazard& hazard : own.hazards)
      add_paragraph(document, "{} in {}: {}.", hazard.intended ? "Stale by design" : "Hazard",
                    title_of(own, result), hazard.text);
  }
  add_notes(result.notes, document);
  for (const ScheduleResult& own : result.results) {
    document.emplace_back(chart_of(own.timeline, 2 * longest));
    if (own.measured_step_us) document.emplace_back(chart_of(own.measured_timeline, 2 * longest));
  }
  return document;
}

Document describe(const ProfileResult& result) {
  const bool scaled = !result.scales.empty();
  Table table{"lr", {"rank", "measured", "replayed", "error", "start error"}};
  if (scaled) extend(table.header, {"scaled", "change"});
  extend(table.header, {"overlap", scaled ? "scaled overlap" : "replayed overlap"});
  if (result.transfer_us) extend(table.header, {"waiting", "transfer"});
  for (const RankProfile& rank : result.ranks)
    table.rows.push_back(figures_of(std::to_string(rank.rank.value_or(0)), rank, scaled));
  if (result.ranks.size() > 1) table.rows.push_back(figures_of("all", result, scaled));

  Document document{answer_of(result), table};
  add_paragraph(document,
                "Times are a step's microseconds. The replay rebuilds the run from what waited for "
                "what. Its start error is the median error in when a kernel starts, as a share of "
                "a step. Overlap is the share of NCCL's time in which another kernel runs.{}",
                result.transfer_us
                    ? " A collective's time is waiting for other ranks, and then transfer."
                    : "");
  add_parts(result, document);
  for (const std::string& sign : result.incomplete)
    add_paragraph(document, "The profile is incomplete. {}.", sign);
  add_notes(result.notes, document);
  const double shown_us = std::max(result.measured_step_us, result.replayed_step_us) *
                          static_cast<double>(std::min<std::int64_t>(result.steps, 2));
  std::vector<std::string> left_out;
  if (result.steps > 2) left_out.push_back("the last " + pluralize(result.steps - 2, "step"));
  if (result.ranks.size() > 1) left_out.emplace_back("the other ranks");
  for (const Timeline& timeline : std::span(result.timelines).first(2))
    document.emplace_back(GanttChart{timeline, 0, shown_us, joined(left_out, "; ")});
  return document;
}

}  // namespace embsim::report
