#pragma once

#include <string>
#include <vector>

#include "runtime/pipeline/schedule.h"

// A schedule as TOML. docs/reference/schedules.md describes the file.

namespace embsim {

std::vector<std::string> built_in_schedules();

/// `name` is that of a built-in schedule, or a file's path.
std::string schedule_text(const std::string& name);
Schedule load_schedule(const std::string& name);

Schedule parse_schedule(std::string_view text, const std::string& name);

}  // namespace embsim
