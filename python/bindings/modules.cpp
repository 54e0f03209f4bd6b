#include <nanobind/stl/unique_ptr.h>

#include "embsim/inference.h"
#include "embsim/managed_collision.h"
#include "embsim/mpi.h"
#include "embsim/sharded_embedding.h"
#include "python/bindings/call.h"

namespace embsim::python {
namespace {

/// A module with a stream of its own.
template <class Module>
struct Held : SharedStream {
  using SharedStream::SharedStream;
  std::unique_ptr<Module> module;
};

/// A class whose methods each take a turn at the stream, and keyword arguments.
template <class Module>
class Binder {
 public:
  /// `make(stream, options, checkpoint)` builds the module, without the GIL.
  template <class Options, class Make>
  Binder(nb::module_& scope, const char* name, std::type_identity<Options> /*options*/, Make make)
      : class_(scope, name) {
    class_.def_static("make", [make](const nb::kwargs& arguments) {
      Settings given(arguments);
      auto held = std::make_unique<Held<Module>>(given.get<std::string>("backend"),
                                                 given.get<int>("threads"));
      Options options;
      convert(given["options"], "", options);
      if constexpr (requires { options.clock; }) given.read("clock", options.clock);
      std::filesystem::path checkpoint;
      given.read("checkpoint", checkpoint);
      without_gil([&] { held->module = make(*held->stream, options, checkpoint); });
      return held;
    });
  }

  template <class Method>
  void def(const char* name, Method method) {
    class_.def(name, [method](Held<Module>& self, const nb::kwargs& arguments) {
      Call call(self);
      Settings given(arguments);
      return method(*self.module, call, given);
    });
  }

 private:
  nb::class_<Held<Module>> class_;
};

using Path = std::filesystem::path;

template <class Module, class Options>
Binder<Module> bind_trained(nb::module_& scope, const char* name) {
  return {scope, name, std::type_identity<Options>(),
          [](Stream& stream, const Options& options, const Path& /*checkpoint*/) {
            return std::make_unique<Module>(stream, options);
          }};
}

/// A batch with its keys, which last as long as this does. Its offsets stay on the host, where the
/// size of an unpooled output can be counted from them.
struct KeyedView : JaggedView {
  KeyedView(Call& call, nb::handle batch)
      : JaggedView(call.batch(batch)), host_offsets(batch.attr("offsets"), "offsets", kIntegers) {
    Settings(batch.attr("__dict__")).read("keys", names);
    keys = names;
    offsets = host_offsets.view;
  }
  KeyedView(const KeyedView&) = delete;
  KeyedView& operator=(const KeyedView&) = delete;

  Array host_offsets;
  std::vector<std::string> names;
};

template <class Module>
nb::list forward(Module& module, Call& call, Settings& given) {
  const KeyedView batch(call, given["batch"]);
  const AnyView output = call.out(given.get<DType>("output_dtype"), module.output_size(batch));
  return call.run([&] { module.forward(call.stream(), batch, output); });
}

/// None stands for the short form.
std::optional<BatchContext> context_of(Settings& given) {
  const nb::object context = given["context"];
  return context.is_none() ? std::nullopt : std::optional(nb::cast<BatchContext>(context));
}

template <class Module>
void load(Module& module, Call& call, Settings& given) {
  const auto path = given.get<Path>("checkpoint");
  call.run([&] { module.load(call.stream(), Checkpoint(path)); });
}

/// The interface of `EmbeddingModule`.
template <class Module>
void def_module(Binder<Module>& binder) {
  binder.def("forward", forward<Module>);
  binder.def("load", load<Module>);
  binder.def("prefetch", [](Module& module, Call& call, Settings& given) {
    const KeyedView batch(call, given["batch"]);
    BatchContext context;
    call.run([&] { context = module.prefetch(call.stream(), batch); });
    return context;
  });
  binder.def("forward_context", [](Module& module, Call& call, Settings& given) {
    const BatchContext context = context_of(given).value();
    const AnyView output = call.out(given.get<DType>("output_dtype"), context.output_size());
    return call.run([&] { module.forward(call.stream(), context, output); });
  });
  binder.def("backward", [](Module& module, Call& call, Settings& given) {
    const AnyView gradients = call.in(given["grad_output"], "grad_output", kFloats);
    const auto of_weights =
        call.floats_in_place(given["grad_per_sample_weights"], "grad_per_sample_weights");
    call.run([&, context = context_of(given)] {
      context ? module.backward(call.stream(), *context, gradients, of_weights)
              : module.backward(call.stream(), gradients, of_weights);
    });
  });
  binder.def("release", [](Module& module, Call& call, Settings& given) {
    call.run([&, context = context_of(given)] {
      context ? module.release(call.stream(), *context) : module.release(call.stream());
    });
  });
  binder.def("release_all", [](Module& module, Call& call, Settings& /*given*/) {
    call.run([&] { module.release_all(call.stream()); });
  });
  binder.def("step", [](Module& module, Call& /*call*/, Settings& given) {
    if (!given["step"].is_none()) module.set_step(given.get<std::int64_t>("step"));
    return module.step();
  });
  binder.def("train", [](Module& module, Call& /*call*/, Settings& given) {
    if (!given["mode"].is_none()) module.train(given.get<bool>("mode"));
    return module.is_training();
  });
  binder.def("set_learning_rate", [](Module& module, Call& /*call*/, Settings& given) {
    module.set_learning_rate(given.get<float>("learning_rate"));
  });
}

/// What the three modules of one rank share.
template <class Module>
void def_training(Binder<Module>& binder) {
  def_module(binder);
  binder.def("save", [](Module& module, Call& call, Settings& given) {
    auto& writer = nb::cast<CheckpointWriter&>(given["writer"]);
    call.run([&] { module.save(call.stream(), writer); });
  });
}

nb::dict fetch(Call& call, const StoredTable& table) {
  nb::dict arrays;
  arrays["weights"] = call.fetch(table.weights);
  arrays["momentum1"] = call.fetch(table.momentum1);
  arrays["momentum2"] = call.fetch(table.momentum2);
  return arrays;
}

void bind_directory(nb::module_& scope) {
  using Module = CacheDirectory;
  Binder<Module> binder(scope, "CacheDirectory", std::type_identity<CacheConfig>(),
                        [](Stream& stream, const CacheConfig& config, const Path& /*checkpoint*/) {
                          return make_cache_directory(stream, config);
                        });
  binder.def("locate", [](Module& module, Call& call, Settings& given) {
    const auto ids = call.in<LinearId>(given["linear_indices"], "linear_indices");
    const auto lines = call.out<CacheLine>(ids.size());
    return call.run([&, inserts = given.get<bool>("prefetch")] {
      inserts ? module.prefetch(call.stream(), ids, lines)
              : module.locate(call.stream(), ids, lines);
    });
  });
  binder.def("release",
             [](Module& module, Call& /*call*/, Settings& /*given*/) { module.release(); });
  binder.def("counters", [](Module& module, Call& call, Settings& /*given*/) {
    return to_python(Value::of(module.counters(call.stream())));
  });
}

void bind_dense(nb::module_& scope) {
  using Module = TableBatchedEmbedding;
  auto binder = bind_trained<Module, EmbeddingOptions>(scope, "TableBatchedEmbedding");
  def_training(binder);
  binder.def("table", [](Module& module, Call& call, Settings& given) {
    call.run([&] { module.flush(call.stream()); });
    return fetch(call, module.table(given.get<int>("index")));
  });
  binder.def("set_table", [](Module& module, Call& call, Settings& given) {
    const StoredTable values{call.in(given["weights"], "weights", kFloats),
                             call.in<float>(given["momentum1"], "momentum1"),
                             call.in<float>(given["momentum2"], "momentum2")};
    call.run([&, index = given.get<int>("index")] { module.load(call.stream(), index, values); });
  });
  binder.def("counters", [](Module& module, Call& call, Settings& /*given*/) {
    nb::object counters = to_python(Value::of(module.cache_counters(call.stream())));
    counters["bounds_check_warnings"] = module.bounds_check_warnings(call.stream());
    return counters;
  });
}

void bind_key_value(nb::module_& scope) {
  using Module = KeyValueEmbedding;
  auto binder = bind_trained<Module, KeyValueOptions>(scope, "KeyValueEmbedding");
  def_training(binder);
  binder.def("evict", [](Module& module, Call& call, Settings& /*given*/) {
    std::int64_t rows = 0;
    call.run([&] { rows = module.evict(call.stream()); });
    return rows;
  });
  binder.def("table", [](Module& module, Call& call, Settings& given) {
    KeyValueTable table;
    call.run([&, index = given.get<int>("index")] { table = module.table(call.stream(), index); });
    nb::dict arrays = fetch(call, {table.weights, table.momentum1, table.momentum2});
    arrays["ids"] = call.fetch(table.keys);
    arrays["last_seen"] = call.fetch(table.last_seen);
    arrays["counts"] = call.fetch(table.counts);
    return arrays;
  });
  binder.def("counters", [](Module& module, Call& /*call*/, Settings& /*given*/) {
    return to_python(Value::of(module.counters()));
  });
}

void bind_managed_collision(nb::module_& scope) {
  using Module = ManagedCollisionEmbedding;
  auto binder = bind_trained<Module, ManagedCollisionOptions>(scope, "ManagedCollisionEmbedding");
  def_training(binder);
  binder.def("remapped", [](Module& module, Call& call, Settings& /*given*/) {
    return call.fetch(module.remapped());
  });
  binder.def("table", [](Module& module, Call& call, Settings& given) {
    StoredTable table;
    std::vector<RawId> ids;
    call.run([&, index = given.get<int>("index")] {
      table = module.table(call.stream(), index);
      ids = module.ids(call.stream(), index);
    });
    nb::dict arrays = fetch(call, table);
    arrays["ids"] = call.fetch(ids);
    return arrays;
  });
}

void bind_quantized(nb::module_& scope) {
  using Module = QuantizedCollection;
  struct Served : Module {
    Served(Stream& stream, const Checkpoint& checkpoint, const InferenceOptions& options)
        : Module(stream, checkpoint, options), saved(checkpoint.tables()) {}
    std::vector<TableSpec> saved;
  };
  Binder<Served> binder(
      scope, "QuantizedCollection", std::type_identity<InferenceOptions>(),
      [](Stream& stream, const InferenceOptions& options, const Path& checkpoint) {
        return std::make_unique<Served>(stream, Checkpoint(checkpoint), options);
      });
  binder.def("forward", forward<Served>);
  binder.def("unseen", [](Served& module, Call& call, Settings& /*given*/) {
    return call.fetch(module.unseen());
  });
  binder.def("saved_tables", [](Served& module, Call& /*call*/, Settings& /*given*/) {
    nb::list tables;
    for (const TableSpec& table : module.saved) tables.append(to_python(table));
    return tables;
  });
}

void bind_sharded(nb::module_& scope) {
  using Module = ShardedEmbedding;
  Binder<Module> binder(
      scope, "ShardedEmbedding", std::type_identity<ShardedEmbeddingOptions>(),
      [](Stream& stream, const ShardedEmbeddingOptions& options, const Path& /*checkpoint*/) {
        return std::make_unique<Module>(stream, world(), options);
      });
  def_module(binder);
  binder.def("save", [](Module& module, Call& call, Settings& given) {
    call.run([&, path = given.get<Path>("checkpoint"), overwrite = given.get<bool>("overwrite")] {
      if (world().rank() != 0) return module.save(call.stream(), nullptr);
      CheckpointWriter writer(path, overwrite);
      module.save(call.stream(), &writer);
      writer.finish();
    });
  });
  binder.def("weights_digest", [](Module& module, Call& call, Settings& /*given*/) {
    std::string digest;
    call.run([&] { digest = module.weights_digest(call.stream()); });
    return digest;
  });
}

}  // namespace

void bind_modules(nb::module_& module) {
  const nb::class_<BatchContext> context(module, "BatchContext");
  bind_directory(module);
  bind_dense(module);
  bind_key_value(module);
  bind_managed_collision(module);
  bind_quantized(module);
  bind_sharded(module);
  nb::class_<CheckpointWriter>(module, "CheckpointWriter")
      .def("__init__",
           [](CheckpointWriter* self, nb::handle path, bool overwrite) {
             new (self) CheckpointWriter(path_of(path, "checkpoint"), overwrite);
           })
      .def("finish", [](CheckpointWriter& self) { without_gil([&] { self.finish(); }); })
      .def("close", [](CheckpointWriter& self) { const CheckpointWriter ended = std::move(self); });
  module.def("rank", [] { return nb::make_tuple(world().rank(), world().ranks()); });
}

}  // namespace embsim::python
