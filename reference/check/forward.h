#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "core/random.h"
#include "core/staging.h"
#include "embsim/forward.h"
#include "reference/check/problem.h"

namespace embsim {

/// Tables on the host. Each backend gets one copy, however many problems read them.
class CheckTables {
 public:
  /// `rows` has two dimensions.
  void add(std::string name, HostArray rows);
  void add_random(std::string name, std::int64_t rows, int dim, DType dtype, Random& random);

  int size() const { return static_cast<int>(tables_.size()); }
  const HostArray& at(int table) const { return tables_[table]; }
  const std::string& name(int table) const { return names_[table]; }
  /// Call after the last `add`.
  std::span<const TableView> on(Stream& stream);

 private:
  struct Staged {
    std::vector<StagedArray> arrays;
    std::vector<TableView> views;
  };

  std::vector<std::string> names_;
  std::vector<HostArray> tables_;
  std::map<const Backend*, Staged> staged_;
};

struct ForwardInputs {
  std::shared_ptr<CheckTables> tables = std::make_shared<CheckTables>();
  std::vector<int> feature_table_map{};
  TypedBatch batch{};
  Pooling pooling = Pooling::sum;
  DType output_dtype = DType::fp32;

  std::int64_t output_size() const;
};

/// Its one output is "output".
class ForwardProblem final : public Problem {
 public:
  explicit ForwardProblem(ForwardInputs inputs);

  std::string_view op() const override { return "tbe_forward"; }
  Outputs run(Stream& stream) const override;
  HostArray adopt(const std::string& name, HostArray output) const override;

 private:
  ForwardArgs args_on(Stream& stream, const JaggedView& batch) const;
  Verdict judge_output(const std::string& name, const HostArray& output) const override;
  std::string place_of(const std::string& name, std::int64_t position) const override;

  ForwardInputs inputs_;
};

}  // namespace embsim
