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

Paragraph setting_of(const PipelineResult& result) {
  const bool was_run = result.results.front().measured_step_us.has_value();
  const std::string where =
      was_run ? fmt::format("with each stage as timed alone on the {} backend", result.hardware)
              : fmt::format("on {} of {}, with the costs of the trace's last {}",
                            pluralize(result.ranks, "rank"), result.hardware,
                            pluralize(result.batches, "batch", "batches"));
  return {fmt::format("{} simulated {}. {}{}", pluralize(result.steps, "step"), where,
                      dense_model_of(result),
                      result.results.front().break_even_us
                          ? " A schedule's break-even is how many us the dense model must take to "
                            "hide all the work that the schedule can overlap with it."
                          : "")};
}

Table summary_of(const PipelineResult& result) {
  const ScheduleResult& first = result.results.front();
  Table table{"lr", {"schedule", "step, us", "change", "overlap", "more HBM", "hazards"}};
  if (first.range) table.header.insert(table.header.begin() + 2, "range");
  if (first.break_even_us) table.header.emplace_back("break-even");
  if (first.measured_step_us) extend(table.header, {"as run, us", "error"});
  for (const ScheduleResult& own : result.results) {
    const ScheduleResult& base =
        *std::ranges::find(result.results, own.evaluates, &ScheduleResult::evaluates);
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
  Table table{"lr", {"exposed, us"}};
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

/// Adds the critical path of the fastest safe schedule, among those that train or that evaluate.
void add_critical_path(const PipelineResult& all, bool evaluates, Document& document) {
  const auto is_out = [&](const ScheduleResult& one) {
    return one.evaluates != evaluates || !one.is_safe();
  };
  const ScheduleResult& own = *std::ranges::min_element(
      all.results, {},
      [&](const ScheduleResult& one) { return std::pair(is_out(one), one.step_us); });
  if (is_out(own)) return;
  std::vector<std::string> stages;
  for (const PathStep& step : own.critical_path) {
    const std::string name = step.stage + (step.batch == 0 || step.stage == StageTime::kLaunches ||
                                                   step.stage == StageTime::kWriteBack
                                               ? ""
                                               : fmt::format("({:+})", step.batch));
    if (step.us >= 0.01 * own.step_us && (stages.empty() || stages.back() != name))
      stages.push_back(name);
  }
  add_paragraph(document, "The critical path of {}, the fastest {}without a hazard: {}.",
                title_of(own, all), evaluates ? "evaluation " : "", joined(stages, " > "));
  add_tier_use(title_of(own, all), own, document);
  if (own.range) add_assumptions(title_of(own, all), *own.range, document);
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
                  "The all-reduce and the dense optimizer run once in {} batches under: {}. Times "
                  "are the mean for one batch.",
                  period, joined(names));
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

}  // namespace

std::string dense_model_of(const PipelineResult& result) {
  using enum PipelineResult::DenseSource;
  const char* source = result.dense_source == given ? "as given"
                       : result.dense_source == profile
                           ? "as in the profile"
                           : "which is an assumption: pass `dense_us` or `from_profile`";
  const std::string backward =
      only_evaluates(result) ? "" : fmt::format(" and {} us backward", micros(result.backward_us));
  std::string text = fmt::format("The dense model takes {} us forward{}, {}.",
                                 micros(result.forward_us), backward, source);
  if (!result.results.front().measured_step_us && !only_evaluates(result) && !result.calibration)
    text += fmt::format(" Its all-reduce and optimizer are those of {} `dense_parameters`.",
                        with_commas(result.dense_parameters));
  return text;
}

void add_tier_use(const std::string& title, const ScheduleResult& step, Document& document) {
  if (step.tiers.empty()) return;
  const std::optional<Tier> bound = step.bounding_tier();
  add_paragraph(document,
                "Under {}, {}. The traffic is that of all ranks, and the size that of the fullest "
                "rank or host. The last tier's misses are new rows.",
                title,
                bound ? fmt::format("the tier that bounds the step most is {}", name_of(*bound))
                      : "no tier of the key-value tables adds 5% to the step");
  Table table{"lr", {"tier", "size", "hits", "IOPS", "written a day", "adds to the step, us"}};
  for (const TierUse& use : step.tiers)
    add_row(table, {use.tier, bytes(use.stored_bytes), percent(use.hit_rate()),
                    with_commas(std::llround(use.iops(use.seconds))),
                    in_bytes(use.bytes_written_a_day(use.seconds)), micros(use.exposed_us)});
  document.emplace_back(table);
  const TierUse& last = step.tiers.back();
  if (!last.busy_share || !last.endurance_share) return;
  add_paragraph(document,
                "The busiest host's SSDs work {} of the time. With RocksDB's rewriting they use {} "
                "of their endurance{}.",
                percent(*last.busy_share, 0), percent(*last.endurance_share, 0),
                *last.endurance_share > 1
                    ? fmt::format(", and so wear out {:.3g} times as fast as they are rated for",
                                  *last.endurance_share)
                    : "");
}

void add_assumptions(const std::string& title, const StepRange& range, Document& document) {
  if (range.assumptions.empty()) return;
  add_paragraph(document, "The step of {} rests most on these assumptions.", title);
  Table table{"lr", {"assumption", "real over modelled time", "then the step, us"}};
  for (const Assumption& own : range.assumptions)
    add_row(table, {own.name, fmt::format("{:.3g} to {:.3g}", own.low_factor, own.high_factor),
                    micros(own.low_us, own.high_us)});
  document.emplace_back(table);
}

Document describe(const PipelineResult& result) {
  Document document{setting_of(result)};
  if (result.calibration) add_calibration(*result.calibration, document);
  for (Table& part : split_to_fit(summary_of(result))) document.emplace_back(std::move(part));
  add_lighter_steps(result, document);
  for (Table& part : split_to_fit(exposed_times(result))) document.emplace_back(std::move(part));
  for (const bool evaluates : {false, true}) add_critical_path(result, evaluates, document);
  const double longest = std::ranges::max_element(result.results, {}, &StepTime::step_us)->step_us;
  for (const ScheduleResult& own : result.results) {
    for (const Hazard& hazard : own.hazards)
      add_paragraph(document, "{} in {}: {}.", hazard.intended ? "Intended" : "Hazard",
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
  Table table{"lr", {"rank", "measured step, us", "replayed", "error", "kernels' starts"}};
  if (scaled) extend(table.header, {"scaled", "change"});
  extend(table.header, {"measured overlap", scaled ? "scaled" : "replayed"});
  if (result.transfer_us) extend(table.header, {"waiting, us", "transfer"});
  for (const RankProfile& rank : result.ranks)
    table.rows.push_back(figures_of(std::to_string(rank.rank.value_or(0)), rank, scaled));
  if (result.ranks.size() > 1) table.rows.push_back(figures_of("all", result, scaled));

  Document document{
      Paragraph{fmt::format(
          "{} on {}. Overlap is the share of NCCL's time in which another kernel runs.",
          pluralize(result.steps, "step"), pluralize(std::ssize(result.ranks), "rank"))},
      table};
  for (const auto& scale : result.scales)
    add_paragraph(document, "{} scales {} by {}.", in_quotes(scale.pattern),
                  pluralize(scale.kernels, "kernel"), scale.factor);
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
