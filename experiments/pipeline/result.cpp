// The fields of the result of `pipeline`.

#include "core/base/fields.h"
#include "embsim/pipeline.h"
#include "runtime/pipeline/hazards.h"

namespace embsim {

template <>
inline constexpr auto kNames<PipelineResult::DenseSource> =
    std::to_array<std::string_view>({"given", "profile", "assumed"});

Fields fields_of(const ScheduleResult& result) {
  const auto of_hazard = [](const Hazard& hazard, std::size_t /*number*/) -> Fields {
    const auto side = [](const Hazard::Side& of) {
      return Value::of(Fields{{"stage", of.stage, ""}, {"batch", of.batch, ""}});
    };
    return {{"kind", hazard.kind, "what is wrong with the order of two stages"},
            {"first", side(hazard.first), "the stage and batch that a serial loop runs first"},
            {"second", side(hazard.second), "the other stage and its batch"},
            {"data", unless_empty(hazard.data), "what both use"},
            {"intended", hazard.intended, "whether the schedule says stale_ok"},
            {"text", hazard.text, "the hazard in words"}};
  };
  const auto of_stage = [](const StageTime& stage, std::size_t /*number*/) -> Fields {
    return {{"stage", stage.stage, "its name"},
            {"stream", stage.stream, "where it runs"},
            {"us", stage.us, "its time alone, on its slowest rank"},
            {"exposed_us", stage.exposed_us, "its time on the critical path"}};
  };
  const auto of_stretch = [](const PathStep& step, std::size_t /*number*/) -> Fields {
    return {{"stage", step.stage, "the stage"},
            {"batch", step.batch, "its batch, counted from the one that the step trains"},
            {"rank", step.rank, "its rank"},
            {"us", step.us, "its time on the path"}};
  };
  return {
      {"schedule", result.schedule, "the schedule's name"},
      {"pipeline_postproc", result.pipeline_postproc, "whether the postprocs run ahead"},
      {"step_us", result.step_us, "the simulated time of a step"},
      {"overlap", result.overlap, "the share of transfers during which a GPU also computes"},
      {"extra_bytes", result.measured_step_us ? std::nullopt : std::optional(result.extra_bytes),
       "the memory for the batches ahead, on the fullest rank"},
      {"break_even_us", result.break_even_us, "the dense time beyond which it hides no more"},
      {"measured_step_us", result.measured_step_us, "with `run`: the time that a step took"},
      {"safe", result.is_safe(), "whether it intends every hazard that it has"},
      Field::each("hazards", result.hazards, of_hazard, "the stages whose order is not right"),
      Field::each("stages", result.stages, of_stage, "each stage's mean time"),
      Field::each("critical_path", result.critical_path, of_stretch, "what bounds the last step")};
}

Fields fields_of(const PipelineResult& result) {
  return {{"hardware", result.hardware, "the hardware profile, or with `run` the backend"},
          {"ranks", result.ranks, "the ranks that share the tables"},
          {"steps", result.steps, "the steps that were simulated"},
          {"batches", result.batches, "the batches that gave the steps their costs"},
          {"forward_us", result.forward_us, "the dense model's forward"},
          {"backward_us", result.backward_us, "the dense model's backward"},
          {"dense_source", result.dense_source, "where those two times come from"},
          {"dense_parameters", result.dense_parameters, "the size of the dense model"},
          {"collective_bytes", result.collective_bytes, "the bytes between ranks in a mean step"},
          {"safe", result.is_safe(), "whether every schedule is safe"},
          {"results", result.results, "one for each schedule"},
          notes_field(result.notes),
          warnings_field(result.warnings)};
}

}  // namespace embsim
