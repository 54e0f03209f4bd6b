#include "experiments/pipeline/postproc_chain.h"

#include <algorithm>
#include <charconv>
#include <numeric>

#include "core/base/text.h"
#include "core/names.h"
#include "core/portable/buckets.h"
#include "embsim/error.h"

namespace embsim {
namespace {

constexpr auto kSteps = std::to_array<std::string_view>(
    {"permute", "truncate", "hash", "clamp", "negatives", "position_weights", "deduplicate"});
constexpr const char* kOption = "postproc";

int number_in(const std::string& text, bool wanted) {
  const std::size_t sign = text.find('=');
  int number = 0;
  if (!wanted && sign == std::string::npos) return number;
  const char* end = text.data() + text.size();
  if (wanted && sign != std::string::npos &&
      std::from_chars(&text[sign + 1], end, number).ptr == end && number >= 1 && number <= 1 << 20)
    return number;
  throw Error(
      kOption,
      in_quotes(text) + (wanted ? " needs a number from 1 to a million" : " takes no number"),
      "write it as in hash,truncate=20,negatives=4");
}

/// Appends bags [first, end) of one batch to another, every `stride`th of them.
void append_bags(const JaggedBatch& from, std::int64_t first, std::int64_t end, std::int64_t stride,
                 JaggedBatch& to) {
  for (std::int64_t bag = first; bag < end; bag += stride) {
    for (std::int64_t i = from.offsets[bag]; i < from.offsets[bag + 1]; ++i) {
      to.indices.push_back(from.indices[i]);
      if (!from.per_sample_weights.empty())
        to.per_sample_weights.push_back(from.per_sample_weights[i]);
    }
    to.offsets.push_back(std::ssize(to.indices));
  }
}

/// Splits the samples among the ranks as the reading service does, and joins what the ranks would
/// send. The batch must be in the host's memory.
void deduplicate_by_rank(Stream& stream, const PostprocInput& input, int ranks, BackendBatch& out) {
  const JaggedBatch whole = input[0].to_host(stream);
  const int features = whole.shape.features();
  std::vector<JaggedBatch> distinct;
  for (int rank = 0; rank < ranks; ++rank) {
    JaggedBatch own;
    for (int f = 0; f < features; ++f)
      append_bags(whole, whole.shape.first_bag(f) + fold(rank - input.samples.first, ranks),
                  whole.shape.first_bag(f + 1), ranks, own);
    own.shape = BatchShape::fixed(features, (std::ssize(own.offsets) - 1) / features);
    deduplicate_bags(stream, own.view(), out);
    distinct.push_back(out.to_host(stream));
  }
  JaggedBatch all;
  std::vector<std::vector<std::int64_t>> sizes(features);
  for (int f = 0; f < features; ++f) {
    for (const JaggedBatch& own : distinct) {
      append_bags(own, own.shape.first_bag(f), own.shape.first_bag(f + 1), 1, all);
      sizes[f].push_back(own.shape.batch_size(f, 0));
    }
  }
  all.shape = BatchShape::variable(sizes);
  out.assign(stream, all);
}

void require_deduplicable(const TraceSchema& schema) {
  if (schema.vbe_ranks > 0)
    throw Error(kOption,
                "deduplicate cannot take this trace, whose batch sizes are variable already",
                "leave it out");
  std::vector<std::string> unpooled;
  for (const TableSpec& table : schema.tables) {
    if (table.pooling == Pooling::none) unpooled.push_back(in_quotes(table.name));
  }
  if (!unpooled.empty())
    throw Error(kOption, "deduplicate takes only pooled tables, and not " + joined(unpooled),
                "leave it out");
}

/// The edits that follow one another, which run as one postproc and in one pass.
struct FusedEdits {
  void operator()(Stream& stream, const PostprocInput& input, BackendBatch& out) const {
    std::vector<BagEdit> of_batch = edits;
    for (BagEdit& edit : of_batch) {
      if (auto* append = std::get_if<AppendNegatives>(&edit))
        append->negatives.samples = input.samples;
    }
    edit_bags(stream, input[0].view(), of_batch, out);
  }

  std::vector<std::string> names;
  std::vector<BagEdit> edits;
  std::shared_ptr<Buffer<float>> position_weights;  ///< Null unless an edit reads them.
};

std::shared_ptr<Buffer<float>> unit_position_weights(Stream& host, std::size_t features) {
  constexpr std::size_t kPositions = 64;
  auto weights = std::make_shared<Buffer<float>>(host.backend());
  weights->assign(host, std::vector<float>(features * kPositions, 1));
  host.synchronize();
  return weights;
}

}  // namespace

std::vector<Postproc> postproc_chain(const std::vector<std::string>& steps,
                                     const TraceSchema& schema, int ranks, Stream& host,
                                     std::uint64_t seed) {
  std::vector<std::int64_t> rows;
  for (const FeatureSpec& feature : schema.features)
    rows.push_back(schema.tables[feature.table].rows);

  std::vector<Postproc> postprocs;
  FusedEdits fused;
  const auto end_fusion = [&] {
    if (fused.edits.empty()) return;
    postprocs.push_back({joined(fused.names, ","),
                         fused,
                         {output_of(postprocs)},
                         /*has_parameters=*/fused.position_weights != nullptr});
    fused = {};
  };
  for (const std::string& text : steps) {
    const std::string_view step = kSteps[choose(text.substr(0, text.find('=')), kSteps, kOption)];
    const int number = number_in(text, step == "truncate" || step == "negatives");
    if (step == "deduplicate") {
      require_deduplicable(schema);
      if (&text != &steps.back())
        throw Error(kOption, "deduplicate must come last", "move it, or leave it out");
      end_fusion();
      const auto run = [ranks](Stream& stream, const PostprocInput& in, BackendBatch& out) {
        if (ranks == 1) return deduplicate_bags(stream, in[0].view(), out);
        deduplicate_by_rank(stream, in, ranks, out);
      };
      postprocs.push_back({text, run, {output_of(postprocs)}});
      break;
    }
    if (step == "permute") {
      std::vector<int> order(rows.size());
      std::iota(order.begin(), order.end(), 0);
      fused.edits.emplace_back(PermuteFeatures{order});
    } else if (step == "truncate") {
      fused.edits.emplace_back(
          TruncateBags{std::vector<std::int64_t>(rows.size(), number), Keep::last});
    } else if (step == "hash") {
      fused.edits.emplace_back(HashIds{rows});
    } else if (step == "clamp") {
      fused.edits.emplace_back(ClampIds{rows});
    } else if (step == "negatives") {
      fused.edits.emplace_back(AppendNegatives{rows, {number, seed}});
    } else {
      // Position weights are parameters, so the edits before them stay apart, free to run ahead.
      if (!fused.position_weights) {
        end_fusion();
        fused.position_weights = unit_position_weights(host, rows.size());
      }
      fused.edits.emplace_back(WeighPositions{fused.position_weights->view()});
    }
    fused.names.push_back(text);
  }
  end_fusion();
  return postprocs;
}

}  // namespace embsim
