#include "python/bindings/call.h"
#include "traces/recording/recording.h"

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

nb::list list_of(const std::vector<std::string>& texts) {
  nb::list list;
  for (const std::string& text : texts) list.append(to_python(text));
  return list;
}

/// A signal's handler may close it between any two calls, but not during one.
class Recorder {
 public:
  Recorder(nb::handle path, int rank, int world_size, const std::string& job, bool overwrite)
      : recorder_(path_of(path, "path"), {rank, world_size, job, overwrite}) {}

  void describe(nb::handle given) {
    TraceSchema schema;
    convert(given, "", schema);
    recorder_.describe(schema);
  }

  /// Takes a copy of the batch, or refuses it.
  void take(nb::handle given, std::int64_t samples) {
    JaggedBatch& sparse = batch_.sparse;
    batch_.samples = samples;
    sparse.indices = copy_of<RawId>(given.attr("indices"), "indices");
    sparse.offsets = copy_of<std::int64_t>(given.attr("offsets"), "offsets");
    sparse.per_sample_weights =
        copy_of<float>(given.attr("per_sample_weights"), "per_sample_weights");
    batch_.timestamps = copy_of<std::int64_t>(given.attr("timestamps"), "timestamps");
    batch_.labels = copy_of<float>(given.attr("labels"), "labels");
    batch_.dense = copy_of<float>(given.attr("dense"), "dense");
    sparse.shape = shape_of(given, std::ssize(sparse.offsets));
    recorder_.require(batch_);
  }

  void write(std::int64_t step) {
    const nb::gil_scoped_release released;
    if (is_open_) recorder_.append(step, batch_);
  }

  nb::list close() {
    std::vector<std::string> warnings;
    if (std::exchange(is_open_, false)) without_gil([&] { warnings = recorder_.close(); });
    return list_of(warnings);
  }

 private:
  recording::Recorder recorder_;
  TraceBatch batch_;
  bool is_open_ = true;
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
  facts["warnings"] = list_of(trace.warnings());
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
  nb::class_<Recorder>(module, "Recorder")
      .def(nb::init<nb::handle, int, int, const std::string&, bool>())
      .def("describe", &Recorder::describe)
      .def("take", &Recorder::take)
      .def("write", &Recorder::write)
      .def("close", &Recorder::close);
  nb::class_<TraceReader>(module, "TraceReader")
      .def("__init__", [](TraceReader* self,
                          nb::handle path) { new (self) TraceReader(path_of(path, "path")); })
      .def("describe", describe)
      .def("read", read);
}

}  // namespace embsim::python
