#include "experiments/train/predictions.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/base/fields.h"
#include "runtime/sharding/ranks/all_to_all.h"

namespace embsim {
namespace {

constexpr const char* kHeader = "sample,label,prediction\n";
// The two libraries keep a probability this far from 0 and 1.
constexpr double kScikitMargin = std::numeric_limits<double>::epsilon();
constexpr double kTorchRecMargin = 1e-12;

double cross_entropy(double label, double probability, double margin) {
  const auto log_of = [&](double p) { return std::log(std::clamp(p, margin, 1 - margin)); };
  return -label * log_of(probability) - (1 - label) * log_of(1 - probability);
}

}  // namespace

void Predictions::add(const SampleBatch& batch, std::span<const float> logits) {
  for (std::size_t s = 0; const double logit : logits) {
    if (std::isnan(logit))
      throw Error(fmt::format("sample {}", batch.numbers[s]), "has a prediction of NaN",
                  "training has diverged: lower its learning rate");
    all_.push_back({batch.numbers[s], batch.labels[s], 1 / (1 + std::exp(-logit))});
    ++s;
  }
}

void Predictions::gather(Communicator& ranks) {
  if (ranks.ranks() == 1) return;
  const auto by_rank = all_to_all(ranks, std::vector(ranks.ranks(), all_));
  all_.clear();
  for (const auto& of_rank : by_rank) all_.insert(all_.end(), of_rank.begin(), of_rank.end());
  std::ranges::sort(all_, {}, &Prediction::sample);
}

/// Counts the pairs of a positive and a negative sample in which the positive one has the higher
/// probability, and half of those that tie. It takes each run of equal probabilities at once.
double Predictions::pairs_in_order() const {
  std::vector<Prediction> sorted = all_;
  std::ranges::sort(sorted, {}, &Prediction::probability);
  double pairs = 0;
  double negatives_below = 0;
  for (auto next = sorted.begin(); next != sorted.end();) {
    double positives = 0;
    double negatives = 0;
    for (const double tied = next->probability; next != sorted.end() && next->probability == tied;
         ++next) {
      positives += next->label;
      negatives += 1 - next->label;
    }
    pairs += positives * (negatives_below + negatives / 2);
    negatives_below += negatives;
  }
  return pairs;
}

Quality Predictions::quality() const {
  const auto samples = static_cast<double>(all_.size());
  double positives = 0;
  double loss = 0;
  double entropy = 0;
  for (const auto& [sample, label, probability] : all_) {
    positives += label;
    loss += cross_entropy(label, probability, kScikitMargin);
    entropy += cross_entropy(label, probability, kTorchRecMargin);
  }
  const double mean = positives / samples;
  Quality quality{.samples = std::ssize(all_), .mean_label = mean, .log_loss = loss / samples};
  if (positives == 0 || positives == samples) return quality;
  quality.auc = pairs_in_order() / (positives * (samples - positives));
  quality.normalized_entropy = entropy / samples / cross_entropy(mean, mean, kTorchRecMargin);
  return quality;
}

std::string Predictions::csv() const {
  std::string text = kHeader;
  for (const auto& [sample, label, probability] : all_)
    text += fmt::format("{},{},{}\n", sample, label, probability);
  return text;
}

OutputKind Predictions::csv_kind() {
  return OutputKind::starting_with("predictions that embsim wrote", kHeader);
}

std::optional<std::string> why_no_auc(const Quality& quality) {
  if (quality.auc) return std::nullopt;
  return fmt::format(
      "every scored sample has the label {}, but AUC and normalised entropy need both classes",
      quality.mean_label);
}

Fields fields_of(const Quality& quality) {
  return {{"samples", quality.samples, "the samples that were scored"},
          {"mean_label", quality.mean_label, "the share of them that is positive"},
          {"auc", quality.auc, "the area under the ROC curve, if both classes occur"},
          {"normalized_entropy", quality.normalized_entropy,
           "the log loss, over that of always predicting the mean label, if both classes occur"},
          {"log_loss", quality.log_loss, "the mean log loss"}};
}

}  // namespace embsim
