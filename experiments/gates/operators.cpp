#include <algorithm>

#include "check/registry.h"
#include "core/base/text.h"
#include "embsim/postproc.h"
#include "embsim/quantize.h"
#include "experiments/gates/gates.h"

// The gates of single operators.

namespace embsim::gates {
namespace {

constexpr const char* kBackward = "tbe_backward/exact_row_wise_adagrad";

WorkloadShape with(WorkloadShape shape, const std::function<void(WorkloadShape&)>& change) {
  change(shape);
  return shape;
}

double sector_use(const ptx::KernelCounts& counts) {
  return std::min(counts.loads.sector_use(), counts.stores.sector_use());
}

double bytes_over_least(const Bench::Run& run) {
  const ptx::KernelCounts all = run.total();
  return static_cast<double>(all.loads.sectors + all.stores.sectors + all.atomics) *
         ptx::kSectorBytes / run.least_bytes;
}

void expansion(Bench& bench) {
  Arena arena(bench.stream, generate_workload(kOneTable));
  BackendBatch distinct(bench.stream.backend());
  deduplicate_bags(bench.stream, arena.batches.front().jagged, distinct);
  const std::vector dims{kOneTable.dim};
  const Expansion expansion{distinct.shape, distinct.inverse_indices.view(), dims};
  const View pooled = arena.array<float>(distinct.shape.bags() * kOneTable.dim);
  const View whole = arena.array<float>(kOneTable.batch_size * kOneTable.dim);
  const Bench::Run run = bench.count(
      "expand_pooled", 0, [&] { expand_pooled(bench.stream, expansion, pooled, whole); });
  bench.at_most("expand: instructions a float",
                ptx::kLanes * static_cast<double>(run.total().instructions) / whole.size(), 15);
  bench.at_least("expand: load width", bench.load_width(run.main_kernel()), 16);
  bench.at_least("expand: store width", run.total().stores.usual_width(), 16);
}

}  // namespace

void forward(Bench& bench) {
  const Bench::Run run = bench.count("tbe_forward", kOneTable, 0);
  const MachineCode code = bench.machine_code(run.main_kernel());
  bench.at_least("forward: sector use", run.total().loads.sector_use(), 0.95);
  bench.at_least("forward: 16-byte loads in flight", code.wide_loads_in_flight, 4);
  bench.at_most("forward: registers", code.registers, 64);

  const WorkloadShape single{.tables = 1, .rows = 50'000, .batch_size = 20'000, .bag = 1};
  bench.at_most("forward, bags of 1: trips",
                bench.count("tbe_forward", single, 0).total().longest_chain, 5);
}

void quantized(Bench& bench) {
  const WorkloadShape shape{.tables = 1, .rows = 20'000, .batch_size = 1000, .batches = 1};
  Arena arena(bench.stream, generate_workload(shape));
  const TableView rows{arena.array<float>(shape.rows * shape.dim), shape.dim};
  const View pooled = arena.array<float>(shape.batch_size * shape.dim);
  for (const int bits : {8, 4, 2}) {
    const Bench::Run lookup =
        bench.count(fmt::format("tbe_forward_quantized/int{}", bits), shape, 0);
    std::string name = fmt::format("quantised forward, int{}: ", bits);
    bench.at_least(name + "sector use", lookup.total().loads.sector_use(), 0.75);
    bench.at_least(name + "row load width", bench.load_width(lookup.main_kernel()), 16);
    bench.at_most(name + "trips", lookup.total().longest_chain, 15);

    const RowFormat format{bits};
    const View out = arena.array<std::uint8_t>(shape.rows * format.row_bytes(shape.dim));
    const auto quantize = [&] { quantize_rows(bench.stream, rows, format, out); };
    const ptx::KernelCounts counts = bench.count("quantize_rows", 0, quantize).total();
    name = fmt::format("quantising, int{}: ", bits);
    bench.at_least(name + "sector use of loads", counts.loads.sector_use(), 0.9);
    bench.at_least(name + "sector use of stores", counts.stores.sector_use(), 0.8);

    double worst = 1;
    for (const RowFormat other : {RowFormat{bits, RowLayout::fused}, {bits, RowLayout::tbe, 16}}) {
      const std::vector<TableView> tables{
          {arena.array<std::uint8_t>(shape.rows * other.row_bytes(shape.dim)), shape.dim, other}};
      const auto pool = [&] {
        tbe_forward(bench.stream, {tables, {}, arena.batches.front().jagged}, pooled);
      };
      worst = std::min(worst, bench.count("tbe_forward", 0, pool).total().loads.sector_use());
    }
    bench.at_least(fmt::format("quantised forward, int{}: sector use, fused or padded", bits),
                   worst, 0.75);
  }
}

void backward(Bench& bench) {
  const Bench::Run usual = bench.count(kBackward, kOneTable, 0);
  bench.at_least("backward: row load width", bench.load_width(usual.main_kernel()), 16);
  bench.at_most("backward, D = 128: bytes over the least", bytes_over_least(usual), 3);

  const WorkloadShape wide{1, 200'000, 512, DType::fp16, Pooling::sum, 1300, 20, 1.05, 1};
  bench.at_most("backward, D = 512: bytes over the least",
                bytes_over_least(bench.count(kBackward, wide, 0)), 3);

  const WorkloadShape narrow = with(kOneTable, [](WorkloadShape& shape) {
    shape.dim = 32;
    shape.batches = 1;
  });
  const double distinct = generate_workload(narrow).row_bytes([](const TableSpec&) { return 1; });
  const Bench::Run run = bench.count(kBackward, narrow, 0);
  const auto trips = run.total().trips - run.total("RadixSort").trips;
  bench.at_most("backward, D = 32: trips a distinct row", trips / distinct, 4);
  bench.at_most("backward: kernels", usual.kernels(), 8);

  const auto busiest_with_one_id = [&](std::int64_t bags) {
    const WorkloadShape shape{.tables = 1, .rows = 1, .dim = 32, .batch_size = bags, .batches = 1};
    return static_cast<double>(bench.count(kBackward, shape, 0).total().busiest_warp);
  };
  bench.at_most("backward: busiest warp for one id a million times, over 20,000 times",
                busiest_with_one_id(50'000) / busiest_with_one_id(1000), 1.5);
}

void postprocs(Bench& bench) {
  for (const std::string name : {"hash_ids", "clamp_ids", "weigh_positions"}) {
    const Bench::Run run = bench.count(name, kOneTable);
    bench.at_most(name + ": kernels", run.kernels(), 1);
    bench.at_least(name + ": sector use", sector_use(run.total()), 0.9);
  }
  const WorkloadShape long_bags = with(kOneTable, [](WorkloadShape& shape) {
    shape.batch_size = 100;
    shape.bag = 1000;
  });
  Arena arena(bench.stream, generate_workload(long_bags));
  const JaggedView batch = arena.batches.front().jagged;
  BackendBatch out(bench.stream.backend());
  const std::vector<std::int64_t> half{long_bags.bag / 2};
  const auto truncate = [&] { truncate_bags(bench.stream, batch, half, Keep::last, out); };
  const auto repeat = [&] { permute_features(bench.stream, batch, std::array{0, 0}, out); };
  const std::vector<BagEdit> chain{TruncateBags{half}, HashIds{{long_bags.rows}},
                                   AppendNegatives{{long_bags.rows}}};
  const Bench::Run fused =
      bench.count("edit_bags", 1, [&] { edit_bags(bench.stream, batch, chain, out); });
  bench.at_most("edit_bags: kernels", fused.kernels(), 3);
  for (const auto& [name, run] :
       {std::pair("permute_features", bench.count("permute_features", long_bags)),
        std::pair("permute_features, repeating", bench.count("permute_features", 1, repeat)),
        std::pair("edit_bags", fused),
        std::pair("truncate_bags", bench.count("truncate_bags", 1, truncate))}) {
    bench.at_most(fmt::format("{}: syncs", name), run.syncs, 0);
    bench.at_most(fmt::format("{}, bags of 1,000: trips", name), run.total().longest_chain, 32);
  }
  const Bench::Run run = bench.count("deduplicate_bags", kOneTable);
  bench.at_most("deduplicate_bags: kernels", run.kernels(), 12);
  bench.at_most("deduplicate_bags: syncs", run.syncs, 1);
  BackendBatch zeros(bench.stream.backend());
  clamp_ids(bench.stream, batch, std::vector<std::int64_t>{1}, zeros);
  const Bench::Run equal = bench.count("deduplicate_bags", 1,
                                       [&] { deduplicate_bags(bench.stream, zeros.view(), out); });
  bench.at_most("deduplicate_bags, equal bags of 1,000: trips", equal.total().longest_chain, 32);
  expansion(bench);
}

void scaling(Bench& bench, std::string_view part) {
  constexpr WorkloadShape kSmall{
      .tables = 2, .rows = 32'000, .dim = 16, .batch_size = 256, .zipf = 1.05, .batches = 2};
  const WorkloadShape large = with(kSmall, [](WorkloadShape& shape) {
    shape.batch_size *= 4;
    shape.rows *= 4;
  });
  // The same rows and ids in all, so that sorts take as many passes.
  const WorkloadShape split = with(kSmall, [](WorkloadShape& shape) {
    shape.tables *= 8;
    shape.batch_size /= 8;
    shape.rows /= 8;
  });
  for (const TimedOperator& workload : timed_operators()) {
    const std::string& name = workload.name;
    if (name.find(part) == std::string::npos) continue;
    const Bench::Run small = bench.count(name, kSmall), many = bench.count(name, split);
    const auto busiest = static_cast<double>(bench.count(name, large).total().busiest_warp);
    bench.at_most(name + ": busiest warp at 4 times the batch",
                  busiest / small.total().busiest_warp, 1.5);
    bench.at_most(name + ": more calls at 8 times the tables", many.calls_beyond(small), 0);
  }
}

}  // namespace embsim::gates
