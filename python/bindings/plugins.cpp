#include "python/bindings/plugins.h"

#include <nanobind/stl/function.h>

#include <cstring>

namespace embsim::python {
namespace {

/// The methods of one object of a user's class. It holds the GIL from the start of a batch to its
/// end, since taking it for each call would cost more than the call.
template <class Interface>
class PythonObject : public Interface {
 public:
  /// `plugin` is a `_policies.Plugin`.
  PythonObject(nb::handle plugin, std::int64_t rows) : plugin_(plugin) {
    const nb::gil_scoped_acquire gil;
    methods_ = nb::tuple(call(plugin_.attr("methods"), rows));
  }
  PythonObject(const PythonObject&) = delete;
  PythonObject& operator=(const PythonObject&) = delete;
  ~PythonObject() override {
    const nb::gil_scoped_acquire gil;
    methods_.reset();
  }

  void begin_batch(CacheKey /*key_bound*/) override { gil_.emplace(); }
  void end_batch() noexcept override { gil_.reset(); }

 protected:
  /// The method at that place of `_policies.METHODS`, or None if it is optional and absent.
  nb::handle method(int place) const { return PyTuple_GetItem(methods_.ptr(), place); }

  /// Calls a function. Its exception is left with the plugin, for the package to raise again.
  template <class... Arguments>
  nb::object call(nb::handle function, Arguments... arguments) const {
    try {
      return function(arguments...);
    } catch (const nb::python_error& error) {
      plugin_.attr("raised") = error.value();
      throw std::runtime_error(fmt::format("raised {}", nb::repr(error.value()).c_str()));
    }
  }

  /// Calls a method that answers yes or no. An absent one says yes.
  template <class... Keys>
  bool ask(int place, Keys... keys) const {
    if (method(place).is_none()) return true;
    const nb::object answer = call(method(place), keys...);
    if (PyBool_Check(answer.ptr())) return answer.is(Py_True);
    if (answer.is_none()) {
      throw std::logic_error(fmt::format(
          "{}() gave None, and not true or false",
          nb::str(nb::getattr(method(place), "__name__", nb::str("a method"))).c_str()));
    }
    return call(nb::handle(reinterpret_cast<PyObject*>(&PyBool_Type)), answer).is(Py_True);
  }

 private:
  nb::handle plugin_;
  nb::object methods_;
  std::optional<nb::gil_scoped_acquire> gil_;
};

class PythonLookupPolicy final : public PythonObject<LookupPolicy> {
 public:
  using PythonObject::PythonObject;

  bool hit(CacheKey key) override { return ask(kHit, key); }
  bool admit(CacheKey key) override { return ask(kAdmit, key); }
  void insert(CacheKey key) override { call(method(kInsert), key); }

  CacheKey evict() override {
    const nb::object given = call(method(kEvict));
    CacheKey key = 0;
    if (!nb::try_cast(given, key)) {
      throw std::logic_error(
          fmt::format("evict() gave {}, which is not a key", nb::repr(given).c_str()));
    }
    return key;
  }

 private:
  enum Place : std::uint8_t { kHit, kEvict, kInsert, kAdmit };
};

class PythonBatchPolicy final : public PythonObject<BatchPolicy> {
 public:
  using PythonObject::PythonObject;

  /// The package's wrapper of `update` takes and gives the bytes of arrays.
  std::vector<CacheKey> update(std::span<const CacheKey> keys,
                               std::span<const std::uint8_t> hits) override {
    const nb::bytes given(call(method(0), nb::bytes(keys.data(), keys.size_bytes()),
                               nb::bytes(hits.data(), hits.size_bytes())));
    std::vector<CacheKey> leaving(given.size() / sizeof(CacheKey));
    if (!leaving.empty()) std::memcpy(leaving.data(), given.data(), given.size());
    return leaving;
  }
};

class PythonAdmissionRule final : public PythonObject<AdmissionRule> {
 public:
  using PythonObject::PythonObject;

  void record(CacheKey key) override { call(method(kRecord), key); }
  bool admit(CacheKey key) override { return ask(kAdmit, key); }
  bool prefer(CacheKey key, CacheKey victim) override { return ask(kPrefer, key, victim); }

 private:
  enum Place : std::uint8_t { kRecord, kAdmit, kPrefer };
};

template <class Object>
auto factory_of(nb::handle plugin) {
  return [plugin](std::int64_t rows) { return std::make_unique<Object>(plugin, rows); };
}

}  // namespace

Plugins plugins_of(const nb::list& plugins) {
  Plugins all;
  for (const nb::handle plugin : plugins) {
    const std::string name = text_of(plugin.attr("name"), "policy");
    const auto kind = nb::cast<std::string>(plugin.attr("kind"));
    if (kind == "lookup") all.lookup_policies[name] = factory_of<PythonLookupPolicy>(plugin);
    if (kind == "batch") all.batch_policies[name] = factory_of<PythonBatchPolicy>(plugin);
    if (kind == "admission") all.admission_rules[name] = factory_of<PythonAdmissionRule>(plugin);
  }
  return all;
}

EvictionScore score_among(const nb::list& plugins) {
  using Function = std::function<nb::bytes(nb::bytes, nb::bytes, nb::bytes, std::int64_t)>;
  for (const nb::handle plugin : plugins) {
    if (nb::cast<std::string>(plugin.attr("kind")) != "score") continue;
    return [function = nb::cast<Function>(plugin)](const RowUsage& rows) {
      const nb::gil_scoped_acquire gil;
      const auto bytes_of = [](std::span<const std::int64_t> values) {
        return nb::bytes(values.data(), values.size_bytes());
      };
      const nb::bytes given =
          function(bytes_of(rows.keys), bytes_of(rows.last_seen), bytes_of(rows.counts), rows.now);
      std::vector<double> scores(given.size() / sizeof(double));
      if (!scores.empty()) std::memcpy(scores.data(), given.data(), given.size());
      return scores;
    };
  }
  return {};
}

}  // namespace embsim::python
