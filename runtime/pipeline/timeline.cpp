#include "embsim/timeline.h"

#include <cmath>
#include <map>
#include <nlohmann/json.hpp>

namespace embsim {

std::string to_perfetto(std::span<const Timeline> timelines) {
  using Json = nlohmann::ordered_json;
  std::string events;
  const auto add = [&](const char* phase, const std::string& name, const Json& rest) {
    Json event{{"ph", phase}, {"name", name}};
    event.update(rest);
    events +=
        (events.empty() ? "" : ",\n") + event.dump(-1, ' ', false, Json::error_handler_t::replace);
  };
  // Perfetto counts nanoseconds, and drops a span that overlaps its neighbour by one.
  const auto in_ns = [](double us) { return std::round(1000 * us); };
  std::size_t last_id = timelines.size();  // Threads are numbered after the processes.
  for (int process = 1; const Timeline& timeline : timelines) {
    add("M", "process_name", {{"pid", process}, {"args", {{"name", timeline.name}}}});
    std::map<std::string, std::size_t> thread_of;
    for (const auto& [name, stream, batch, start, end] : timeline.spans) {
      if (thread_of.try_emplace(stream, last_id + 1).second)
        add("M", "thread_name",
            {{"pid", process}, {"tid", ++last_id}, {"args", {{"name", stream}}}});
      add("X", name,
          {{"pid", process},
           {"tid", thread_of[stream]},
           {"ts", in_ns(start) / 1000},
           {"dur", (in_ns(end) - in_ns(start)) / 1000},
           {"args", {{"batch", batch}}}});
    }
    ++process;
  }
  return "{\"traceEvents\":[\n" + events + "\n]}\n";
}

}  // namespace embsim
