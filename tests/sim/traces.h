#pragma once

#include "embsim/trace_generate.h"
#include "tests/support/support.h"

namespace embsim::test {

using Ids = std::vector<std::int64_t>;

/// The file has no name by the time that these return.
inline TraceReader trace_of(const TraceSchema& schema, const std::vector<TraceBatch>& batches) {
  const Scratch scratch;
  TraceWriter writer(scratch / "t.h5", schema);
  for (const TraceBatch& batch : batches) writer.append(batch);
  writer.finish();
  return TraceReader(scratch / "t.h5");
}

/// One table, whose rows have 4 bytes. Each batch is one bag.
inline TraceReader trace_of_bags(const std::vector<Ids>& bags, std::int64_t rows = 1000) {
  std::vector<TraceBatch> batches;
  for (const Ids& ids : bags)
    batches.push_back({1, {BatchShape::fixed(1, 1), ids, {0, std::ssize(ids)}}});
  return trace_of({.tables = {{"t", rows, 1}}, .features = {{"t", 0}}}, batches);
}

inline TraceReader generated(const GenerateOptions& options) {
  const Scratch scratch;
  generate_trace(options, scratch / "t.h5");
  return TraceReader(scratch / "t.h5");
}

inline std::vector<TraceBatch> batches_of(TraceReader& trace) {
  std::vector<TraceBatch> batches(trace.batches());
  for (std::int64_t b = 0; b < trace.batches(); ++b) trace.read(b, batches[b]);
  return batches;
}

/// The same lookups, of tables that are changed so.
template <class Change>
TraceReader with_tables(TraceReader& trace, const Change& change) {
  TraceSchema schema = trace.schema();
  change(schema.tables);
  return trace_of(schema, batches_of(trace));
}

}  // namespace embsim::test
