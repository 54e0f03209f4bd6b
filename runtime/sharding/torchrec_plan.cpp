#include "runtime/sharding/torchrec_plan.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <array>
#include <cmath>

#include "core/base/fields.h"
#include "core/base/text.h"
#include "runtime/sharding/plan_checks.h"

namespace embsim {
namespace {

/// One of TorchRec's `EmbeddingComputeKernel`s.
struct Kernel {
  std::string_view name;
  Placement placement;
  std::optional<Store> store{};
};
constexpr auto kKernels = std::to_array<Kernel>({
    {"fused", Placement::device},  // The first three are in the order of `Placement`.
    {"fused_uvm", Placement::host},
    {"fused_uvm_caching", Placement::cached},
    {"dense", Placement::device},
    {"fused_triton", Placement::device},
    {"key_value", Placement::cached, Store::rocksdb},
    {"dram_virtual_table", Placement::cached, Store::dram},
    {"ssd_virtual_table", Placement::cached, Store::rocksdb},
    {"dram_ssd_virtual_table", Placement::cached, Store::dram_ssd},
    {"quant", Placement::device},
    {"quant_uvm", Placement::host},
    {"quant_uvm_caching", Placement::cached},
});

/// The value under TorchRec's name for it, or else under the short name.
std::optional<Value> either(const Value& entry, std::string_view key, std::string_view brief) {
  return entry.find(entry.has(brief) ? brief : key);
}

/// TorchRec's `ShardMetadata`. Each pair counts rows, and then columns.
struct ShardBox {
  explicit ShardBox(const Value& shard) {
    const std::vector<Value> parts = shard.is_object()
                                         ? std::vector{shard["shard_offsets"], shard["shard_sizes"]}
                                         : shard.items();
    const auto is_pair = [](const Value& part) { return part.items().size() == 2; };
    if (parts.size() != 2 || !std::ranges::all_of(parts, is_pair))
      throw shard.error("is not a first row and column, with a height and a width");
    parts[0].read(offsets, {0, 0x1p63L - 1});
    parts[1].read(sizes, {0, 0x1p63L - 1});
    if (!shard.is_object() || !shard.has("placement")) return;
    const std::vector<std::string> place = absl::StrSplit(shard["placement"].text(), "cuda:");
    if (int index = 0; place.size() == 2 && absl::SimpleAtoi(place[1], &index)) gpu = index;
  }

  std::uint64_t end(int axis) const { return offsets[axis] + sizes[axis]; }

  std::vector<std::uint64_t> offsets, sizes;
  std::optional<int> gpu;  ///< The number of the shard's GPU on its host.
};

/// TorchRec's `ParameterSharding`.
struct Entry {
  Entry(std::string table, Value given, const Value& type)
      : name(std::move(table)),
        value(std::move(given)),
        sharding(parse_sharding(type.text(), type.place())) {
    value.read_key("ranks", ranks, {0, ShardingPlan::kMostRanks - 1.0L});
    if (sharding == Sharding::data_parallel) return;
    for (const Value& shard : value["shards"].items()) shards.emplace_back(shard);
    if (shards.empty() || shards.size() != ranks.size())
      throw value.error(fmt::format("has {} and {}", pluralize(std::ssize(shards), "shard"),
                                    pluralize(std::ssize(ranks), "rank")),
                        "give the rank of each shard");
  }

  /// Whether `ranks` lists every rank of the job.
  bool spans_job() const {
    return !ranks.empty() &&
           (sharding == Sharding::row_wise || sharding == Sharding::data_parallel);
  }

  /// The shards of the first slice of columns.
  int row_blocks() const {
    const auto is_first = [&](const ShardBox& box) {
      return box.offsets[1] == shards[0].offsets[1];
    };
    return static_cast<int>(std::ranges::count_if(shards, is_first));
  }

  std::string name;
  Value value;
  Sharding sharding;
  std::vector<int> ranks;
  std::vector<ShardBox> shards;
};

void find_entries(const Value& group, std::vector<Entry>& entries) {
  for (const auto& [name, member] : group.entries()) {
    const auto type = either(member, "sharding_type", "type");
    if (!type || type->is_object()) {
      find_entries(member, entries);
      continue;
    }
    if (std::ranges::count(entries, name, &Entry::name) > 0)
      throw member.error("names a table again", "give the tables of all modules different names");
    entries.emplace_back(name, member, *type);
  }
}

/// The ranks of a host that the shards imply. TorchRec spreads a table-row-wise table over exactly
/// one host, and puts rank r on GPU r modulo the host's size.
int host_size_of(const std::vector<Entry>& entries, int usual) {
  std::vector<std::pair<int, int>> gpus;
  for (const Entry& entry : entries) {
    if (entry.sharding == Sharding::table_row_wise || entry.sharding == Sharding::grid)
      return entry.row_blocks();
    for (std::size_t s = 0; s < entry.shards.size(); ++s) {
      if (const auto gpu = entry.shards[s].gpu) gpus.emplace_back(entry.ranks[s], *gpu);
    }
  }
  const auto explains_all = [&](int size) {
    return std::ranges::all_of(gpus, [&](const auto& of) { return of.first % size == of.second; });
  };
  if (explains_all(usual)) return usual;
  for (int size = 1; size <= ShardingPlan::kMostRanks; ++size) {
    if (explains_all(size)) return size;
  }
  return usual;
}

void read_job(const std::vector<Entry>& entries, const ShardingOptions& options, int host_size,
              ShardingPlan& plan) {
  host_size = options.ranks_per_host.value_or(host_size_of(entries, host_size));
  int named = 1;
  for (const Entry& entry : entries) {
    for (const int rank : entry.ranks) named = std::max(named, rank + 1);
  }
  // The last ranks of a host may happen to hold no shard.
  if (named > host_size && std::ranges::none_of(entries, &Entry::spans_job))
    named = ceil_div(named, host_size) * host_size;
  plan.ranks = options.ranks.value_or(named);
  plan.ranks_per_host = std::min(host_size, plan.ranks);
  for (const Entry& entry : entries) {
    if (const std::int64_t spanned = std::ssize(entry.ranks);
        entry.spans_job() && spanned != plan.ranks)
      throw entry.value.error(fmt::format("spans a job of {}, but there are {}",
                                          pluralize(spanned, "rank"), plan.ranks),
                              kOtherRanks);
  }
}

/// Sets the sizes of a table's blocks and slices, unless they are the even ones.
void read_shards(const Entry& entry, ShardedTable& table) {
  const std::vector<ShardBox>& shards = entry.shards;
  const int blocks = entry.row_blocks();
  bool is_tiled = std::ssize(shards) % blocks == 0 &&
                  (splits_rows(table.sharding) || blocks == 1) &&
                  (splits_columns(table.sharding) || blocks == std::ssize(shards));
  for (int s = 0; s < std::ssize(shards); ++s) {
    const int block = s % blocks;
    is_tiled &= shards[s].offsets[0] == (block == 0 ? 0 : shards[s - 1].end(0)) &&
                shards[s].offsets[1] == (s < blocks ? 0 : shards[s - blocks].end(1)) &&
                shards[s].sizes[0] == shards[block].sizes[0] &&
                shards[s].sizes[1] == shards[s - block].sizes[1] && shards[s].sizes[1] > 0;
  }
  if (!is_tiled)
    throw entry.value["shards"].error(
        fmt::format("do not cover a table as {} does",
                    kTorchRecShardings[static_cast<int>(table.sharding)]),
        "list them without gaps, by column and then by row, as TorchRec does");
  require_shape(entry.value, table.spec, shards.back().end(0), shards.back().end(1));

  std::vector<int> widths;
  for (std::size_t s = 0; s < shards.size(); s += blocks)
    widths.push_back(static_cast<int>(shards[s].sizes[1]));
  if (table.sharding == Sharding::grid ||
      std::ranges::count(widths, widths[0]) < std::ssize(widths))
    table.column_sizes = widths;
  std::vector<std::int64_t> heights;
  bool are_even = true;
  for (int block = 0; block < blocks; ++block) {
    heights.push_back(static_cast<std::int64_t>(shards[block].sizes[0]));
    are_even &= heights.back() == table.rows_of(block).count;
  }
  if (!are_even) table.row_sizes = heights;
}

void read_cache(const Value& entry, ShardingPlan& plan, ShardedTable& table) {
  const auto cache = entry.find("cache_params");
  if (cache && cache->has("prefetch_pipeline"))
    plan.prefetch_pipeline |= (*cache)["prefetch_pipeline"].as<bool>();
  if (!table.is_key_value()) {
    entry.read_key("lf", table.load_factor, kLoadFactors);
    if (cache) cache->read_key("load_factor", table.load_factor, kLoadFactors);
  } else if (const auto params = entry.find("key_value_params")) {
    params->read_key("max_l1_cache_size", table.max_l1_cache_size, {1});
    if (uses_ssd(table.store.value_or(Store::dram)))
      params->read_key("l2_cache_size", table.l2_cache_size, {0, 0x1p30L});
    if (table.l2_cache_size == 0) table.l2_cache_size.reset();  // FBGEMM's default.
    if (table.l2_cache_size) table.store = Store::dram_ssd;
  }
}

void read_table(const Entry& entry, ShardingPlan& plan) {
  ShardedTable& table = table_named(entry.name, entry.value, plan);
  table.sharding = entry.sharding;
  table.sharding_is_given = true;
  if (const auto ranks = entry.value.find("ranks")) read_ranks(*ranks, plan, table);
  if (table.sharding == Sharding::grid && entry.row_blocks() != plan.ranks_per_host)
    throw entry.value.error(fmt::format("is for hosts of {}, but these have {}",
                                        pluralize(entry.row_blocks(), "rank"), plan.ranks_per_host),
                            "leave out `ranks_per_host`");
  if (!entry.shards.empty()) read_shards(entry, table);
  read_compute_kernel(entry.value[entry.value.has("kernel") ? "kernel" : "compute_kernel"], table);
  if (table.spec.placement == Placement::cached && table.sharding != Sharding::data_parallel)
    read_cache(entry.value, plan, table);
}

}  // namespace

void read_torchrec_plan(const Value& root, const ShardingOptions& options, int host_size,
                        ShardingPlan& plan) {
  std::vector<Entry> entries;
  find_entries(root, entries);
  read_job(entries, options, host_size, plan);
  for (const Entry& entry : entries) read_table(entry, plan);
  for (const ShardedTable& table : plan.tables) {
    if (std::ranges::count(entries, table.spec.name, &Entry::name) == 0)
      throw root.error("has no table " + in_quotes(table.spec.name),
                       "give the plan of the whole model, with all its modules");
  }
}

void read_compute_kernel(const Value& name, ShardedTable& table) {
  std::array<std::string_view, kKernels.size()> names;
  std::ranges::transform(kKernels, names.begin(), &Kernel::name);
  const Kernel& kernel = kKernels[choose(name.text(), names, name.place())];
  table.spec.placement = kernel.placement;
  table.store = kernel.store;
}

// TorchRec trains no table with `dram_ssd_virtual_table`, but its other two kernels on an SSD keep
// an LRU cache of `l2_cache_size` in DRAM. A DRAM without a limit never needs its SSD.
std::string_view compute_kernel_of(const ShardedTable& table) {
  if (table.sharding == Sharding::data_parallel) return "dense";
  if (!table.is_key_value()) return kKernels[static_cast<int>(table.spec.placement)].name;
  if (table.store != Store::rocksdb && !table.l2_cache_size) return "dram_virtual_table";
  return table.spec.module == Module::kv ? "ssd_virtual_table" : "key_value";
}

void size_key_value_caches(ShardingPlan& plan) {
  const ShardingPlan given = plan;
  for (const Tbe& tbe : given.tbes()) {
    const Shard& first = tbe.shards.front();
    const ShardedTable& any = given.tables[first.table];
    const auto has_factor = [&](const Shard& shard) {
      return given.tables[shard.table].load_factor.has_value();
    };
    if (!any.is_key_value() || std::ranges::none_of(tbe.shards, has_factor)) continue;
    double bytes = 0;
    for (const Shard& shard : tbe.shards)
      bytes += static_cast<double>(shard.rows) * shard.dim * size_of(any.spec.dtype);
    const auto mib = static_cast<std::int64_t>(
        std::clamp(bytes * given.load_factor_of(tbe) / (1 << 20), 1.0, 0x1p62));
    for (const Shard& shard : tbe.shards) {
      ShardedTable& table = plan.tables[shard.table];
      table.max_l1_cache_size = std::min(table.max_l1_cache_size.value_or(mib), mib);
      table.load_factor.reset();
    }
  }
}

std::string_view key_value_objection(const ShardedTable& table) {
  const TableSpec& spec = table.spec;
  if (spec.module == Module::mch || spec.module == Module::hash)
    return "has managed collision, so TorchRec cannot give it a store";
  if (spec.quantization != Quantization::none || spec.dtype == DType::bf16)
    return "is quantised or in bf16, so TorchRec cannot give it a store";
  if (table.sharding == Sharding::data_parallel)
    return "is data-parallel, so TorchRec cannot give it a store";
  const auto is_aligned = [](int width) { return width % 4 == 0; };
  if (table.column_sizes.empty() ? !is_aligned(spec.dim / table.column_slices())
                                 : !std::ranges::all_of(table.column_sizes, is_aligned))
    return "has shards that are not a multiple of 4 wide, so TorchRec cannot give it a store";
  return {};
}

std::string_view torchrec_objection(const ShardingPlan& plan, const ShardedTable& table) {
  using enum Sharding;
  const TableSpec& spec = table.spec;
  const bool by_host = table.sharding == table_row_wise || table.sharding == grid;
  const bool has_map = spec.module == Module::mch || spec.module == Module::hash;
  if ((spec.is_virtual() || has_map) && table.sharding != row_wise)
    return "is virtual or has managed collision, so TorchRec can only shard it row-wise";
  if (spec.pooling == Pooling::none && (by_host || table.sharding == table_column_wise))
    return "is unpooled, so TorchRec cannot shard it by host";
  if (by_host && plan.ranks % plan.ranks_per_host != 0)
    return "is sharded by host, which TorchRec can only do if all hosts are full";
  if (table.sharding == row_wise &&
      (std::ssize(table.ranks) != plan.ranks || !std::ranges::is_sorted(table.ranks)))
    return "is row-wise over other ranks than all of them in order, which TorchRec cannot do";
  if (table.is_key_value() && !key_value_objection(table).empty())
    return key_value_objection(table);
  if (spec.module != Module::kv && compute_kernel_of(table) == "dram_virtual_table")
    return "has its store in DRAM alone, which TorchRec has only for virtual tables";
  if (table.l2_cache_size && *table.l2_cache_size != std::ceil(*table.l2_cache_size))
    return "has an l2_cache_size that is rounded up for TorchRec, which takes whole GiB";
  if (!table.row_sizes.empty())
    return "has uneven blocks of rows, but in training TorchRec routes ids by even ones";
  return {};
}

}  // namespace embsim
