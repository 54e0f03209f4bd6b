#include "sim/costs/collectives.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>

#include <Eigen/LU>
#include <algorithm>
#include <limits>

#include "core/base/text.h"
#include "embsim/error.h"
#include "traces/import/dialect.h"

namespace embsim {
namespace {

constexpr const char* kHint =
    "give CSV with the columns op_name, nccl_dtype, num_gpus, message_size and latency";

template <class Texts>
std::vector<std::string> lower_case(const Texts& texts) {
  std::vector<std::string> cells(texts.begin(), texts.end());
  for (std::string& cell : cells) absl::AsciiStrToLower(&cell);
  return cells;
}

CollectiveTime read_row(const std::vector<std::string>& header, std::vector<std::string> cells,
                        const std::string& place) {
  constexpr auto kTypes =
      std::to_array<std::string_view>({"int8", "half", "bfloat16", "float", "double"});
  constexpr std::array kBytes{1, 2, 2, 4, 8};
  const auto error = [&](const std::string& cause) { return Error(place, cause, kHint); };
  const auto cell = [&](const std::string& column) {
    const auto found = std::ranges::find(header, column);
    if (found == header.end()) throw error("has no column " + in_quotes(column));
    return cells[found - header.begin()];
  };
  const auto number = [&](const std::string& column) {
    double value = 0;
    if (absl::SimpleAtod(cell(column), &value) && value > 1e-9 && value < 1e15) return value;
    throw error(fmt::format("{} is {}, not a positive number", column, in_quotes(cell(column))));
  };

  while (cells.size() > header.size() && cells.back().empty()) cells.pop_back();
  if (cells.size() != header.size())
    throw error(fmt::format("has {}, but the header has {}", pluralize(std::ssize(cells), "field"),
                            header.size()));
  const std::string op = cell("op_name");
  const double gpus = number("num_gpus");
  if (gpus < 2 || gpus > 4096 || gpus != std::floor(gpus))
    throw error("num_gpus is not a whole number from 2 to 4,096");
  const double of_host = std::ranges::count(header, "gpus_per_host") == 0
                             ? gpus
                             : std::min(gpus, number("gpus_per_host"));
  if (of_host != std::floor(of_host) || std::fmod(gpus, of_host) != 0)
    throw error("gpus_per_host is not a whole number that divides num_gpus");
  return {op == "alltoall" ? Collective::all_to_all : parse_name<Collective>(op, place),
          static_cast<int>(gpus),
          number("message_size") * kBytes[choose(cell("nccl_dtype"), kTypes, place)],
          1000 * number("latency"), static_cast<int>(of_host)};
}

/// The best curve meets three conditions exactly: it passes through a point, or a term is zero.
CollectiveCurve fit(const std::vector<CollectiveTime>& times) {
  constexpr std::size_t kMostTried = 64;
  struct Condition {
    Eigen::Vector3d terms;
    double value;
  };
  std::vector<Condition> conditions{{{1, 0, 0}, 0}, {{0, 1, 0}, 0}, {{0, 0, 1}, 0}};
  for (std::size_t i = 0; i < times.size(); i += 1 + times.size() / kMostTried) {
    const double mib = times[i].bytes / (1 << 20);
    conditions.push_back({Eigen::Vector3d(1, std::sqrt(mib), mib) / times[i].us, 1});
  }

  CollectiveCurve best;
  double least = std::numeric_limits<double>::infinity();
  for (auto a = conditions.begin(); a != conditions.end(); ++a) {
    for (auto b = a + 1; b != conditions.end(); ++b) {
      for (auto c = b + 1; c != conditions.end(); ++c) {
        Eigen::Matrix3d terms;
        terms << a->terms.transpose(), b->terms.transpose(), c->terms.transpose();
        const Eigen::Vector3d x =
            (terms.inverse() * Eigen::Vector3d(a->value, b->value, c->value)).cwiseMax(0.0);
        const CollectiveCurve curve{x[0], x[1], x[2]};
        double error = 0;
        for (const CollectiveTime& time : times)
          error += std::abs(curve.us(time.bytes) / time.us - 1);
        if (error < least) std::tie(least, best) = std::pair(error, curve);
      }
    }
  }
  return best;
}

}  // namespace

std::vector<CollectiveTime> read_collective_times(const std::filesystem::path& path) {
  const Input input = Input::at(path);
  const Dialect dialect =
      detect_dialect(input, {.header = true}, {"op_name", "num_gpus", "latency"});
  std::vector<std::string> header = lower_case(dialect.header);
  for (std::string& name : header) std::ranges::replace(name, ' ', '_');
  std::vector<CollectiveTime> times;
  TextBlocks blocks(input, dialect.syntax, dialect.first_byte, dialect.first_line);
  for (TextBlock block; !(block = blocks.next()).text.empty();) {
    for (RowSplitter rows(std::move(block), dialect.syntax, input.name); rows.next_row();)
      times.push_back(read_row(header, lower_case(rows.fields()),
                               fmt::format("{}:{}", input.name, rows.line())));
  }
  if (times.empty()) throw Error(path.string(), "has no measurements", kHint);
  return times;
}

CollectiveCurves fit_collectives(const std::vector<CollectiveTime>& times) {
  std::map<std::pair<Collective, int>, std::vector<CollectiveTime>> groups;
  for (const CollectiveTime& time : times) {
    if (time.gpus == time.gpus_per_host) groups[{time.collective, time.gpus}].push_back(time);
  }
  CollectiveCurves curves;
  for (auto& [key, group] : groups) {
    std::ranges::sort(group, {}, &CollectiveTime::bytes);
    if (group.back().bytes < 100 * group.front().bytes) {
      throw Error(fmt::format("{} on {} GPUs", name_of(key.first), key.second),
                  "has sizes too close to tell latency from bandwidth",
                  "measure sizes that are 100 times apart, or more");
    }
    curves[key] = fit(group);
  }
  return curves;
}

}  // namespace embsim
