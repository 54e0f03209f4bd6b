#include "app/report/json_values.h"
#include "app/report/views.h"
#include "runtime/pipeline/hazards.h"

namespace embsim::report {
namespace {

Json json_of(const Hazard& hazard) {
  const auto side = [](const Hazard::Side& of) {
    return Json{{"stage", of.stage}, {"batch", of.batch}};
  };
  return {
      {"kind", name_of(hazard.kind)},  {"first", side(hazard.first)},
      {"second", side(hazard.second)}, {"data", hazard.data.empty() ? Json() : Json(hazard.data)},
      {"intended", hazard.intended},   {"text", hazard.text}};
}

Json json_of(const ScheduleResult& result) {
  Json json{{"schedule", result.schedule},
            {"pipeline_postproc", result.pipeline_postproc},
            {"step_us", result.step_us},
            {"overlap", result.overlap},
            {"extra_bytes", result.measured_step_us ? Json() : Json(result.extra_bytes)},
            {"break_even_us", or_null(result.break_even_us)},
            {"measured_step_us", or_null(result.measured_step_us)},
            {"safe", result.is_safe()},
            {"hazards", Json::array()},
            {"stages", Json::array()},
            {"critical_path", Json::array()}};
  for (const Hazard& hazard : result.hazards) json["hazards"].push_back(json_of(hazard));
  for (const StageTime& stage : result.stages)
    json["stages"].push_back({{"stage", stage.stage},
                              {"stream", stage.stream},
                              {"us", stage.us},
                              {"exposed_us", stage.exposed_us}});
  for (const PathStep& step : result.critical_path)
    json["critical_path"].push_back(
        {{"stage", step.stage}, {"batch", step.batch}, {"rank", step.rank}, {"us", step.us}});
  return json;
}

Json json_of(const ProfileFigures& figures) {
  return {{"measured_step_us", figures.measured_step_us},
          {"replayed_step_us", figures.replayed_step_us},
          {"unscaled_step_us", figures.unscaled_step_us},
          {"measured_overlap", or_null(figures.measured_overlap)},
          {"replayed_overlap", or_null(figures.replayed_overlap)},
          {"start_error", figures.start_error},
          {"collective_us", figures.collective_us},
          {"transfer_us", or_null(figures.transfer_us)},
          {"waiting_us", or_null(figures.waiting_us)}};
}

}  // namespace

std::string to_json(const PipelineResult& result) {
  constexpr std::array kSources{"given", "profile", "assumed"};
  Json json{{"hardware", result.hardware},
            {"ranks", result.ranks},
            {"steps", result.steps},
            {"batches", result.batches},
            {"forward_us", result.forward_us},
            {"backward_us", result.backward_us},
            {"dense_source", kSources[static_cast<int>(result.dense_source)]},
            {"dense_parameters", result.dense_parameters},
            {"collective_bytes",
             result.collective_bytes ? json_of_bytes(*result.collective_bytes) : Json()},
            {"safe", result.is_safe()},
            {"results", Json::array()},
            {"notes", result.notes},
            {"warnings", result.warnings}};
  for (const ScheduleResult& own : result.results) json["results"].push_back(json_of(own));
  return dump(json);
}

std::string to_json(const TrainResult& result) {
  Json json{{"schedule", result.schedule},
            {"ranks", result.ranks},
            {"batch_size", result.batch_size},
            {"labels", result.teacher ? "teacher" : "trace"},
            {"first_step", result.first_step},
            {"samples", result.samples},
            {"seconds", result.seconds},
            {"samples_per_second", result.samples_per_second()},
            {"weights_digest", result.weights_digest},
            {"dense_parameters", result.dense_parameters},
            {"collective_bytes", json_of_bytes(result.collective_bytes)},
            {"tables", Json::array()},
            {"notes", result.notes},
            {"loss", result.loss}};
  for (const TrainResult::Table& table : result.tables) {
    json["tables"].push_back({{"name", table.spec.name},
                              {"module", name_of(table.spec.module)},
                              {"rows", table.spec.rows},
                              {"dim", table.spec.dim},
                              {"placement", name_of(table.spec.placement)},
                              {"sharding", name_of(table.sharding)},
                              {"ranks", table.ranks}});
  }
  return dump(json);
}

std::string to_json(const ProfileResult& result) {
  Json json = json_of(result);
  json.update({{"steps", result.steps},
               {"complete", result.incomplete.empty()},
               {"incomplete", result.incomplete},
               {"notes", result.notes},
               {"scales", Json::array()},
               {"ranks", Json::array()}});
  for (const auto& scale : result.scales)
    json["scales"].push_back(
        {{"pattern", scale.pattern}, {"factor", scale.factor}, {"kernels", scale.kernels}});
  for (const RankProfile& rank : result.ranks) {
    json["ranks"].push_back({{"rank", or_null(rank.rank)},
                             {"file", rank.file},
                             {"dispatch_gap_us", rank.dispatch_gap_us}});
    json["ranks"].back().update(json_of(rank));
  }
  return dump(json);
}

}  // namespace embsim::report
