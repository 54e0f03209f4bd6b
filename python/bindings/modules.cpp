#include <nanobind/stl/function.h>
#include <nanobind/stl/unique_ptr.h>

#include <cmath>

#include "embsim/inference.h"
#include "embsim/managed_collision.h"
#include "embsim/mpi.h"
#include "embsim/sharded_embedding.h"
#include "python/bindings/call.h"

namespace embsim::python {
namespace {

using Path = std::filesystem::path;

/// From a user's function that gives the time as any number. A fraction is rounded down.
std::function<std::int64_t()> clock_of(nb::handle given) {
  std::function<nb::object()> function;
  if (!nb::try_cast(given, function)) throw Error("clock", "is not a function");
  return [function] {
    const nb::gil_scoped_acquire gil;
    const nb::object now = function();
    std::int64_t whole = 0;
    double seconds = 0;
    if (PyIndex_Check(now.ptr()) != 0 && nb::try_cast(now, whole)) return whole;
    if (!nb::try_cast(now, seconds) || !(std::abs(seconds) < 0x1p63))
      throw Error("clock", fmt::format("{:.40} is not a time", printable(nb::repr(now).c_str())));
    return static_cast<std::int64_t>(std::floor(seconds));
  };
}

/// A module with a stream of its own.
template <class Module>
struct Held : SharedStream {
  using SharedStream::SharedStream;
  std::unique_ptr<Module> module;
};

/// A class whose methods each take a turn at the stream, and keyword arguments.
template <class Module, class Options>
class Binder {
 public:
  using Make = std::unique_ptr<Module> (*)(Stream&, const Options&, const Path& checkpoint);

  /// `make` builds the module, without the GIL.
  Binder(nb::module_& scope, const char* name, Make make = from_options) : class_(scope, name) {
    class_.def_static("make", [make](const nb::kwargs& given) {
      auto held = std::make_unique<Held<Module>>(nb::dict(given["where"]));
      auto options = setting<Options>(given["options"], "");
      if constexpr (requires { options.clock; }) {
        if (!given["clock"].is_none()) options.clock = clock_of(given["clock"]);
      }
      const Path checkpoint = given.contains("checkpoint") ? get<Path>(given, "checkpoint") : "";
      without_gil([&] { held->module = make(*held->stream, options, checkpoint); });
      return held;
    });
  }

  template <class Method>
  void def(const char* name, Method method) {
    class_.def(name, [method](Held<Module>& self, const nb::kwargs& arguments) {
      Call call(self, arguments);
      return method(*self.module, call);
    });
  }

 private:
  static std::unique_ptr<Module> from_options(Stream& stream, const Options& options,
                                              const Path& /*checkpoint*/) {
    return std::make_unique<Module>(stream, options);
  }

  nb::class_<Held<Module>> class_;
};

/// The call's batch with its keys, which are kept in `keys`. Its offsets stay on the host, where
/// the size of an unpooled output can be counted from them.
JaggedView keyed_batch(Call& call, std::vector<std::string>& keys) {
  JaggedView batch = call.batch();
  if (!call["keys"].is_none()) batch.keys = keys = call.get<std::vector<std::string>>("keys");
  batch.offsets = view_of(call["offsets"]);
  return batch;
}

template <class Module>
nb::list forward(Module& module, Call& call) {
  std::vector<std::string> keys;
  const JaggedView batch = keyed_batch(call, keys);
  const AnyView output = call.out(call.get<DType>("output_dtype"), module.output_size(batch));
  return call.run([&] { module.forward(call.stream(), batch, output); });
}

/// The interface of `EmbeddingModule`. A context of None stands for its short form.
template <class Module, class Options>
void def_module(Binder<Module, Options>& binder) {
  binder.def("forward", forward<EmbeddingModule>);
  binder.def("prefetch", [](Module& module, Call& call) {
    std::vector<std::string> keys;
    BatchContext context;
    call.run(
        [&, batch = keyed_batch(call, keys)] { context = module.prefetch(call.stream(), batch); });
    return context;
  });
  binder.def("forward_context", [](Module& module, Call& call) {
    const auto context = nb::cast<BatchContext>(call["context"]);
    const AnyView output = call.out(call.get<DType>("output_dtype"), context.output_size());
    return call.run([&] { module.forward(call.stream(), context, output); });
  });
  binder.def("backward", [](Module& module, Call& call) {
    const AnyView gradients = call.array(call["grad_output"]);
    const auto of_weights = call.array<float>("grad_per_sample_weights");
    call.run([&, context = nb::cast<BatchContext*>(call["context"])] {
      context ? module.backward(call.stream(), *context, gradients, of_weights)
              : module.backward(call.stream(), gradients, of_weights);
    });
  });
  binder.def("release", [](Module& module, Call& call) {
    call.run([&, context = nb::cast<BatchContext*>(call["context"])] {
      context ? module.release(call.stream(), *context) : module.release(call.stream());
    });
  });
  binder.def("release_all", [](Module& module, Call& call) {
    call.run([&] { module.release_all(call.stream()); });
  });
  binder.def("load", [](Module& module, Call& call) {
    const auto path = call.get<Path>("checkpoint");
    call.run([&] { module.load(call.stream(), Checkpoint(path)); });
  });
  binder.def("step", [](Module& module, Call& /*call*/) { return module.step(); });
  binder.def("set_step",
             [](Module& module, Call& call) { module.set_step(call.get<std::int64_t>("step")); });
  binder.def("is_training", [](Module& module, Call& /*call*/) { return module.is_training(); });
  binder.def("train", [](Module& module, Call& call) { module.train(call.get<bool>("mode")); });
  binder.def("set_learning_rate", [](Module& module, Call& call) {
    module.set_learning_rate(call.get<float>("learning_rate"));
  });
}

/// What the three modules of one rank share.
template <class Module, class Options>
Binder<Module, Options> bind_trained(nb::module_& scope, const char* name) {
  Binder<Module, Options> binder(scope, name);
  def_module(binder);
  binder.def("save", [](Module& module, Call& call) {
    auto& writer = nb::cast<CheckpointWriter&>(call["writer"]);
    call.run([&] { module.save(call.stream(), writer); });
  });
  return binder;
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
  Binder<Module, CacheConfig> binder(
      scope, "CacheDirectory", [](Stream& stream, const auto& config, const Path& /*checkpoint*/) {
        return make_cache_directory(stream, config);
      });
  binder.def("locate", [](Module& module, Call& call) {
    const auto ids = call.array<LinearId>("linear_indices");
    const auto lines = call.out<CacheLine>(ids.size());
    return call.run([&, inserts = call.get<bool>("prefetch")] {
      inserts ? module.prefetch(call.stream(), ids, lines)
              : module.locate(call.stream(), ids, lines);
    });
  });
  binder.def("release", [](Module& module, Call& /*call*/) { module.release(); });
  binder.def("counters", [](Module& module, Call& call) {
    return dump(Value::of(module.counters(call.stream())));
  });
}

void bind_dense(nb::module_& scope) {
  using Module = TableBatchedEmbedding;
  auto binder = bind_trained<Module, EmbeddingOptions>(scope, "TableBatchedEmbedding");
  binder.def("table", [](Module& module, Call& call) {
    call.run([&] { module.flush(call.stream()); });
    return fetch(call, module.table(call.get<int>("index")));
  });
  binder.def("set_table", [](Module& module, Call& call) {
    const StoredTable values{call.array(call["weights"]), call.array<float>("momentum1"),
                             call.array<float>("momentum2")};
    call.run([&, index = call.get<int>("index")] { module.load(call.stream(), index, values); });
  });
  binder.def("counters", [](Module& module, Call& call) {
    const Fields more{{"bounds_check_warnings", module.bounds_check_warnings(call.stream()), ""}};
    return dump(Value::of(fields_of(module.cache_counters(call.stream())) + more));
  });
}

void bind_key_value(nb::module_& scope) {
  using Module = KeyValueEmbedding;
  auto binder = bind_trained<Module, KeyValueOptions>(scope, "KeyValueEmbedding");
  binder.def("evict", [](Module& module, Call& call) {
    std::int64_t rows = 0;
    call.run([&] { rows = module.evict(call.stream()); });
    return rows;
  });
  binder.def("table", [](Module& module, Call& call) {
    KeyValueTable table;
    call.run([&, index = call.get<int>("index")] { table = module.table(call.stream(), index); });
    nb::dict arrays = fetch(call, {table.weights, table.momentum1, table.momentum2});
    arrays["ids"] = call.fetch(table.keys);
    arrays["last_seen"] = call.fetch(table.last_seen);
    arrays["counts"] = call.fetch(table.counts);
    return arrays;
  });
  binder.def("counters",
             [](Module& module, Call& /*call*/) { return dump(Value::of(module.counters())); });
}

void bind_managed_collision(nb::module_& scope) {
  using Module = ManagedCollisionEmbedding;
  auto binder = bind_trained<Module, ManagedCollisionOptions>(scope, "ManagedCollisionEmbedding");
  binder.def("remapped", [](Module& module, Call& call) { return call.fetch(module.remapped()); });
  binder.def("table", [](Module& module, Call& call) {
    StoredTable table;
    std::vector<RawId> ids;
    call.run([&, index = call.get<int>("index")] {
      table = module.table(call.stream(), index);
      ids = module.ids(call.stream(), index);
    });
    nb::dict arrays = fetch(call, table);
    arrays["ids"] = call.fetch(ids);
    return arrays;
  });
}

void bind_quantized(nb::module_& scope) {
  struct Module : QuantizedCollection {
    Module(Stream& stream, const Checkpoint& checkpoint, const InferenceOptions& options)
        : QuantizedCollection(stream, checkpoint, options), saved(checkpoint.tables()) {}
    std::vector<TableSpec> saved;
  };
  Binder<Module, InferenceOptions> binder(
      scope, "QuantizedCollection",
      [](Stream& stream, const auto& options, const Path& checkpoint) {
        return std::make_unique<Module>(stream, Checkpoint(checkpoint), options);
      });
  binder.def("forward", forward<QuantizedCollection>);
  binder.def("unseen", [](Module& module, Call& /*call*/) { return module.unseen(); });
  binder.def("saved_tables",
             [](Module& module, Call& /*call*/) { return dump(Value::of(module.saved)); });
}

void bind_sharded(nb::module_& scope) {
  using Module = ShardedEmbedding;
  Binder<Module, ShardedEmbeddingOptions> binder(
      scope, "ShardedEmbedding",
      [](Stream& stream, const auto& options, const Path& /*checkpoint*/) {
        return std::make_unique<Module>(stream, world(), options);
      });
  def_module(binder);
  binder.def("save", [](Module& module, Call& call) {
    call.run([&, path = call.get<Path>("checkpoint"), overwrite = call.get<bool>("overwrite")] {
      if (world().rank() != 0) return module.save(call.stream(), nullptr);
      CheckpointWriter writer(path, overwrite);
      module.save(call.stream(), &writer);
      writer.finish();
    });
  });
  binder.def("weights_digest", [](Module& module, Call& call) {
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
           [](CheckpointWriter* self, const nb::kwargs& given) {
             new (self)
                 CheckpointWriter(get<Path>(given, "checkpoint"), get<bool>(given, "overwrite"));
           })
      .def("finish", [](CheckpointWriter& self) { without_gil([&] { self.finish(); }); })
      .def("close", [](CheckpointWriter& self) { const CheckpointWriter ended = std::move(self); });
  module.def("rank", [] { return nb::make_tuple(world().rank(), world().ranks()); });
}

}  // namespace embsim::python
