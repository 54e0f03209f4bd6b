#include "app/report/describe.h"

namespace embsim::report {

Document describe(const DemoResult& result) {
  Document document;
  const auto add_part = [&](const char* heading, const Document& part) {
    document.emplace_back(Heading{heading});
    document.insert(document.end(), part.begin(), part.end());
  };
  add_part("A trace with MLPerf DLRMv2's shapes, scaled down, and Zipf ids",
           describe(result.trace));
  add_part("Every operator on every backend, against fp64", describe(result.check));
  add_part("The trace through FBGEMM's caches, and through the best there can be",
           describe(result.replay));
  return document;
}

}  // namespace embsim::report
