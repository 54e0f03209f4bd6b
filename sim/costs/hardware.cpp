#include "sim/costs/hardware.h"

#include "core/base/text.h"
#include "traces/toml_file.h"

namespace embsim {
namespace {

constexpr std::int64_t kVersion = 1;
constexpr const char* kHint = "`embsim pipeline --print-hardware` shows a profile";

constexpr BuiltInFile kBuiltIn[] = {
#include "hardware.inc"
};

struct Figure {
  std::string_view key;
  double Hardware::*value;
};

constexpr Figure kFigures[] = {{"memory_gb_s", &Hardware::memory_gb_s},
                               {"dense_tflops", &Hardware::dense_tflops},
                               {"lookup_ns", &Hardware::lookup_ns},
                               {"update_ns", &Hardware::update_ns},
                               {"cache_ns", &Hardware::cache_ns},
                               {"id_ns", &Hardware::id_ns},
                               {"kernel_us", &Hardware::kernel_us},
                               {"input_share", &Hardware::input_share},
                               {"collective_share", &Hardware::collective_share},
                               {"link_gb_s", &Hardware::link_gb_s},
                               {"repeat_share", &Hardware::repeat_share},
                               {"launch_us", &Hardware::launch_us},
                               {"wake_us", &Hardware::wake_us},
                               {"network_gb_s", &Hardware::network_gb_s},
                               {"network_us", &Hardware::network_us}};

double read_figure(const toml::table& root, std::string_view key) {
  const Setting setting = require(root, key, kHint);
  if ((key.ends_with("_gb_s") || key.ends_with("_tflops")) && setting.amount() < 1e-6)
    throw Error(setting.place(), "is zero, or nearly", "give a positive rate");
  if (key.ends_with("_share") && setting.amount() > 1)
    throw Error(setting.place(), "is above 1", "give a share from 0 to 1");
  return setting.amount();
}

void read_curve(const toml::table& table, CollectiveCurves& curves) {
  require_keys(table, {"op", "gpus", "latency_us", "root_us", "mib_us"});
  const auto get = [&](std::string_view key) { return require(table, key, kHint); };
  const std::pair key(get("op").choice<Collective>(),
                      static_cast<int>(get("gpus").integer(2, 4096)));
  if (!curves
           .emplace(key, CollectiveCurve{get("latency_us").amount(), get("root_us").amount(),
                                         get("mib_us").amount()})
           .second)
    throw Error(place_of(table.source()), "gives a collective again",
                "keep one for each op and number of GPUs");
}

}  // namespace

double Hardware::collective_us(Collective collective, int ranks, double bytes) const {
  auto curve = collectives.lower_bound({collective, ranks});
  if (curve != collectives.end() && curve->first.first == collective)
    return curve->second.us(bytes);
  if (curve == collectives.begin() || std::prev(curve)->first.first != collective) {
    throw Error("hardware " + in_quotes(name),
                fmt::format("has no times for {}", name_of(collective)),
                "pass --nccl with measured ones, or use one rank");
  }
  --curve;
  // All-to-all sends most of its bytes to other hosts. The others first reduce within a host.
  const double gpus = curve->first.second;
  const double hosts = std::ceil(ranks / gpus);
  const double crossing = collective == Collective::all_to_all
                              ? 1
                              : (collective == Collective::all_reduce ? 2 : 1) / gpus;
  return network_us * std::log2(hosts) +
         std::max(curve->second.us(bytes),
                  crossing * (1 - 1 / hosts) * bytes / (1000 * network_gb_s));
}

Hardware load_hardware(const std::string& name) {
  const toml::table root = parse_toml(built_in_or_file(name, kBuiltIn, "--hardware"), name, kHint);
  require_version(root, kVersion);
  std::vector<std::string_view> keys{"version", "collectives"};
  for (const Figure& figure : kFigures) keys.push_back(figure.key);
  for (const auto& [key, value] : root) choose(key.str(), keys, place_of(key.source()));

  Hardware hardware{name};
  for (const Figure& figure : kFigures) hardware.*figure.value = read_figure(root, figure.key);
  for (const toml::table* table : tables_in(root, "collectives", kHint))
    read_curve(*table, hardware.collectives);
  return hardware;
}

std::string to_toml(const Hardware& hardware) {
  std::string text = fmt::format("version = {}\n\n", kVersion);
  for (const Figure& figure : kFigures)
    text += fmt::format("{} = {:.4g}\n", figure.key, hardware.*figure.value);
  if (hardware.collectives.empty()) return text;
  text += "\ncollectives = [\n";
  for (const auto& [key, curve] : hardware.collectives) {
    text += fmt::format(
        "  {{ op = \"{}\", gpus = {}, latency_us = {:.4g}, root_us = {:.4g}, mib_us = {:.4g} }},\n",
        name_of(key.first), key.second, curve.latency_us, curve.root_us, curve.mib_us);
  }
  return text + "]\n";
}

}  // namespace embsim
