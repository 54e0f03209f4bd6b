// The fields of the options and the result of `plan`.

#include <algorithm>

#include "embsim/plan.h"
#include "experiments/shared_fields.h"
#include "runtime/tables/kv/tiers.h"

namespace embsim {

Fields fields_of(PlanOptions& options) {
  const Fields own{
      Field("budget", options.budget,
            "each rank's HBM for tables, caches and state, as in 20GiB; by default what the "
            "hardware has beside the rest of the model")
          .in_bytes(),
      Field("schedule", options.schedule,
            "the train pipeline to plan for, by name or as a TOML file; by default sparse-dist")
          .may_be_path()
          .called("NAME"),
      optimizer_field(options.optimizer),
      {"prefetch_pipeline", options.prefetch_pipeline,
       "plan for caches that prefetch a batch ahead, by default under the schedule prefetch"},
      Field("output", options.output, "write the plan there as TOML, for `plan`").output()};
  Fields sharding =
      without(fields_of(options.sharding), {"plan"}) + only(fields_of(options.baseline), {"plan"});
  for (Field& field : sharding) {
    if (field.name == "sharding")
      field.help =
          "split every table so (tw, rw, cw, dp, twrw, twcw or grid), or keep the splits and ranks "
          "that this plan file names; by default the search chooses";
    if (field.name == "plan")
      field.help =
          "the plan that the job runs today, from TorchRec or a plan file, to compare with";
  }
  std::vector<std::string_view> not_used = names_of(own + sharding);
  not_used.insert(not_used.end(),
                  {"load_factor", "run", "backend", "cache_rows", "dram_rows", "l2_cache_size"});
  Fields simulation = without(fields_of(options.simulation), not_used);
  std::ranges::find(simulation, "store", &Field::name)->help =
      "put every table that can have it behind a cache, with this store; by default the search "
      "chooses";
  return own + simulation + sharding;
}

Fields fields_of(const PlanResult& result) {
  const auto of_table = [](const TablePlan& table, std::size_t /*number*/) -> Fields {
    return {
        {"name", table.name, "the table's name"},
        {"module", table.module, "its kind, if that is not the trace's"},
        {"sharding", table.sharding, "how it is split"},
        {"ranks", table.ranks, "the rank of each shard"},
        {"rows", table.rows, "its height"},
        {"dim", table.dim, "its width"},
        {"row_sizes", table.row_sizes, "the height of each block of rows, unless they are even"},
        {"column_sizes", table.column_sizes, "the width of each slice, unless they are even"},
        {"shard_dim", table.shard_dim, "the width of its first shard"},
        {"placement", table.placement, "whether it is in HBM, on the host, or behind a cache"},
        {"cache_load_factor", table.cache_load_factor, "the share of its rows in HBM"},
        {"bytes", table.bytes,
         "its HBM on all its ranks; a shared key-value cache counts for its first table"},
        {"shares_with", table.shares_with,
         "for a key-value table, the earlier table whose TBE it shares"},
        {"pooling_factors", table.pooling_factors,
         "the ids that each of its features has in a sample"},
        {"compute_kernel", table.compute_kernel, "TorchRec's name for its placement"},
        {"max_l1_cache_size", table.max_l1_cache_size,
         "for a key-value table, the most MiB of its TBE's cache"},
        {"store", table.store, "for a key-value table, what lies below that cache"},
        {"l2_cache_size", table.l2_cache_size,
         "for dram_ssd, the GiB of its TBE's DRAM on each rank"}};
  };
  const auto of_trial = [](const PlanTrial& trial, std::size_t /*number*/) -> Fields {
    return {{"name", trial.name,
             "merged, one_tbe_per_table, single_load_factor, runner_up or baseline"},
            {"summary", trial.summary, "how many tables have each sharding and placement"},
            {"step_us", trial.step_us, "its simulated step"},
            {"bytes", trial.bytes, "its HBM on the rank that needs most"},
            {"fits", trial.fits, "whether that is within the budget"},
            {"replay", Value::of(trial.replay), "its counts, with the keys of a result of replay"}};
  };
  const ScheduleResult step =
      result.simulation.results.empty() ? ScheduleResult() : result.simulation.results.front();
  const StepRange range = step.range.value_or(StepRange());
  return {
      {"step_us", result.step_us, "the simulated time of a step"},
      {"step_low_us", range.low_us, "the lower end of a real step's likely range"},
      {"step_high_us", range.high_us, "the upper end of that range"},
      {"bound", result.bound, "the stage that holds the step up most, the dense model aside"},
      {"ranks", result.ranks, "the ranks that share the tables"},
      {"ranks_per_host", result.ranks_per_host, "the ranks of each host"},
      {"comm_dtype", result.comm_dtype, "the types in which embeddings and their gradients travel"},
      {"optimizer", result.optimizer, "the optimizer whose state is counted"},
      {"budget", result.budget, "each rank's bytes of HBM"},
      {"bytes", result.bytes, "the HBM of the rank that needs most"},
      {"dram_bytes", result.dram_bytes, "the memory of the host that needs most"},
      {"ssd_bytes", result.ssd_bytes, "the same of its SSDs"},
      {"tiers", step.tiers, "what the key-value tables ask of each tier, as in pipeline"},
      {"bounding_tier", step.bounding_tier(),
       "the tier that adds most to the step, if one adds 5%"},
      {"batches", result.batches, "the trace's batches"},
      {"one_tbe_per_table", result.one_tbe_per_table, "whether each table has a cache of its own"},
      {"prefetch_pipeline", result.prefetch_pipeline, "whether the caches prefetch a batch ahead"},
      {"chosen", result.chosen, "the number of the trial that won"},
      Field::each("tables", result.tables, of_table, "each table's place in that trial"),
      Field::each("trials", result.trials, of_trial, "the plans that were simulated in full"),
      {"simulation", Value::of(result.simulation), "the result of pipeline for the plan"},
      {"fused_params", result.fused_params, "Python that gives the plan to TorchRec"},
      notes_field(result.notes),
      warnings_field(result.warnings)};
}

}  // namespace embsim
