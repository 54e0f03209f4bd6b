// Catch2 2 is compiled here, once. Version 3 is a library with a main function of its own.
#define CATCH_CONFIG_MAIN
#include "tests/support/catch.h"
