#include <nanobind/stl/function.h>
#include <nanobind/stl/unique_ptr.h>

#include <cmath>

#include "embsim/inference.h"
#include "embsim/managed_collision.h"
#include "embsim/mpi.h"
#include "embsim/sharded_embedding.h"
#include "python/bindings/call.h"
#include "python/bindings/direct.h"
#include "python/bindings/plugins.h"
#include "runtime/tables/checkpoint/local_tables.h"

namespace embsim::python {
namespace {

/// Wraps a user's function that gives the time as any number. A fraction is rounded down.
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
  explicit Held(const nb::dict& where) : SharedStream(where) { has_module = true; }
  std::unique_ptr<Module> module;
};

template <class Module, class Options>
std::unique_ptr<Module> construct(Stream& stream, const Options& options, const Path& /*file*/) {
  return std::make_unique<Module>(stream, options);
}

/// Defines the Python class of a module, each of whose methods is a `Call`.
template <class Module>
struct Binder : nb::class_<Held<Module>> {
  /// `make` builds the module without the GIL, from its options and any checkpoint.
  template <class Options>
  Binder(nb::module_& scope, const char* name,
         std::unique_ptr<Module> (*make)(Stream&, const Options&, const Path&))
      : nb::class_<Held<Module>>(scope, name) {
    const auto build = [make](const nb::dict& where, const nb::dict& given, nb::handle clock,
                              const nb::list& scores) {
      auto held = std::make_unique<Held<Module>>(where);
      auto options = Exchange(given).arguments().as<Options>();
      if constexpr (requires { options.clock; }) {
        if (!clock.is_none()) options.clock = clock_of(clock);
      }
      if constexpr (requires { options.eviction; }) options.eviction.score = score_among(scores);
      const Path file = where.contains("checkpoint") ? Exchange(where).get<Path>("checkpoint") : "";
      without_gil([&] { held->module = make(*held->stream, options, file); });
      return held;
    };
    this->def_static("make", build, nb::arg(), nb::arg(), nb::arg().none(), nb::arg());
  }

  /// Defines a method, or an overload of one, that takes `Handles` and then a dict of arguments.
  template <class... Handles, class Work>
  void method(const char* name, Work work) {
    this->def(name, [work](Held<Module>& self, Handles&... handles, const nb::dict& arguments) {
      Call call(self, arguments);
      return call.run([&] { return work(*self.module, call, handles...); });
    });
  }
};

/// Gives the call's batch with its keys, which are kept in `keys`. Offsets that are on the
/// host stay there, where the size of an unpooled output can be counted from them.
JaggedView keyed_batch(Call& call, std::vector<std::string>& keys) {
  JaggedView batch = call.batch();
  if (!call["keys"].is_null()) batch.keys = keys = call.get<std::vector<std::string>>("keys");
  batch.offsets = call.array_of(call["offsets"]).view;
  return batch;
}

template <class Module>
void forward(Module& module, Call& call) {
  std::vector<std::string> keys;
  const JaggedView batch = keyed_batch(call, keys);
  const AnyView output = call.out(call.get<DType>("output_dtype"), module.output_size(batch));
  module.forward(call.stream(), batch, output);
}

/// Does `forward` as a `DirectCall`, or gives None. A row of the output has `width` elements.
template <class Module>
nb::object forward_directly(Held<Module>& self, nb::handle given, int features, std::int64_t width,
                            nb::handle output_dtype) {
  DirectCall call(self);
  const JaggedView batch = call.batch(given, features);
  const DType dtype = call.output_dtype(output_dtype);
  if (call.is_declined()) return nb::none();
  Module& module = *self.module;
  return call.look_up(
      dtype, width, [&] { return module.output_size(batch); },
      [&](Stream& stream, AnyView output) { module.forward(stream, batch, output); });
}

/// Does the short form of `backward` as a `DirectCall`, or gives false.
template <class Module>
bool backward_directly(Held<Module>& self, nb::handle grad_output, std::int64_t width) {
  DirectCall call(self);
  const ConstAnyView gradients = call.gradients(grad_output, width);
  if (call.is_declined()) return false;
  call.run([&](Stream& stream) { self.module->backward(stream, gradients); });
  return true;
}

template <class Module>
void bind_forward(Binder<Module>& binder) {
  binder.method("forward", forward<Module>);
  binder.def("forward_directly", forward_directly<Module>, nb::arg(), nb::arg(), nb::arg(),
             nb::arg().none());
}

/// Defines the methods of `EmbeddingModule`, both with a context and in their short form.
template <class Module>
void bind_interface(Binder<Module>& binder) {
  const auto prefetch = [](Module& module, Call& call, BatchContext& context) {
    std::vector<std::string> keys;
    context = module.prefetch(call.stream(), keyed_batch(call, keys));
  };
  const auto forward_context = [](Module& module, Call& call, const BatchContext& context) {
    const AnyView output = call.out(call.get<DType>("output_dtype"), context.output_size());
    module.forward(call.stream(), context, output);
  };
  const auto backward = [](Module& module, Call& call, const auto&... context) {
    module.backward(call.stream(), context..., call.array(call["grad_output"]),
                    call.array<float>("grad_per_sample_weights"));
  };
  const auto release = [](Module& module, Call& call, const auto&... context) {
    module.release(call.stream(), context...);
  };
  binder.template method<BatchContext>("prefetch", prefetch);
  binder.template method<BatchContext>("forward", forward_context);
  binder.template method<BatchContext>("backward", backward);
  binder.template method<BatchContext>("release", release);
  bind_forward(binder);
  binder.method("backward", backward);
  binder.def("backward_directly", backward_directly<Module>, nb::arg().none(), nb::arg());
  binder.method("release", release);
  binder.method("release_all",
                [](Module& module, Call& call) { module.release_all(call.stream()); });
  binder.method("load", [](Module& module, Call& call) {
    module.load(call.stream(), Checkpoint(call.get<Path>("checkpoint")));
  });
  binder.method("train", [](Module& module, Call& call) { module.train(call.get<bool>("mode")); });
  binder.def("is_training", [](Held<Module>& self) { return self.module->is_training(); });
  binder.method("set_learning_rate", [](Module& module, Call& call) {
    module.set_learning_rate(call.get<float>("learning_rate"));
  });
  binder.method("set_step", [](Module& module, Call& call) {
    module.set_step(call.get<std::int64_t>("step"));
  });
  // The step is no `Call`, since a clock may ask for it in the middle of one.
  binder.def("step", [](Held<Module>& self) {
    const nb::gil_scoped_release released;
    const std::lock_guard turn(self.turn);
    return self.module->step();
  });
}

/// Defines a module of one rank, with the methods that all three of those share.
template <class Module, class Options>
Binder<Module> bind_trained(nb::module_& scope, const char* name) {
  Binder<Module> binder(scope, name, construct<Module, Options>);
  bind_interface(binder);
  binder.template method<CheckpointWriter>("save", [](Module& module, Call& call, auto& writer) {
    checkpoint::save_tables(call.stream(), module, call.get<std::vector<int>>("indices"), writer);
  });
  return binder;
}

Fields fetch(Call& call, const StoredTable& table) {
  return {{"weights", call.fetch(table.weights), ""},
          Field("momentum1", call.fetch(table.momentum1), "").when(!table.momentum1.empty()),
          Field("momentum2", call.fetch(table.momentum2), "").when(!table.momentum2.empty())};
}

void bind_directory(nb::module_& scope) {
  using Module = CacheDirectory;
  const auto make = [](Stream& stream, const CacheConfig& config, const Path& /*file*/) {
    return make_cache_directory(stream, config);
  };
  Binder<Module> binder(scope, "CacheDirectory", +make);
  binder.method("locate", [](Module& module, Call& call) {
    const auto ids = call.array<LinearId>("linear_indices");
    const auto lines = call.out<CacheLine>(ids.size());
    if (call.get<bool>("prefetch")) {
      module.prefetch(call.stream(), ids, lines);
    } else {
      module.locate(call.stream(), ids, lines);
    }
  });
  binder.method("release", [](Module& module, Call& /*call*/) { module.release(); });
  binder.method("counters",
                [](Module& module, Call& call) { return module.counters(call.stream()); });
}

void bind_dense(nb::module_& scope) {
  using Module = TableBatchedEmbedding;
  auto binder = bind_trained<Module, EmbeddingOptions>(scope, "TableBatchedEmbedding");
  binder.method("table", [](Module& module, Call& call) {
    module.flush(call.stream());
    return fetch(call, module.table(call.get<int>("index")));
  });
  binder.method("set_table", [](Module& module, Call& call) {
    const StoredTable values{call.array(call["weights"]), call.array<float>("momentum1"),
                             call.array<float>("momentum2")};
    module.load(call.stream(), call.get<int>("index"), values);
  });
  binder.method("counters", [](Module& module, Call& call) {
    const Fields more{{"bounds_check_warnings", module.bounds_check_warnings(call.stream()), ""}};
    return fields_of(module.cache_counters(call.stream())) + more;
  });
}

void bind_key_value(nb::module_& scope) {
  using Module = KeyValueEmbedding;
  auto binder = bind_trained<Module, KeyValueOptions>(scope, "KeyValueEmbedding");
  binder.method("evict", [](Module& module, Call& call) { return module.evict(call.stream()); });
  binder.method("counters", [](Module& module, Call& /*call*/) { return module.counters(); });
  binder.method("table", [](Module& module, Call& call) {
    KeyValueTable table = module.table(call.stream(), call.get<int>("index"));
    return fetch(call, {table.weights, table.momentum1, table.momentum2}) +
           Fields{{"ids", call.fetch(table.keys), ""},
                  {"last_seen", call.fetch(table.last_seen), ""},
                  {"counts", call.fetch(table.counts), ""}};
  });
}

void bind_managed_collision(nb::module_& scope) {
  using Module = ManagedCollisionEmbedding;
  auto binder = bind_trained<Module, ManagedCollisionOptions>(scope, "ManagedCollisionEmbedding");
  binder.method("remapped",
                [](Module& module, Call& call) { return call.fetch(module.remapped()); });
  binder.method("table", [](Module& module, Call& call) {
    const int index = call.get<int>("index");
    const Fields rows = fetch(call, module.table(call.stream(), index));
    return rows + Fields{{"ids", call.fetch(module.ids(call.stream(), index)), ""}};
  });
}

void bind_quantized(nb::module_& scope) {
  using Module = QuantizedCollection;
  const auto make = [](Stream& stream, const InferenceOptions& options, const Path& file) {
    return std::make_unique<Module>(stream, Checkpoint(file), options);
  };
  Binder<Module> binder(scope, "QuantizedCollection", +make);
  bind_forward(binder);
  binder.method("unseen", [](Module& module, Call& /*call*/) { return module.unseen(); });
  scope.def("saved_tables", [](SharedStream& shared, const nb::dict& arguments) {
    Call call(shared, arguments);
    return call.run([&] { return Checkpoint(call.get<Path>("checkpoint")).tables(); });
  });
}

void bind_sharded(nb::module_& scope) {
  using Module = ShardedEmbedding;
  const auto make = [](Stream& stream, const ShardedEmbeddingOptions& options,
                       const Path& /*file*/) {
    return std::make_unique<Module>(stream, world(), options);
  };
  Binder<Module> binder(scope, "ShardedEmbedding", +make);
  bind_interface(binder);
  binder.method("save", [](Module& module, Call& call) {
    if (world().rank() != 0) return module.save(call.stream(), nullptr);
    CheckpointWriter writer(call.get<Path>("checkpoint"), call.get<bool>("overwrite"));
    module.save(call.stream(), &writer);
    writer.finish();
  });
  binder.method("weights_digest",
                [](Module& module, Call& call) { return module.weights_digest(call.stream()); });
}

}  // namespace

void bind_modules(nb::module_& module) {
  nb::class_<BatchContext>(module, "BatchContext").def(nb::init<>());
  bind_directory(module);
  bind_dense(module);
  bind_key_value(module);
  bind_managed_collision(module);
  bind_quantized(module);
  bind_sharded(module);
  nb::class_<CheckpointWriter>(module, "CheckpointWriter")
      .def(nb::new_([](const nb::dict& arguments) {
        const Exchange given(arguments);
        return CheckpointWriter(given.get<Path>("checkpoint"), given.get<bool>("overwrite"));
      }))
      .def("finish", [](CheckpointWriter& self) { without_gil([&] { self.finish(); }); })
      .def("close", [](CheckpointWriter& self) { const CheckpointWriter ended = std::move(self); });
  module.def("rank", [] { return nb::make_tuple(world().rank(), world().ranks()); });
}

}  // namespace embsim::python
