#include "experiments/torchrec_snippet.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

#include "core/base/text.h"
#include "runtime/sharding/torchrec_plan.h"

namespace embsim {
namespace {

constexpr const char* kImports = R"(from torchrec.distributed import sharding_plan, types
from torchrec.distributed.planner import ParameterConstraints
from torchrec.distributed.types import CacheParams, KeyValueParams
from fbgemm_gpu.split_embedding_configs import EmbOptimType
)";

/// TorchRec's own functions, such as `table_row_wise`, cannot say every kernel, cache and width.
constexpr const char* kShards = R"(
def shards(name, ranks, slices=1, heights=None, widths=None):
    def cut(total, parts, sizes):
        sizes = sizes or [-(-total // parts)] * parts
        starts = [min(total, sum(sizes[:part])) for part in range(parts + 1)]
        return [(start, end - start) for start, end in zip(starts, starts[1:])]
    def generate(table, local_size, world_size, device, sharder):
        rows = cut(table.shape[0], len(ranks) // slices, heights)
        boxes = [([r, c], [h, w]) for c, w in cut(table.shape[1], slices, widths) for r, h in rows]
        places = [sharding_plan.placement(device, rank, local_size) for rank in ranks]
        parts = [types.ShardMetadata(*box, place) for box, place in zip(boxes, places)]
        own = constraints[name]
        return types.ParameterSharding(
            *own.sharding_types, *own.compute_kernels, list(ranks),
            types.EnumerableShardingSpec(parts), own.cache_params,
            key_value_params=own.key_value_params)
    return generate

)";

/// A JSON string is a Python one.
std::string as_python(const std::string& text) { return nlohmann::json(text).dump(); }

/// Writes `name: function(arguments)` as an entry of a dict. Where a line would pass 100 columns,
/// it breaks after the bracket or a comma. The `first` argument is kept whole, since it may be a
/// name. One of the `others` that starts with a newline starts a line.
std::string dict_entry(const std::string& name, std::string_view function, const std::string& first,
                       const std::string& others) {
  constexpr std::size_t kWidth = 100;
  std::string text = fmt::format("    {}:", name);
  const auto append = [&](std::string_view gap, const std::string& piece) {
    const std::size_t column = text.size() - (text.rfind('\n') + 1);
    const bool breaks = piece.starts_with('\n') || column + gap.size() + piece.size() >= kWidth;
    text += fmt::format("{}{}", breaks ? "\n        " : gap,
                        piece.substr(piece.starts_with('\n') ? 1 : 0));
  };
  append(" ", fmt::format("{}(", function));
  append("", first);
  for (const std::string& piece : std::vector<std::string>(absl::StrSplit(others + ")", ", "))) {
    text += ',';
    append(" ", piece);
  }
  return text + ",\n";
}

std::string fused_params(const ShardingPlan& plan) {
  std::vector<std::string> params;
  const std::vector<Tbe> tbes = plan.tbes();
  if (plan.grouping == ShardingPlan::Grouping::one_per_table) {
    params.emplace_back(R"("use_one_tbe_per_table": True)");
  } else if (tbes.size() == 1 && !plan.tables[0].is_key_value() &&
             plan.load_factor_of(tbes[0]) > 0) {
    params.push_back(fmt::format(R"("cache_load_factor": {})", plan.load_factor_of(tbes[0])));
  }
  if (plan.prefetch_pipeline) params.emplace_back(R"("prefetch_pipeline": True)");
  std::string text = fmt::format("fused_params = {{{}}}\n", joined(params));
  if (plan.optimizer)
    text += fmt::format("fused_params[\"optimizer\"] = EmbOptimType(\"{}\")\n",
                        name_of(*plan.optimizer));
  return text;
}

std::string codecs(const CommDtypes& comm) {
  if (comm.forward == CommDtype::fp32 && comm.backward == CommDtype::fp32) return {};
  const auto upper = [](CommDtype type) {
    return absl::AsciiStrToUpper(std::string(name_of(type)));
  };
  return fmt::format(
      "\nfrom torchrec.distributed import fbgemm_qcomm_codec as qcomm\n"
      "qcomm_codecs_registry = qcomm.get_qcomm_codecs_registry(\n"
      "    qcomm.QCommsConfig(qcomm.CommType.{}, qcomm.CommType.{}))\n",
      upper(comm.forward), upper(comm.backward));
}

/// A table's entry in `constraints`.
std::string constraint(const ShardingPlan& plan, int t, const std::vector<double>& pooling) {
  const ShardedTable& table = plan.tables[t];
  const std::string sharding =
      fmt::format(R"(["{}"])", kTorchRecShardings[static_cast<int>(table.sharding)]);
  std::string arguments = fmt::format(R"(["{}"], pooling_factors=[{:.6}])",
                                      compute_kernel_of(table), fmt::join(pooling, ", "));
  std::vector<std::string> more;
  if (splits_columns(table.sharding))
    more.push_back(fmt::format("min_partition={}", plan.shards_of(t).front().dim));
  std::vector<std::string> sizes;
  if (table.max_l1_cache_size)
    sizes.push_back(fmt::format("max_l1_cache_size={}", *table.max_l1_cache_size));
  if (table.l2_cache_size)
    sizes.push_back(fmt::format("l2_cache_size={:.0f}", std::ceil(*table.l2_cache_size)));
  if (!sizes.empty()) {
    more.push_back(fmt::format("key_value_params=KeyValueParams({})", joined(sizes)));
  } else if (table.spec.placement == Placement::cached) {
    more.push_back(fmt::format("cache_params=CacheParams(load_factor={}{})",
                               table.load_factor.value_or(ShardingPlan::kDefaultLoadFactor),
                               plan.prefetch_pipeline ? ", prefetch_pipeline=True" : ""));
  }
  for (const std::string& argument : more) arguments += ", \n" + argument;
  return dict_entry(as_python(table.spec.name), "ParameterConstraints", sharding, arguments);
}

std::string python_ranks(const std::vector<int>& ranks) {
  std::vector<int> run(ranks.size());
  std::iota(run.begin(), run.end(), ranks.front());
  return ranks.size() > 2 && ranks == run
             ? fmt::format("range({}, {})", ranks.front(), ranks.back() + 1)
             : fmt::format("[{}]", joined(ranks));
}

/// A table's entry in `per_param_sharding`.
std::string sharding_entry(const ShardedTable& table) {
  const std::string name = as_python(table.spec.name);
  if (table.sharding == Sharding::data_parallel)
    return fmt::format("    {}: sharding_plan.data_parallel(),\n", name);
  std::string arguments = python_ranks(table.ranks);
  if (table.column_slices() > 1) arguments += fmt::format(", slices={}", table.column_slices());
  std::vector<std::int64_t> heights;
  bool are_even = true;
  for (int block = 0; block < table.row_blocks(); ++block) {
    heights.push_back(table.rows_of(block).count);
    are_even &= heights.back() == RowRange::block(table.spec.rows, block, table.row_blocks()).count;
  }
  if (!are_even) arguments += fmt::format(", heights=[{}]", joined(heights));
  const std::vector<int>& widths = table.column_sizes;
  if (std::ranges::adjacent_find(widths, std::not_equal_to()) != widths.end())
    arguments += fmt::format(", widths=[{}]", joined(widths));
  return dict_entry(name, "shards", name, arguments);
}

}  // namespace

std::string torchrec_snippet(const ShardingPlan& plan, const std::vector<TablePlan>& tables) {
  std::string text = fmt::format("{}\n{}constraints = {{\n", kImports, fused_params(plan));
  for (int t = 0; t < std::ssize(tables); ++t)
    text += constraint(plan, t, tables[t].pooling_factors);
  text += "}\n" + codecs(plan.comm) + kShards;
  text += fmt::format("per_param_sharding = {{  # For world_size={} and local_size={}.\n",
                      plan.ranks, plan.ranks_per_host);
  for (const ShardedTable& table : plan.tables) text += sharding_entry(table);
  return text + "}\n";
}

}  // namespace embsim
