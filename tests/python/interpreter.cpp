#include <string>

#include "core/base/fields.h"
#include "embsim/ptx.h"

/// Runs `work`, and gives the interpreter's counts of it as JSON. `cuda_arrays.py` calls this.
extern "C" const char* count_as_json(void (*work)()) {
  static std::string json;
  json = embsim::dump(embsim::Value::of(embsim::ptx::count(work)));
  return json.c_str();
}
