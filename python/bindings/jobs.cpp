#include <nlohmann/json.hpp>

#include "app/cli/command_line.h"
#include "app/cli/program.h"
#include "embsim/bucketize.h"
#include "embsim/embedding.h"
#include "embsim/inference.h"
#include "embsim/managed_collision.h"
#include "embsim/sharded_embedding.h"
#include "python/bindings/formats.h"
#include "python/bindings/plugins.h"
#include "python/bindings/user_kernel.h"
#include "runtime/sharding/ranks/agreement.h"
#include "runtime/sharding/ranks/launch.h"

namespace embsim::python {
namespace {

// Each `chart_of` gives a chart's title, what it leaves out, the name of the function in `_charts`
// that draws it, and that function's arguments.

Json chart_of(const report::LineChart& whole) {
  const report::LineChart chart = report::without_gaps(whole);
  Json series = Json::array();
  for (const report::Series& one : chart.series) {
    Json points = Json::array();
    for (const report::Point& point : one.points) points.push_back({point.x, point.y});
    series.push_back({printable(one.name), points});
  }
  const bool are_rates = chart.values == report::LineChart::Values::rates;
  return {printable(chart.title), chart.left_out, "lines",   chart.x_label,
          chart.y_label,          chart.log_x,    are_rates, series};
}

Json chart_of(const report::BarChart& chart) {
  Json bars = Json::array();
  for (const report::Bar& bar : chart.bars)
    bars.push_back({printable(bar.name), bar.value, bar.label, bar.is_marked});
  return {printable(chart.title), chart.left_out, "bars", chart.x_label, bars};
}

Json chart_of(const report::GanttChart& chart) {
  Json spans = Json::array();
  for (const Timeline::Span& span : chart.timeline.spans) {
    if (span.end_us < chart.from_us || span.start_us > chart.to_us) continue;
    spans.push_back(
        {printable(span.name), printable(span.stream), span.batch, span.start_us, span.end_us});
  }
  return {
      printable(chart.timeline.name), chart.left_out, "gantt", chart.from_us, chart.to_us, spans};
}

/// Keeps what a command says, for Python to hand on.
struct Capture final : cli::Console {
  void print(const std::string& text) override { said["json"] = text; }
  void tell(std::string_view kind, const std::string& message) override {
    said["messages"].push_back({kind, printable(spell(message))});
  }
  std::string spell(const std::string& text) const override { return cli::with_keywords(text); }
  void present(const report::Document& document) override {
    said["text"] = report::to_text(document);
    const auto keep_chart = [&](const auto& block) {
      if constexpr (requires { chart_of(block); }) said["charts"].push_back(chart_of(block));
    };
    for (const report::Block& block : document) {
      std::visit(keep_chart, block);
      if (const auto* found = std::get_if<report::Answers>(&block)) {
        for (const report::Answer& answer : found->answers) std::visit(keep_chart, answer.chart);
      }
    }
  }

  Json said{{"text", ""}, {"charts", Json::array()}, {"messages", Json::array()}};
};

/// Runs a command, and gives what it has said. An error goes under the key "error", since a command
/// that fails may have messages, and even a result. Only `bench` takes a `kernel`.
nb::object run_job(const std::string& name, const nb::dict& given, const nb::list& classes,
                   nb::handle kernel, Foreign& foreign, const nb::dict& arguments) {
  cli::Command command = *std::ranges::find(cli::all_commands(), name, &cli::Command::name);
  if (!kernel.is_none()) {
    command.run = [timed = user_kernel_of(kernel)](cli::Call& call) {
      return cli::run_bench(&timed, call);
    };
  }
  const Value options(Exchange(given).arguments().json(), {.is_typed = true});
  const auto files = Exchange(arguments).get<std::vector<std::string>>("files");
  const Plugins plugins = plugins_of(classes);
  const EvictionScore score = score_among(classes);
  Capture capture;
  try {
    foreign.attempt([&](const ImportOptions& defaults) {
      without_gil([&] { cli::Call(command, options, files, defaults, plugins, score).run(); });
    });
  } catch (const Error& error) {
    capture.said["error"] = arguments_of(
        Error(error.place(), capture.spell(error.cause()), capture.spell(error.hint())));
  }
  return to_python(Value(capture.said, {}));
}

int run_program(Foreign& foreign, const nb::dict& arguments) {
  const auto words = Exchange(arguments).get<std::vector<std::string>>("words");
  const nb::gil_scoped_release released;
  int status = 0;
  foreign.attempt(
      [&](const ImportOptions& defaults) { status = cli::run_program(words, defaults); });
  return status;
}

Json describe(const Fields& fields) {
  constexpr std::array kKinds{"flag", "integer", "number", "text", "path", "object", "map"};
  Json all = Json::array();
  for (const Field& field : fields) {
    all.push_back({{"name", field.name},
                   {"kind", field.bounds.is_size ? "size" : kKinds[static_cast<int>(field.kind)]},
                   {"help", field.help},
                   {"explanation", cli::explanation_of(field)},
                   {"placeholder", cli::placeholder_of(field)},
                   {"group", field.group},
                   {"choices", field.choices},
                   {"is_list", field.list_depth > 0},
                   {"is_required", field.is_required},
                   {"members", describe(field.members ? field.members() : Fields())}});
  }
  return all;
}

/// Describes the settings of a struct. Whether a table's rows were inferred is not a setting.
template <class Options>
Json describe() {
  return describe(without(sample_fields<Options>(), {"rows_inferred"}));
}

/// Describes the field lists of all commands, modules and dicts, from which `generate.py` writes
/// Python's functions and types, and the reference page.
nb::object describe_all() {
  Json all;
  for (const cli::Command& command : cli::all_commands()) {
    all["commands"][command.name] = {{"summary", command.summary},
                                     {"usage", command.usage},
                                     {"options", describe(command.all_options)},
                                     {"result", describe(command.result)}};
  }
  all["modules"] = {{"CacheDirectory", describe<CacheConfig>()},
                    {"TableBatchedEmbedding", describe<EmbeddingOptions>()},
                    {"KeyValueEmbedding", describe<KeyValueOptions>()},
                    {"ManagedCollisionEmbedding", describe<ManagedCollisionOptions>()},
                    {"QuantizedCollection", describe<InferenceOptions>()},
                    {"ShardedEmbedding", describe<ShardedEmbeddingOptions>()}};
  all["dicts"] = {{"Table", describe<TableSpec>()},
                  {"Optimizer", describe<Optimizer>()},
                  {"Cache", describe<CacheOptions>()},
                  {"Eviction", describe<Eviction>()},
                  {"Collision", describe<CollisionOptions>()},
                  {"ShardedTable", describe<TableOptions>()},
                  {"RowFormat", describe<RowFormat>()},
                  {"Blocks", describe<Blocks>()}};
  return to_python(Value(all, {}));
}

}  // namespace

void bind_jobs(nb::module_& module) {
  module.def("describe", describe_all);
  module.def("run_job", run_job, nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg(),
             nb::arg());
  module.def("run_program", run_program);
  module.def("parse_size", [](const std::string& name, const std::string& text) {
    return Value(Json(text), {.name = name}).as<std::int64_t>({.least = 0, .is_size = true});
  });
  module.def("launch", [] {
    const auto told = launch();
    return told ? nb::make_tuple(told->rank, told->ranks) : nb::make_tuple(0, 1);
  });
  module.def("spans_ranks", [] { return started_world() != nullptr; });
  module.def("meet_at_exit",
             [] { without_gil([] { require_same_call(*started_world(), "its exit"); }); });
}

}  // namespace embsim::python
