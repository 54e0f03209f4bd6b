#pragma once

#include <algorithm>
#include <vector>

#include "core/base/text.h"
#include "embsim/error.h"
#include "embsim/reading.h"

namespace embsim {

/// Puts samples together into a batch in FBGEMM's layout.
class Collator {
 public:
  /// A batch without samples has that many features.
  Collator(std::size_t features, SampleBatch& batch) : batch_(batch), features_(features) {
    batch.numbers.clear();
    batch.dense.clear();
    batch.labels.clear();
    batch.timestamps.clear();
  }

  void add(const Sample& sample) {
    const Form form(sample);
    if (batch_.numbers.empty()) {
      form_ = form;
      features_.resize(sample.bags.size());
    }
    const auto size = [](const auto& bag) { return bag.size(); };
    if (form != form_ ||
        (form.weighted && !std::ranges::equal(sample.bags, sample.weights, {}, size, size))) {
      throw Error(fmt::format("sample {}", sample.number),
                  "has other fields than the rest of its batch, or not a weight for each id",
                  "a map must treat all samples alike");
    }
    for (std::size_t f = 0; f < features_.size(); ++f) {
      Feature& feature = features_[f];
      for (const RawId id : sample.bags[f]) feature.ids.push_back(id);
      if (form.weighted)
        feature.weights.insert(feature.weights.end(), sample.weights[f].begin(),
                               sample.weights[f].end());
      feature.ends.push_back(std::ssize(feature.ids));
    }
    batch_.numbers.push_back(sample.number);
    batch_.dense.insert(batch_.dense.end(), sample.dense.begin(), sample.dense.end());
    if (sample.label) batch_.labels.push_back(*sample.label);
    if (sample.timestamp) batch_.timestamps.push_back(*sample.timestamp);
  }

  void finish() {
    JaggedBatch& sparse = batch_.sparse;
    batch_.samples = std::ssize(batch_.numbers);
    sparse.shape = BatchShape::fixed(static_cast<int>(features_.size()), batch_.samples);
    sparse.indices.clear();
    sparse.per_sample_weights.clear();
    sparse.offsets.resize(1);
    for (const auto& [ids, weights, ends] : features_) {
      for (const std::int64_t end : ends)
        sparse.offsets.push_back(std::ssize(sparse.indices) + end);
      sparse.indices.insert(sparse.indices.end(), ids.begin(), ids.end());
      sparse.per_sample_weights.insert(sparse.per_sample_weights.end(), weights.begin(),
                                       weights.end());
    }
  }

 private:
  struct Feature {
    std::vector<RawId> ids;
    std::vector<float> weights;
    std::vector<std::int64_t> ends;
  };

  struct Form {
    explicit Form(const Sample& sample = {})
        : features(sample.bags.size()),
          dense(sample.dense.size()),
          weighted(!sample.weights.empty()),
          labelled(sample.label),
          timed(sample.timestamp) {}
    bool operator==(const Form&) const = default;

    std::size_t features, dense;
    bool weighted, labelled, timed;
  };

  SampleBatch& batch_;
  std::vector<Feature> features_;
  Form form_;
};

}  // namespace embsim
