#include "app/cli/program.h"

int main(int argc, char** argv) { return embsim::cli::run_program({argv + 1, argv + argc}); }
