#include "app/cli/command_line.h"
#include "app/cli/program.h"
#include "embsim/bucketize.h"
#include "embsim/embedding.h"
#include "embsim/sharded_embedding.h"
#include "python/bindings/settings.h"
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

nb::list messages_of(const Capture& capture) {
  nb::list messages;
  for (const auto& [kind, text] : capture.messages) messages.append(nb::make_tuple(kind, text));
  return messages;
}

std::vector<std::string> words_of(nb::handle given) {
  std::vector<std::string> words;
  for (const nb::handle word : given) words.push_back(path_of(word, "a file"));
  return words;
}

void run_job(Capture& capture, const std::string& name, nb::handle options, nb::handle files,
             nb::handle open) {
  const cli::Redirection redirection(capture);
  cli::Call call(*std::ranges::find(cli::all_commands(), name, &cli::Command::name),
                 value_of(options, {.is_typed = true}), words_of(files), foreign_formats(open));
  without_gil([&] { call.run(); });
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

/// The field lists of all commands and dicts, from which `generate.py` writes types and pages.
nb::object describe_all() {
  Fields commands;
  for (const cli::Command& command : cli::all_commands()) {
    const Fields facts{{"summary", command.summary, ""},
                       {"usage", command.usage, ""},
                       {"options", describe(command.all_options), ""},
                       {"result", describe(command.result), ""}};
    commands.emplace_back(command.name, Value::of(facts), "");
  }
  const Fields dicts{
      {"Table", describe(without(sample_fields<TableSpec>(), {"rows_inferred"})), ""},
      {"Optimizer", describe(sample_fields<Optimizer>()), ""},
      {"Cache", describe(sample_fields<CacheOptions>()), ""},
      {"Eviction", describe(sample_fields<Eviction>()), ""},
      {"Collision", describe(sample_fields<CollisionOptions>()), ""},
      {"ShardedTable", describe(without(sample_fields<TableOptions>(), {"rows_inferred"})), ""},
      {"RowFormat", describe(sample_fields<RowFormat>()), ""},
      {"Blocks", describe(sample_fields<Blocks>()), ""}};
  return to_python(
      Value::of(Fields{{"commands", Value::of(commands), ""}, {"dicts", Value::of(dicts), ""}}));
}

}  // namespace

void bind_jobs(nb::module_& module) {
  nb::class_<Capture>(module, "Capture")
      .def(nb::init<>())
      .def("run", run_job)
      .def("printed", [](const Capture& self) { return to_python(self.printed); })
      .def("text", [](const Capture& self) { return to_python(report::to_text(self.document)); })
      .def("charts", charts_of)
      .def("messages", messages_of)
      .def("clear_progress", [](Capture& self) {
        if (self.shows_progress()) self.show_progress("");
      });
  module.def("describe", describe_all);
  module.def("run_program", [](nb::handle given, nb::handle open) {
    const std::vector<std::string> words = words_of(given);
    const nb::gil_scoped_release released;
    return static_cast<int>(cli::run_program(words, foreign_formats(open)));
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
