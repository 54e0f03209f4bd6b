#include "python/bindings/call.h"
#include "traces/recording/recording.h"

// The package's `Recorder` and `Trace` let only one thread at a time call these classes.

namespace embsim::python {
namespace {

/// One rank's share of a recording. A signal's handler may close the recorder between any two
/// calls, but not during one.
class Recorder {
 public:
  Recorder(nb::handle path, int rank, int world_size, const std::string& job, bool overwrite)
      : recorder_(text_of(path, "path"), {rank, world_size, job, overwrite}) {}

  void describe(const nb::dict& schema) {
    recorder_.describe(Exchange(schema).arguments().as<TraceSchema>());
  }

  /// Takes a copy of the batch, or refuses it.
  void take(const nb::dict& arguments) {
    const Exchange given(arguments);
    JaggedBatch& sparse = batch_.sparse;
    batch_.samples = given.get<std::int64_t>("samples");
    sparse.indices = given.copy<RawId>("indices");
    sparse.offsets = given.copy<std::int64_t>("offsets");
    sparse.per_sample_weights = given.copy<float>("per_sample_weights");
    batch_.timestamps = given.copy<std::int64_t>("timestamps");
    batch_.labels = given.copy<float>("labels");
    batch_.dense = given.copy<float>("dense");
    sparse.shape = shape_of(given, std::ssize(sparse.offsets));
    recorder_.require(batch_);
  }

  void write(std::int64_t step) {
    const nb::gil_scoped_release released;
    if (is_open_) recorder_.append(step, batch_);
  }

  nb::object close() {
    std::vector<std::string> warnings;
    if (std::exchange(is_open_, false)) without_gil([&] { warnings = recorder_.close(); });
    return to_python(warnings);
  }

 private:
  recording::Recorder recorder_;
  TraceBatch batch_;
  bool is_open_ = true;
};

nb::object read(TraceReader& trace, std::int64_t index, bool raw) {
  TraceBatch batch;
  without_gil([&] { raw ? trace.read_raw(index, batch) : trace.read(index, batch); });
  const TraceSchema& schema = trace.schema();
  Exchange result;
  const Array dense(batch.dense, Integers{batch.samples, schema.dense_features});
  const Fields columns{
      Field("timestamps", result.add(Array(batch.timestamps)), "").when(schema.has_timestamps),
      Field("labels", result.add(Array(batch.labels)), "").when(schema.has_labels),
      Field("dense", result.add(dense), "").when(schema.dense_features > 0)};
  return result.give(Value::of(add_batch(result, batch.sparse.view()) + columns));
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
      .def(nb::new_([](nb::handle path) { return TraceReader(text_of(path, "path")); }))
      .def("schema", [](const TraceReader& self) { return to_python(self.schema()); })
      .def("warnings", [](const TraceReader& self) { return to_python(self.warnings()); })
      .def("batches", &TraceReader::batches)
      .def("samples", &TraceReader::samples)
      .def("read", read);
}

}  // namespace embsim::python
