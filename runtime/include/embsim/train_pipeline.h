#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "embsim/embedding.h"
#include "embsim/postproc.h"
#include "embsim/sharded_embedding.h"
#include "embsim/timeline.h"
#include "embsim/trace.h"

namespace embsim {

/// What a postproc is given for one batch.
struct PostprocInput {
  const BackendBatch& operator[](int input) const { return *batches[input]; }

  std::span<const BackendBatch* const> batches;  ///< One for each of `Postproc::inputs`.
  std::int64_t batch;                            ///< The batch's number, from 0.
  SampleNumbers samples;
};

/// Makes one batch of ids from others, with the operators of <embsim/postproc.h> or its own.
struct Postproc {
  std::string name;
  std::function<void(Stream& stream, const PostprocInput& input, BackendBatch& out)> run;
  std::vector<std::string> inputs{"batch"};  ///< Other postprocs, or "batch" as it was read.
  /// A postproc with parameters runs in forward, and so does all that reads its result.
  bool has_parameters = false;
  /// A postproc that reads anything else that training changes also runs in forward.
  bool reads_model = false;
};

/// Tables, and the ids that they look up. If those are deduplicated, the output is expanded again.
struct PipelineLookup {
  EmbeddingModule* tables = nullptr;
  std::string input = "batch";
  /// Whether `update` also gives the gradients of the ids' weights. Sharded tables refuse this.
  bool weight_gradients = false;
};

/// One batch on its way through the stages. Views are of the backend's memory.
struct PipelineBatch {
  std::int64_t number = 0;
  SampleBatch host{};
  View<const float> dense{};   ///< The dense features, ready from `copy` on.
  View<const float> labels{};  ///< The labels, ready from `copy` on.
  /// "batch" and the postprocs' results, each from its stage on.
  std::map<std::string, BackendBatch> ids{};

  struct Lookup {
    View<const float> output;            ///< The embeddings, ready from `forward` on.
    View<float> grad_output;             ///< The output's gradient, which `backward` must fill.
    View<const float> weight_gradients;  ///< The weights' gradients, ready from `update` on.
  };
  std::vector<Lookup> lookups{};
};

struct TrainPipelineOptions {
  std::string schedule = "sparse-dist";       ///< A built-in schedule, or a TOML file.
  std::optional<bool> pipeline_postproc{};    ///< Overrules the schedule's setting of this name.
  std::optional<std::int64_t> start_batch{};  ///< Overrules the schedule's setting of this name.
  /// Overrules the schedule's setting of this name: the batches whose dense gradients add up before
  /// `all_reduce` and `optimizer` run.
  std::optional<int> accumulate{};

  /// Fills in the next batch, whose indices are rows or will be after the postprocs. Returns false
  /// if there is none.
  /// Unless it sets the batch's `positions`, samples count up from 0.
  std::function<bool(SampleBatch& batch)> read;
  std::vector<Postproc> postprocs{};
  std::vector<PipelineLookup> lookups{};
  /// Your work, by the name of its stage: "forward", "backward", "optimizer" or any other. It comes
  /// after the pipeline's own, and on a CPU runs on the thread of that stage's stream.
  std::map<std::string, std::function<void(Stream& stream, PipelineBatch& batch)>> stages{};

  /// The settings of every stream. An `external` one serves as the stream of the stage `forward`.
  StreamOptions stream{};
  std::int64_t timeline_batches = 0;  ///< The first batches, whose stages are timed.
  /// Runs all stages on the caller's thread, for debugging or to time each alone.
  bool serial = false;
};

/// Trains under a schedule, as TorchRec's train pipelines do. It holds a fixed number of batches.
/// What a stage throws comes out of a later call, with nothing left running, and out of all after
/// it.
class TrainPipeline {
 public:
  /// Throws if the schedule has a hazard. The tables must outlive it, and be left alone unless it
  /// is drained or flushed.
  TrainPipeline(const Backend& backend, TrainPipelineOptions options);
  TrainPipeline(TrainPipeline&&) noexcept;
  TrainPipeline& operator=(TrainPipeline&&) noexcept;
  /// Drops the work that has not started.
  ~TrainPipeline();

  /// Enqueues a step, and returns the number of the batch that it trains. When all batches are
  /// trained it waits and returns nothing; a later call reads again.
  std::optional<std::int64_t> progress();
  /// Trains the batches that were read ahead, and waits for them. Like the end of the batches, it
  /// ends a period of gradient accumulation early.
  void flush();

  /// Which postprocs run in forward, and why.
  const std::vector<std::string>& notes() const;
  /// Waits for what is enqueued.
  Timeline timeline();

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace embsim
