#pragma once

#include <vector>

namespace embsim {

/// Each struct of options or results has a function `fields_of`, which lists its fields for
/// embsim's own command line, files and Python package. Programs set the members directly.
struct Field;
using Fields = std::vector<Field>;

}  // namespace embsim
