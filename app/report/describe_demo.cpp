#include "app/report/views.h"

namespace embsim::report {
namespace {

void append(Document& document, const Document& more) {
  document.insert(document.end(), more.begin(), more.end());
}

}  // namespace

Document describe(const DemoResult& result) {
  Document document{Heading{"A trace with MLPerf DLRMv2's shapes, scaled down, and Zipf ids"}};
  append(document, describe(result.trace));
  document.emplace_back(Heading{"Every operator on every backend, against fp64"});
  append(document, describe(result.check));
  document.emplace_back(
      Heading{"The trace through FBGEMM's caches, and through the best there can be"});
  append(document, describe(result.replay));
  return document;
}

}  // namespace embsim::report
