#include "python/bindings/call.h"
#include "traces/format.h"

// The Python classes around these let one thread at a time in.

namespace embsim::python {
namespace {

template <class T>
std::vector<T> copy_of(nb::handle value, const std::string& name) {
  if (value.is_none()) return {};
  const Array array(value, name, {dtype_of<T>()});
  const View<T> view = typed<T>(array.view);
  return {view.begin(), view.end()};
}

class Writer {
 public:
  Writer(nb::handle path, nb::handle schema) : path_(path_of(path, "path")) {
    convert(schema, "", schema_);
    writer_.emplace(path_, schema_);
  }

  void append(const nb::kwargs& arguments) {
    Settings given(arguments);
    const nb::object sparse = given["batch"];
    // Member by member, since g++ 12 destroys a nested aggregate twice if a later initialiser
    // throws.
    TraceBatch batch;
    batch.samples = given.get<std::int64_t>("samples");
    batch.sparse.indices = copy_of<RawId>(sparse.attr("indices"), "indices");
    batch.sparse.offsets = copy_of<std::int64_t>(sparse.attr("offsets"), "offsets");
    batch.sparse.per_sample_weights =
        copy_of<float>(sparse.attr("per_sample_weights"), "per_sample_weights");
    batch.timestamps = copy_of<std::int64_t>(given["timestamps"], "timestamps");
    batch.labels = copy_of<float>(given["labels"], "labels");
    batch.dense = copy_of<float>(given["dense"], "dense");
    batch.sparse.shape = shape_of(sparse, std::ssize(batch.sparse.offsets));
    without_gil([&] {
      // The writer would refuse these too, but then discard the batches before.
      trace_format::require_batch(schema_, batch);
      for (int f = 0; f < batch.sparse.shape.features(); ++f)
        trace_format::largest_row(schema_, batch.sparse, f);
      writer_->append(batch);
    });
  }

  void finish() {
    without_gil([&] { writer_->finish(); });
  }

 private:
  std::filesystem::path path_;
  TraceSchema schema_;
  std::optional<TraceWriter> writer_;
};

nb::dict describe(const TraceReader& trace) {
  const TraceSchema& schema = trace.schema();
  nb::list tables;
  for (const TableSpec& table : schema.tables) tables.append(to_python(table));
  nb::list features;
  for (const FeatureSpec& feature : schema.features)
    features.append(nb::make_tuple(feature.name, feature.table));
  nb::dict facts;
  facts["tables"] = tables;
  facts["features"] = features;
  facts["batches"] = trace.batches();
  facts["samples"] = trace.samples();
  return facts;
}

nb::dict read(TraceReader& trace, std::int64_t index, bool raw) {
  TraceBatch batch;
  without_gil([&] { raw ? trace.read_raw(index, batch) : trace.read(index, batch); });
  const TraceSchema& schema = trace.schema();
  nb::dict fields = to_python(batch.sparse.view());
  if (schema.has_timestamps) fields["timestamps"] = to_python(ConstAnyView(batch.timestamps));
  if (schema.has_labels) fields["labels"] = to_python(ConstAnyView(batch.labels));
  if (schema.dense_features > 0)
    fields["dense"] =
        to_python(ConstAnyView(batch.dense)).attr("reshape")(batch.samples, schema.dense_features);
  return fields;
}

}  // namespace

void bind_traces(nb::module_& module) {
  nb::class_<Writer>(module, "TraceWriter")
      .def(nb::init<nb::handle, nb::handle>())
      .def("append", &Writer::append)
      .def("finish", &Writer::finish);
  nb::class_<TraceReader>(module, "TraceReader")
      .def("__init__", [](TraceReader* self,
                          nb::handle path) { new (self) TraceReader(path_of(path, "path")); })
      .def("describe", describe)
      .def("read", read);
}

}  // namespace embsim::python
