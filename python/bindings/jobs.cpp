#include "app/cli/output.h"
#include "app/cli/program.h"
#include "python/bindings/settings.h"
#include "runtime/sharding/ranks/agreement.h"
#include "runtime/sharding/ranks/launch.h"

namespace embsim::python {
namespace {

nb::object chart_class(const char* name) {
  return nb::module_::import_("embsim._charts").attr(name);
}

nb::object chart_of(const report::LineChart& chart) {
  nb::list series;
  for (const report::Series& one : chart.series) {
    nb::list points;
    for (const report::Point& point : one.points) points.append(nb::make_tuple(point.x, point.y));
    series.append(nb::make_tuple(printable(one.name), points));
  }
  return chart_class("Lines")(printable(chart.title), chart.x_label, chart.log_x,
                              chart.values == report::LineChart::Values::rates, series);
}

nb::object chart_of(const report::BarChart& chart) {
  nb::list bars;
  for (const report::Bar& bar : chart.bars)
    bars.append(nb::make_tuple(printable(bar.name), bar.value, bar.label));
  return chart_class("Bars")(printable(chart.title), bars);
}

nb::object chart_of(const report::GanttChart& chart) {
  nb::list spans;
  for (const Timeline::Span& span : chart.timeline.spans) {
    if (span.end_us < chart.from_us || span.start_us > chart.to_us) continue;
    spans.append(nb::make_tuple(printable(span.name), printable(span.stream), span.batch,
                                span.start_us, span.end_us));
  }
  return chart_class("Gantt")(printable(chart.timeline.name), chart.from_us, chart.to_us, spans);
}

/// Keeps a command's result, and hands its messages to a `_commands.Listener` as they come.
class Capture final : public cli::Console {
 public:
  explicit Capture(nb::handle listener)
      : listener_(listener), shows_progress_(nb::cast<bool>(listener.attr("shows_progress"))) {}

  void print(const std::string& text) override { printed_ += text; }
  void present(const report::Document& document) override { document_ = document; }
  void tell(std::string_view kind, const std::string& message) override {
    const nb::gil_scoped_acquire gil;
    listener_.attr("tell")(std::string(kind), printable(message));
  }
  bool shows_progress() const override { return shows_progress_; }
  void show_progress(const std::string& text) override {
    const nb::gil_scoped_acquire gil;
    listener_.attr("show_progress")(text);
  }

  void hand_over() const {
    nb::list charts;
    for (const report::Block& block : document_) {
      std::visit(
          [&](const auto& chart) {
            if constexpr (requires { chart_of(chart); }) charts.append(chart_of(chart));
          },
          block);
    }
    listener_.attr("finish")(to_python(printed_), to_python(report::to_text(document_)), charts);
  }

 private:
  nb::handle listener_;
  bool shows_progress_;
  std::string printed_;
  report::Document document_;
};

std::vector<std::string> words_of(nb::handle given) {
  std::vector<std::string> words;
  for (const nb::handle word : given) words.push_back(path_of(word, "an option"));
  return words;
}

void run_command(nb::handle given, nb::handle listener, nb::handle open) {
  const std::vector<std::string> words = words_of(given);
  Capture capture(listener);
  try {
    const cli::Redirection redirection(capture);
    without_gil([&] { cli::run(words, foreign_formats(open)); });
  } catch (const Error&) {
    capture.hand_over();  // A sweep has rows, although some runs failed.
    throw;
  }
  capture.hand_over();
}

/// By command and option, its value's name and its help.
nb::dict describe_commands() {
  nb::dict commands;
  for (cli::Command& command : cli::all_commands()) {
    command.options.push_back(cli::common_options());
    nb::dict options;
    for (const cli::OptionGroup& group : command.options) {
      for (const cli::Option& option : group.options)
        options[option.name.substr(0, option.name.find(',')).c_str()] =
            nb::make_tuple(option.value, option.help);
    }
    commands[command.name.c_str()] = options;
  }
  return commands;
}

}  // namespace

void bind_jobs(nb::module_& module) {
  module.def("commands", describe_commands);
  module.def("run_command", run_command);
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
