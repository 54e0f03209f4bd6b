#include "embsim/timeline.h"

#include <cmath>
#include <map>
#include <nlohmann/json.hpp>

namespace embsim {

std::string to_perfetto(std::span<const Timeline> timelines) {
  using Json = nlohmann::ordered_json;
  std::string events;
  const auto add = [&](const Json& event) {
    events +=
        (events.empty() ? "" : ",\n") + event.dump(-1, ' ', false, Json::error_handler_t::replace);
  };
  // Perfetto counts nanoseconds, and drops a span that overlaps its neighbour by one.
  const auto in_ns = [](double us) { return std::round(1000 * us); };
  int threads = 0;
  for (int process = 1; const Timeline& timeline : timelines) {
    add({{"ph", "M"},
         {"name", "process_name"},
         {"pid", process},
         {"args", {{"name", timeline.name}}}});
    std::map<std::string, int> thread_of;
    for (const Timeline::Span& span : timeline.spans) {
      const auto [thread, is_new] =
          thread_of.emplace(span.stream, std::ssize(timelines) + threads + 1);
      if (is_new) {
        ++threads;
        add({{"ph", "M"},
             {"name", "thread_name"},
             {"pid", process},
             {"tid", thread->second},
             {"args", {{"name", span.stream}}}});
      }
      add({{"ph", "X"},
           {"name", span.name},
           {"pid", process},
           {"tid", thread->second},
           {"ts", in_ns(span.start_us) / 1000},
           {"dur", (in_ns(span.end_us) - in_ns(span.start_us)) / 1000},
           {"args", {{"batch", span.batch}}}});
    }
    ++process;
  }
  return "{\"traceEvents\":[\n" + events + "\n]}\n";
}

}  // namespace embsim
