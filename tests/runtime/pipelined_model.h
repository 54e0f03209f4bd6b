#pragma once

#include <chrono>
#include <deque>
#include <thread>

#include "core/portable/random.h"
#include "core/staging.h"
#include "embsim/train_pipeline.h"
#include "runtime/pipeline/schedule.h"
#include "tests/support/support.h"

namespace embsim::test {

/// Three modules behind caches that are too small. One looks up the batch, one a chain of postprocs
/// that ends deduplicated, and one that chain under position weights, which the optimizer changes.
class PipelinedModel {
 public:
  static constexpr std::int64_t kSamples = 6;
  static constexpr std::int64_t kRows = 200;
  static constexpr std::size_t kModules = 3;

  PipelinedModel(const std::string& backend, std::int64_t batches)
      : stream_(stream_on(backend, {.threads = 1})),
        batches_(batches),
        weights_(upload(*stream_, std::vector<float>{1, 2, 3, 4})) {
    for (std::uint64_t m = 0; m < kModules; ++m) {
      modules_.emplace_back(
          *stream_,
          EmbeddingOptions{
              .tables = {{.name = "a", .rows = kRows, .dim = 2},
                         {.name = "b", .rows = kRows, .dim = 3}},
              .optimizer = {.type = OptimizerType::adam, .learning_rate = 0.05F, .seed = m},
              .cache = {.sets = 1, .prefetch_pipeline = true}});
    }
    stream_->synchronize();
  }

  const Backend& backend() const { return stream_->backend(); }

  /// Each step's gradient is its own output, so one stale row spoils all that follows.
  TrainPipelineOptions options() {
    return {.read =
                [this](TraceBatch& batch) {
                  batch = batch_at(read_);
                  return read_ < batches_ && ++read_ > 0;
                },
            .postprocs = postprocs(),
            .lookups = {{&modules_[0]}, {&modules_[1], "distinct"}, {&modules_[2], "weighted"}},
            .stages = {{"backward",
                        [](Stream& stream, PipelineBatch& batch) {
                          for (const auto& lookup : batch.lookups)
                            stream.copy(lookup.output, lookup.grad_output);
                        }},
                       {"optimizer",
                        [this](Stream& stream, PipelineBatch& batch) {
                          stream.copy(batch.lookups[0].output.subview(0, 4), weights_.view());
                        }}},
            .stream = {.threads = 1}};
  }

  /// Without a pipeline. From step `stale_from` on, the modules that `can_be_stale` look up the
  /// next batch before the update.
  void train_serially(std::int64_t stale_from, const std::array<bool, kModules>& can_be_stale) {
    std::array<std::vector<float>, kModules> ahead;
    for (std::int64_t b = 0; b < batches_; ++b) {
      const auto ids = ids_of(b);
      const auto next = ids_of(b + 1);
      std::vector<float> first_output;
      for (std::size_t m = 0; m < kModules; ++m) {
        std::vector<float> output = std::exchange(ahead[m], b >= stale_from && can_be_stale[m]
                                                                ? look_up(m, next.at(kInputs[m]))
                                                                : std::vector<float>());
        const std::vector<float> fresh = look_up(m, ids.at(kInputs[m]));
        if (output.empty()) output = fresh;
        if (m == 0) first_output = output;
        modules_[m].set_step(b + 1);
        modules_[m].backward(*stream_,
                             upload(*stream_, gradient_of(output, ids.at(kInputs[m]))).view());
      }
      weights_.assign(*stream_, View<const float>(first_output).subview(0, 4));
    }
  }

  std::vector<float> rows() {
    std::vector<float> all;
    for (TableBatchedEmbedding& module : modules_) {
      CHECK(module.locked_batches() == 0);
      module.flush(*stream_);
      for (const int table : {0, 1}) {
        const ConstAnyView weights = module.table(table).weights;
        std::ranges::copy(to_host(*stream_, View(static_cast<const float*>(weights.data()),
                                                 weights.size(), weights.memory())),
                          std::back_inserter(all));
      }
    }
    return all;
  }

 private:
  static constexpr std::array<const char*, kModules> kInputs{"batch", "distinct", "weighted"};

  static TraceBatch batch_at(std::int64_t number) {
    Random random(number);
    TraceBatch batch{kSamples, {BatchShape::fixed(2, kSamples)}};
    for (std::int64_t bag = 0; bag < 2 * kSamples; ++bag) {
      for (std::int64_t left = 1 + random.below(6); left > 0; --left)
        batch.sparse.indices.push_back(random.below(random.chance(0.5) ? 2 : kRows));
      batch.sparse.offsets.push_back(std::ssize(batch.sparse.indices));
    }
    return batch;
  }

  std::vector<Postproc> postprocs() {
    using Sizes = std::vector<std::int64_t>;
    using In = const PostprocInput&;
    return {{"short",
             [](Stream& s, In in, BackendBatch& out) {
               truncate_bags(s, in[0].view(), Sizes{1, 3}, Keep::last, out);
             }},
            {"sampled",
             [](Stream& s, In in, BackendBatch& out) {
               append_negatives(s, in[0].view(), Sizes{0, kRows}, {1, 0, in.samples}, out);
             },
             {"short"}},
            {"distinct",
             [](Stream& s, In in, BackendBatch& out) { deduplicate_bags(s, in[0].view(), out); },
             {"sampled"}},
            {"weighted",
             [this](Stream& s, In in, BackendBatch& out) {
               weigh_positions(s, in[0].view(), weights_.view(), out);
             },
             {"sampled"},
             /*has_parameters=*/true}};
  }

  std::map<std::string, BackendBatch> ids_of(std::int64_t number) {
    std::map<std::string, BackendBatch> ids;
    ids.emplace("batch", backend()).first->second.assign(*stream_, batch_at(number).sparse);
    for (const Postproc& postproc : postprocs()) {
      const BackendBatch* input = &ids.at(postproc.inputs[0]);
      postproc.run(*stream_, {{&input, 1}, number, {number * kSamples}},
                   ids.emplace(postproc.name, backend()).first->second);
    }
    return ids;
  }

  std::vector<float> look_up(std::size_t module, const BackendBatch& ids) {
    const Buffer<float> output(backend(), modules_[module].output_size(ids.view()));
    modules_[module].forward(*stream_, ids.view(), output.view());
    return output.to_host(*stream_);
  }

  /// A deduplicated bag gets the gradient of each sample that has it.
  std::vector<float> gradient_of(std::vector<float> output, const BackendBatch& ids) {
    const std::vector<std::int64_t> inverse = ids.inverse_indices.to_host(*stream_);
    auto value = output.begin();
    for (int f = 0; f < 2 && !inverse.empty(); ++f) {
      for (std::int64_t bag = 0; bag < ids.shape.batch_size(f, 0); ++bag) {
        const auto samples =
            std::count(inverse.begin() + f * kSamples, inverse.begin() + (f + 1) * kSamples, bag);
        for (int column = 0; column < 2 + f; ++column) *value++ *= static_cast<float>(samples);
      }
    }
    return output;
  }

  std::unique_ptr<Stream> stream_;
  std::int64_t batches_;
  std::int64_t read_ = 0;
  Buffer<float> weights_;
  std::deque<TableBatchedEmbedding> modules_;
};

/// Has every stage sleep now and then, after its work.
inline void add_delays(TrainPipelineOptions& options, std::uint64_t seed) {
  for (const Stage& stage : standard_stages()) {
    options.stages[stage.name] = [work = options.stages[stage.name],
                                  key = Random(seed, options.stages.size()).next()](
                                     Stream& stream, PipelineBatch& batch) {
      if (work) work(stream, batch);
      Random random(key, batch.number);
      if (random.chance(0.3))
        std::this_thread::sleep_for(std::chrono::microseconds(random.below(600)));
    };
  }
}

inline std::vector<std::int64_t> drain(TrainPipeline& pipeline) {
  std::vector<std::int64_t> trained;
  while (const auto batch = pipeline.progress()) trained.push_back(*batch);
  return trained;
}

}  // namespace embsim::test
