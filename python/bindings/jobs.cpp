#include "app/cli/command_line.h"
#include "app/cli/program.h"
#include "embsim/bucketize.h"
#include "embsim/embedding.h"
#include "embsim/inference.h"
#include "embsim/managed_collision.h"
#include "embsim/sharded_embedding.h"
#include "python/bindings/formats.h"
#include "runtime/sharding/ranks/agreement.h"
#include "runtime/sharding/ranks/launch.h"

namespace embsim::python {
namespace {

// Each chart is the name of a class in `_charts`, and its arguments.

nb::object chart_of(const report::LineChart& chart) {
  nb::list series;
  for (const report::Series& one : chart.series) {
    nb::list points;
    for (const report::Point& point : one.points) points.append(nb::make_tuple(point.x, point.y));
    series.append(nb::make_tuple(printable(one.name), points));
  }
  return nb::make_tuple("Lines", printable(chart.title), chart.x_label, chart.log_x,
                        chart.values == report::LineChart::Values::rates, series);
}

nb::object chart_of(const report::BarChart& chart) {
  nb::list bars;
  for (const report::Bar& bar : chart.bars)
    bars.append(nb::make_tuple(printable(bar.name), bar.value, bar.label));
  return nb::make_tuple("Bars", printable(chart.title), bars);
}

nb::object chart_of(const report::GanttChart& chart) {
  nb::list spans;
  for (const Timeline::Span& span : chart.timeline.spans) {
    if (span.end_us < chart.from_us || span.start_us > chart.to_us) continue;
    spans.append(nb::make_tuple(printable(span.name), printable(span.stream), span.batch,
                                span.start_us, span.end_us));
  }
  return nb::make_tuple("Gantt", printable(chart.timeline.name), chart.from_us, chart.to_us, spans);
}

/// Keeps what a command says, for Python to hand on. Progress goes to the terminal as it comes.
class Capture final : public cli::Console {
 public:
  void print(const std::string& text) override { printed += text; }
  void present(const report::Document& shown) override { document = shown; }
  void tell(std::string_view kind, const std::string& message) override {
    messages.emplace_back(kind, printable(message));
  }
  bool shows_progress() const override { return cli::terminal().shows_progress(); }
  void show_progress(const std::string& text) override { cli::terminal().show_progress(text); }

  std::string printed;
  report::Document document;
  std::vector<std::pair<std::string, std::string>> messages;
};

nb::list charts_of(const Capture& capture) {
  nb::list charts;
  for (const report::Block& block : capture.document) {
    std::visit(
        [&](const auto& chart) {
          if constexpr (requires { chart_of(chart); }) charts.append(chart_of(chart));
        },
        block);
  }
  return charts;
}

void run_job(Capture& capture, const std::string& name, Foreign& foreign, const nb::kwargs& given) {
  const cli::Command& command = *std::ranges::find(cli::all_commands(), name, &cli::Command::name);
  const Value options = value_of(given["options"], {.is_typed = true});
  const auto files = get<std::vector<std::string>>(given, "files");
  const cli::Redirection redirection(capture);
  foreign.attempt([&](const ImportOptions& defaults) {
    without_gil([&] { cli::Call(command, options, files, defaults).run(); });
  });
}

int run_program(Foreign& foreign, const nb::kwargs& given) {
  const auto words = get<std::vector<std::string>>(given, "words");
  const nb::gil_scoped_release released;
  int status = 0;
  foreign.attempt(
      [&](const ImportOptions& defaults) { status = cli::run_program(words, defaults); });
  return status;
}

Value describe(const Fields& fields) {
  constexpr auto kKinds = std::to_array<std::string_view>(
      {"flag", "integer", "number", "text", "path", "object", "map"});
  std::vector<Value> all;
  for (const Field& field : fields) {
    all.push_back(Value::of(
        Fields{{"name", field.name, ""},
               {"kind", field.bounds.is_size ? "size" : kKinds[static_cast<int>(field.kind)], ""},
               {"help", field.help, ""},
               {"explanation", cli::explanation_of(field), ""},
               {"placeholder", cli::placeholder_of(field), ""},
               {"group", field.group, ""},
               {"choices", field.choices, ""},
               {"is_list", field.list_depth > 0, ""},
               {"is_required", field.is_required, ""},
               {"members", describe(field.members ? field.members() : Fields()), ""}}));
  }
  return Value::of(all);
}

/// The field lists of all commands, modules and dicts, as JSON. `generate.py` writes types and
/// pages from them.
std::string describe_all() {
  Fields commands;
  for (const cli::Command& command : cli::all_commands()) {
    const Fields facts{{"summary", command.summary, ""},
                       {"usage", command.usage, ""},
                       {"options", describe(command.all_options), ""},
                       {"result", describe(command.result), ""}};
    commands.emplace_back(command.name, Value::of(facts), "");
  }
  const Fields modules{
      {"CacheDirectory", describe(sample_fields<CacheConfig>()), ""},
      {"TableBatchedEmbedding", describe(sample_fields<EmbeddingOptions>()), ""},
      {"KeyValueEmbedding", describe(sample_fields<KeyValueOptions>()), ""},
      {"ManagedCollisionEmbedding", describe(sample_fields<ManagedCollisionOptions>()), ""},
      {"QuantizedCollection", describe(sample_fields<InferenceOptions>()), ""},
      {"ShardedEmbedding", describe(sample_fields<ShardedEmbeddingOptions>()), ""}};
  const Fields dicts{
      {"Table", describe(without(sample_fields<TableSpec>(), {"rows_inferred"})), ""},
      {"Optimizer", describe(sample_fields<Optimizer>()), ""},
      {"Cache", describe(sample_fields<CacheOptions>()), ""},
      {"Eviction", describe(sample_fields<Eviction>()), ""},
      {"Collision", describe(sample_fields<CollisionOptions>()), ""},
      {"ShardedTable", describe(without(sample_fields<TableOptions>(), {"rows_inferred"})), ""},
      {"RowFormat", describe(sample_fields<RowFormat>()), ""},
      {"Blocks", describe(sample_fields<Blocks>()), ""}};
  return dump(Value::of(Fields{
      {"commands", std::as_const(commands), ""}, {"modules", modules, ""}, {"dicts", dicts, ""}}));
}

}  // namespace

void bind_jobs(nb::module_& module) {
  nb::class_<Capture>(module, "Capture")
      .def(nb::init<>())
      .def("run", run_job)
      .def("printed", [](const Capture& self) { return to_python(self.printed); })
      .def("text", [](const Capture& self) { return to_python(report::to_text(self.document)); })
      .def("charts", charts_of)
      .def_ro("messages", &Capture::messages)
      .def("clear_progress", [](Capture& self) {
        if (self.shows_progress()) self.show_progress("");
      });
  module.def("describe", describe_all);
  module.def("run_program", run_program);
  module.def("launch", [] {
    const auto told = launch();
    return told ? nb::make_tuple(told->rank, told->ranks) : nb::make_tuple(0, 1);
  });
  module.def("spans_ranks", [] { return started_world() != nullptr; });
  module.def("meet_at_exit",
             [] { without_gil([] { require_same_call(*started_world(), "its exit"); }); });
}

}  // namespace embsim::python
