#include "sim/profile/postproc_range.h"

#include <regex>

#include "core/base/text.h"
#include "embsim/error.h"

namespace embsim {
namespace {

using enum Role;
using Names = std::vector<std::string>;
using Work = Recording::Work;
constexpr int kNoRange = Attribution::kNoRange;

/// All the ranges of one name.
struct Annotation {
  double us = 0;
  /// A stage in those ranges that needs the latest weights, and so cannot run ahead.
  std::optional<Role> obstacle{};
};
using Annotations = std::map<std::string, Annotation>;

void add_annotations(const ProfiledRank& rank, const Attribution& attribution, Annotations& all) {
  const Recording& recording = rank.recording;
  std::vector<std::optional<Role>> obstacles(recording.ranges.size());
  for (auto site = attribution.items.begin(); const Program::Item& item : rank.program.items) {
    const auto [stage, innermost] = *site++;
    const bool uses_tables = item.work >= 0 && (stage == prefetch || stage == lookup) &&
                             stage_of_kernel(recording.names[recording.work[item.work].name]);
    if (!uses_tables && (stage < backward || stage == kOtherStage)) continue;
    for (int range = innermost; range != kNoRange; range = attribution.parents[range])
      obstacles[range] = obstacles[range].value_or(stage);
  }
  const Names names = listed_range_names(recording);
  for (auto obstacle = obstacles.begin(); const Recording::Range& range : recording.ranges) {
    const std::optional<Role> own = *obstacle++;
    if (!range.is_annotation) continue;
    Annotation& annotation = all[names[range.name]];
    annotation.us += range.end - range.start;
    if (own) annotation.obstacle = own;
  }
}

Names matches_of(const std::string& pattern, const Annotations& annotations) {
  if (annotations.contains(pattern)) return {pattern};
  Names matches;
  for (const auto& [name, annotation] : annotations) {
    if (name.find(pattern) != std::string::npos) matches.push_back(name);
  }
  if (!matches.empty()) return matches;
  try {
    const std::regex expression(pattern);
    for (const auto& [name, annotation] : annotations) {
      if (std::regex_search(searched_part(name), expression)) matches.push_back(name);
    }
  } catch (const std::regex_error&) {
    return {};  // The pattern is then a name that no range has.
  }
  return matches;
}

/// A hint that names the longest of the user's own ranges that could run ahead.
std::string likely_ranges(const Annotations& annotations) {
  constexpr std::size_t kShown = 8;
  std::multimap<double, std::string, std::greater<>> by_time;
  for (const auto& [name, annotation] : annotations) {
    const bool is_upstream =
        stage_of_range(name).value_or(forward) != forward || name.starts_with("nccl:") ||
        name.starts_with("## all2all") || name.ends_with(" wait() ##") ||
        name.starts_with("## wait_for_batch") || name == "DistributedDataParallel.forward";
    if (!annotation.obstacle && !is_upstream) by_time.emplace(annotation.us, name);
  }
  Names names;
  for (const auto& [us, name] : by_time) {
    if (names.size() < kShown) names.push_back(in_quotes(name));
  }
  if (names.empty()) return "put the code in torch.profiler.record_function, and profile again";
  return fmt::format("the likely ranges are {}; `embsim profile` lists more", joined(names));
}

void move_ranges(const Names& moved, const ProfiledRank& rank, Attribution& attribution) {
  const Recording& recording = rank.recording;
  const Names names = listed_range_names(recording);
  std::vector<bool> is_moved;
  for (const Recording::Range& range : recording.ranges) {
    const int parent = attribution.parents[is_moved.size()];
    is_moved.push_back(
        (parent != kNoRange && is_moved[parent]) ||
        (range.is_annotation && std::ranges::binary_search(moved, names[range.name])));
  }
  const auto move = [&](Attribution::Site& site) {
    if (site.range != kNoRange && is_moved[site.range]) site.stage = postproc;
  };
  for (Attribution::HostSpan& span : attribution.host) move(span.site);
  for (std::size_t i = 0; i < attribution.items.size(); ++i) {
    const int work = rank.program.items[i].work;
    if (work < 0 || recording.work[work].kind != Work::Kind::collective) move(attribution.items[i]);
  }
}

}  // namespace

Names move_to_postproc(const std::string& pattern, const Profile& profile,
                       std::span<Attribution> attributions) {
  Annotations annotations;
  for (std::size_t r = 0; r < attributions.size(); ++r)
    add_annotations(profile.ranks[r], attributions[r], annotations);
  Names matches = matches_of(pattern, annotations);
  if (matches.empty())
    throw Error("postproc_range", in_quotes(pattern) + " matches no range of the profile",
                likely_ranges(annotations));
  for (const std::string& name : matches) {
    if (const auto stage = annotations[name].obstacle)
      throw Error("postproc_range",
                  fmt::format("{} holds work of the stage {}, which cannot run ahead",
                              in_quotes(name), stage_name(*stage)),
                  likely_ranges(annotations));
  }
  for (std::size_t r = 0; r < attributions.size(); ++r)
    move_ranges(matches, profile.ranks[r], attributions[r]);
  return matches;
}

}  // namespace embsim
