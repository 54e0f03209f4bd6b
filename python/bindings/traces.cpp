#include "python/bindings/call.h"
#include "traces/recording/recording.h"

// The Python classes around these let one thread at a time in.

namespace embsim::python {
namespace {

using Path = std::filesystem::path;

nb::list list_of(const std::vector<std::string>& texts) {
  nb::list list;
  for (const std::string& text : texts) list.append(to_python(text));
  return list;
}

/// A signal's handler may close it between any two calls, but not during one.
class Recorder {
 public:
  Recorder(nb::handle path, int rank, int world_size, const std::string& job, bool overwrite)
      : recorder_(setting<Path>(path, "path"), {rank, world_size, job, overwrite}) {}

  void describe(const nb::kwargs& schema) { recorder_.describe(setting<TraceSchema>(schema, "")); }

  /// Takes a copy of the batch, or refuses it.
  void take(const nb::kwargs& given) {
    JaggedBatch& sparse = batch_.sparse;
    batch_.samples = get<std::int64_t>(given, "samples");
    sparse.indices = copy_of<RawId>(given["indices"]);
    sparse.offsets = copy_of<std::int64_t>(given["offsets"]);
    sparse.per_sample_weights = copy_of<float>(given["per_sample_weights"]);
    batch_.timestamps = copy_of<std::int64_t>(given["timestamps"]);
    batch_.labels = copy_of<float>(given["labels"]);
    batch_.dense = copy_of<float>(given["dense"]);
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

nb::dict read(TraceReader& trace, std::int64_t index, bool raw) {
  TraceBatch batch;
  without_gil([&] { raw ? trace.read_raw(index, batch) : trace.read(index, batch); });
  const TraceSchema& schema = trace.schema();
  nb::dict fields = to_python(batch.sparse.view());
  if (schema.has_timestamps) fields["timestamps"] = to_python(ConstAnyView(batch.timestamps));
  if (schema.has_labels) fields["labels"] = to_python(ConstAnyView(batch.labels));
  if (schema.dense_features > 0)
    fields["dense"] = to_python(batch.dense, {batch.samples, schema.dense_features});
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
      .def("__init__",
           [](TraceReader* self, const nb::kwargs& given) {
             new (self) TraceReader(get<Path>(given, "path"));
           })
      .def("schema", [](const TraceReader& self) { return dump(Value::of(self.schema())); })
      .def("warnings", [](const TraceReader& self) { return list_of(self.warnings()); })
      .def("batches", &TraceReader::batches)
      .def("samples", &TraceReader::samples)
      .def("read", read);
}

}  // namespace embsim::python
