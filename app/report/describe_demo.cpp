#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>

#include <map>
#include <set>

#include "app/report/describe.h"

namespace embsim::report {
namespace {

std::string millis(double us) { return fmt::format("{:.2f} ms", us / 1000); }

/// Says how a step compares with another, as in "19% shorter".
std::string compared(double us, double with_us) {
  return percent(std::abs(us / with_us - 1), 0) + (us <= with_us ? " shorter" : " longer");
}

Bar step_bar(std::string name, double us, bool is_marked) {
  return {std::move(name), us / 1000, millis(us), is_marked};
}

Paragraph setting_of(const DemoResult& result) {
  const TraceStats& trace = result.trace;
  std::int64_t tallest = 0;
  std::int64_t size = 0;
  for (const TableStats& entry : trace.tables) {
    tallest = std::max(tallest, entry.table.rows);
    size += entry.table.rows * entry.table.dim * size_of(entry.table.dtype);
  }
  return {fmt::format(
      "This demo studies one model, whose embeddings do not fit in GPU memory. It has MLPerf "
      "DLRMv2's {} tables, cut to at most {} rows ({} in all), and trains on {} GPUs with {} each "
      "for them. Its ids are made up: {} batches of {} samples, in which a few ids are very "
      "popular and new ones keep arriving. Step times are simulated, not measured.",
      trace.tables.size(), with_commas(tallest), bytes(size), result.plan.ranks,
      bytes(result.plan.budget), trace.batches, with_commas(trace.samples / trace.batches))};
}

std::string words_for_backend(const std::string& backend) {
  if (backend == "simd") return "vectorised CPU code";
  if (backend == "plain") return "plain CPU code";
  if (backend == "emulated") return "CUDA kernels emulated on the CPU";
  return backend == "cuda" ? "CUDA kernels on the GPU" : backend;
}

Answer kernels_answer(const CheckResult& result) {
  BarChart chart{.title = "The worst error of each backend",
                 .x_label = "share of the error that rounding can explain"};
  std::set<std::string> operators;
  std::vector<std::string> backends;
  std::int64_t values = 0;
  for (const Check& check : result.checks) {
    operators.insert(check.op);
    values += check.values_compared;
    const std::string name = words_for_backend(check.backend);
    auto bar = std::ranges::find(chart.bars, name, &Bar::name);
    if (bar == chart.bars.end()) {
      backends.push_back(name);
      bar = chart.bars.insert(bar, {name, 0, ""});
    }
    bar->value = std::max(bar->value, check.worst_error_over_bound);
    bar->label = percent(bar->value, 0);
  }
  const auto failed = std::ranges::count(result.checks, false, &Check::passed);
  return {"Are embsim's kernels right?",
          failed == 0 ? fmt::format("Yes, all {} checks passed.", result.checks.size())
                      : fmt::format("No, {} of {} checks FAILED. Run embsim check to see why.",
                                    failed, result.checks.size()),
          fmt::format("Its {} embedding operators ran on awkward inputs, as {}. Their {} outputs "
                      "were compared with an fp64 reference, allowing only for rounding.",
                      operators.size(), listed(backends), with_commas(values)),
          chart};
}

std::string words_for_policy(const std::string& policy) {
  return absl::StrReplaceAll(policy, {{"fbgemm-lru", "FBGEMM's LRU"},
                                      {"fbgemm-lfu", "FBGEMM's LFU"},
                                      {"belady", "Belady (knows the future)"}});
}

Answer cache_answer(const ReplayResult& result) {
  LineChart chart{.title = "Hit rate by cache size",
                  .x_label = "cache size, in % of the tables' rows",
                  .log_x = true,
                  .y_label = "share of lookups that hit"};
  std::map<std::string, const CacheResult*> largest;
  for (const CacheResult& cache : result.results) {
    const std::string name = words_for_policy(cache.policy);
    if (chart.series.empty() || chart.series.back().name != name) chart.series.push_back({name});
    chart.series.back().points.push_back({100 * cache.load_factor.value_or(0), cache.hit_rate()});
    largest[cache.policy] = &cache;
  }
  const CacheResult& lru = *largest.at("fbgemm-lru");
  return {"How often does a GPU cache hit?",
          fmt::format("{} of lookups, with {} of the rows cached.", percent(lru.hit_rate(), 1),
                      percent(lru.load_factor.value_or(0), 0)),
          fmt::format(
              "That is FBGEMM's LRU, as one cache that all tables share, counted after a warm-up. "
              "If an id counts only once in a batch, it hits {}. FBGEMM's LFU hits {} of "
              "lookups, and Belady's policy, which knows the future, hits {}.",
              percent(lru.distinct_hit_rate(), 1), percent(largest.at("fbgemm-lfu")->hit_rate(), 1),
              percent(largest.at("belady")->hit_rate(), 1)),
          chart};
}

Answer plan_answer(const PlanResult& result) {
  std::vector<std::string> places;
  for (const auto& [placement, words] : {std::pair(Placement::device, "in GPU memory"),
                                         {Placement::cached, "behind a cache"},
                                         {Placement::host, "in host memory"}}) {
    if (const auto tables = std::ranges::count(result.tables, placement, &TablePlan::placement))
      places.push_back(fmt::format("{} {}", pluralize(tables, "table"), words));
  }
  std::string text =
      fmt::format("It keeps {}, and comes as settings for TorchRec.", listed(places));
  BarChart chart{.title = "The training step under each plan",
                 .bars = {step_bar("the best plan", result.step_us, /*is_marked=*/true)},
                 .x_label = "simulated step, in milliseconds"};
  std::optional<double> runner_up_us;
  std::optional<double> uniform_us;
  for (const PlanTrial& trial : result.trials) {
    if (!trial.fits || &trial == &result.trials[result.chosen]) continue;
    if (trial.name == "single_load_factor") {
      uniform_us = trial.step_us;
    } else {
      runner_up_us = std::min(trial.step_us, runner_up_us.value_or(trial.step_us));
    }
  }
  if (runner_up_us) chart.bars.push_back(step_bar("the runner-up", *runner_up_us, false));
  if (uniform_us) {
    chart.bars.push_back(step_bar("all tables cached alike", *uniform_us, false));
    text += fmt::format(" The step is {} than with all tables cached alike ({}).",
                        compared(result.step_us, *uniform_us), millis(*uniform_us));
  }
  const PipelineResult& simulation = result.simulation;
  text += fmt::format(" It assumes {} GPUs, and {} for the dense layers' forward and backward.",
                      absl::AsciiStrToUpper(simulation.hardware),
                      millis(simulation.forward_us + simulation.backward_us));
  if (const std::optional<StepRange>& range = simulation.results.front().range)
    text += fmt::format(" A real step is likely to take {:.1f} to {:.1f} ms.", range->low_us / 1000,
                        range->high_us / 1000);
  return {"Where should each table go?",
          fmt::format("The best plan found takes {} a step.", millis(result.step_us)), text, chart};
}

Answer postproc_answer(const PipelineResult& result) {
  const double in_forward_us = result.results.front().step_us;
  const double pipelined_us = result.results.back().step_us;
  const bool pays = pipelined_us < in_forward_us;
  return {"Does pipelining a postproc pay?",
          fmt::format("{}, the step is {}.", pays ? "Yes" : "No",
                      compared(pipelined_us, in_forward_us)),
          fmt::format("A postproc is a step that edits the ids before the lookup, here by clamping "
                      "them. If it runs in "
                      "forward, the ids cannot be sent to their GPUs a batch ahead, and that "
                      "plan's step takes {}. "
                      "With TorchRec's pipeline_postproc=True, it takes {}.",
                      millis(in_forward_us), millis(pipelined_us)),
          BarChart{.title = "The training step with a postproc",
                   .bars = {step_bar("postproc in forward", in_forward_us, !pays),
                            step_bar("postproc pipelined", pipelined_us, pays)},
                   .x_label = "simulated step, in milliseconds"}};
}

std::string words_for_scheme(const std::string& module) {
  if (module == "kv") return "KV-ZCH";
  if (module == "mch") return "MCH";
  return module == "hash" ? "hash ZCH" : "plain modulo";
}

Answer zch_answer(const ZchResult& result) {
  LineChart chart{.title = "Lost lookups by table size",
                  .x_label = "rows of each table",
                  .log_x = true,
                  .y_label = "share of lookups that are lost"};
  const auto lost = [](const ZchRun* run) { return ratio(run->lost_lookups, run->lookups); };
  std::map<std::int64_t, std::vector<const ZchRun*>> by_size;
  for (const ZchRun& run : result.results) {
    const std::string name = words_for_scheme(run.module);
    auto series = std::ranges::find(chart.series, name, &Series::name);
    if (series == chart.series.end()) series = chart.series.insert(series, {name});
    series->add(run.slots, lost(&run));
    by_size[run.slots].push_back(&run);
  }
  for (auto& [slots, runs] : by_size) std::ranges::stable_sort(runs, {}, lost);

  const std::vector<const ZchRun*>& ranked = by_size.rbegin()->second;
  const ZchRun* best = ranked.front();
  const ZchRun* best_if_small = by_size.begin()->second.front();
  std::vector<std::string> others;
  for (const ZchRun* run : std::span(ranked).subspan(1))
    others.push_back(fmt::format("{} {}", words_for_scheme(run->module), percent(lost(run))));
  return {"Which zero-collision scheme wins?",
          fmt::format("{}, if each table gets {} rows.", words_for_scheme(best->module),
                      with_commas(best->slots)),
          fmt::format("These schemes try to give each id its own row: by a key-value store "
                      "(KV-ZCH), a sorted map (MCH, managed collision hashing) or a hash table. A "
                      "lookup is lost if it reads another id's row, or if its own row was "
                      "evicted. {} loses {} of the lookups, {}. With only {} rows, {} {}. This "
                      "assumes that KV-ZCH evicts by exact LRU, and that hash ZCH never evicts.",
                      words_for_scheme(best->module), percent(lost(best)), listed(others),
                      with_commas(best_if_small->slots), words_for_scheme(best_if_small->module),
                      best_if_small->module == best->module ? "still wins" : "wins instead"),
          chart};
}

/// Gives a path as one word for a shell.
std::string shell_word(const std::filesystem::path& path) {
  std::string text = path.string();
  const auto is_plain = [](char c) {
    return absl::ascii_isalnum(c) || std::string_view("/._-").find(c) != std::string_view::npos;
  };
  if (std::ranges::all_of(text, is_plain)) return text;
  return "'" + absl::StrReplaceAll(text, {{"'", R"('\'')"}}) + "'";
}

Code next_steps(const DemoResult& result) {
  return {fmt::format(
      "# Try next. What would twice the memory gain? Which of TorchRec's pipelines is fastest?\n"
      "embsim plan {0} --ranks {1} --budget {2}MiB\n"
      "embsim pipeline {0} --ranks {1}\n"
      "# Then use your own ids: a CSV or Parquet file, or embsim.Recorder in a TorchRec job.\n"
      "embsim replay YOUR_IDS.csv --load-factor 0.05,0.2\n",
      shell_word(result.trace_file), result.plan.ranks, 2 * result.plan.budget >> 20)};
}

}  // namespace

Document describe(const DemoResult& result) {
  Document document{
      setting_of(result),
      Answers{{kernels_answer(result.check), cache_answer(result.replay), plan_answer(result.plan),
               postproc_answer(result.pipeline), zch_answer(result.zch)}},
      next_steps(result)};
  const auto add_details = [&](const char* title, const auto& part) {
    document.emplace_back(Details{title});
    const Document details = describe(part);
    document.insert(document.end(), details.begin(), details.end());
  };
  add_details("The tables and their ids, from embsim trace stats", result.trace);
  add_details("Every operator on every backend, from embsim check", result.check);
  add_details("The caches and why they miss, from embsim replay", result.replay);
  add_details("The plan and its settings for TorchRec, from embsim plan", result.plan);
  add_details("The step with a postproc, and its timelines, from embsim pipeline", result.pipeline);
  add_details("The zero-collision schemes, from embsim zch", result.zch);
  return document;
}

}  // namespace embsim::report
