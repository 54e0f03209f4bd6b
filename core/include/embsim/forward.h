#pragma once

#include <cstdint>
#include <span>

#include "embsim/backend.h"
#include "embsim/batch.h"
#include "embsim/row_format.h"

namespace embsim {

/// One table's rows, one after another: fp32, fp16 or bf16, or as uint8 the bytes of quantised
/// rows.
struct TableView {
  ConstAnyView weights;
  int dim = 0;
  RowFormat format{};  ///< Of quantised rows.

  bool is_quantized() const { return weights.dtype() == DType::uint8; }
  /// The elements of `weights` in a row.
  int stride() const { return is_quantized() ? format.row_bytes(dim) : dim; }
  std::int64_t rows() const { return weights.size() / stride(); }
};

struct ForwardArgs {
  std::span<const TableView> tables;
  std::span<const int> feature_table_map{};  ///< Each feature's table. Empty: f reads table f.
  JaggedView batch;
  Pooling pooling = Pooling::sum;

  int table_index(int feature) const {
    return feature_table_map.empty() ? feature : feature_table_map[feature];
  }
  const TableView& table_of(int feature) const { return tables[table_index(feature)]; }
};

/// The number of elements that `tbe_forward` writes.
std::int64_t forward_output_size(const ForwardArgs& args);

/// Table-batched embedding lookup into an fp32, fp16 or bf16 `output`:
///
///   pooled          [samples, sum of the features' widths]
///   pooled, VBE     flat, ordered by rank, feature, sample and column
///   Pooling::none   [indices, width]; tables share one width and type; no weights, no VBE
///
/// An index outside its table, other than `kPruned`, is an error, and so are offsets that do not
/// rise from 0 to the number of indices. GPU backends throw it from the next `synchronize`.
void tbe_forward(Stream& stream, const ForwardArgs& args, AnyView output);

}  // namespace embsim
