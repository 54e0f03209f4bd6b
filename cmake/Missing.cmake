# embsim_stop_without(LINES): ends the configuration, and says how to get the things that LINES name.
# pip's users see this too, and have no checkout.
function(embsim_stop_without lines)
  file(STRINGS ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../scripts/apt-packages.txt packages)
  if(EMBSIM_PYTHON)
    list(APPEND packages python3-dev)
  endif()
  list(JOIN packages " " packages)
  message(FATAL_ERROR "embsim is compiled from source, and these are missing:${lines}\n"
    "On Debian 12, Ubuntu 24.04 or later, install them with\n"
    "  sudo apt-get install --no-install-recommends ${packages}\n"
    "Elsewhere, take environment.yml from embsim's repository, and run\n"
    "  conda env create -f environment.yml && conda activate embsim\n"
    "A wheel, which `./run wheel` builds, needs none of them. See docs/dev/building.md.")
endfunction()

# Without a compiler, project() would stop with a message that names none of the rest.
if(NOT CMAKE_CXX_COMPILER AND NOT CMAKE_TOOLCHAIN_FILE)
  string(REGEX MATCH "[^ ]+" named "$ENV{CXX}")  # pip names the compiler that Python was built with.
  find_program(compiler NAMES ${named} c++ g++ clang++ NO_CACHE)
  if(NOT compiler)
    embsim_stop_without("\n  g++ 12 or later, and embsim's C++ libraries")
  endif()
endif()
