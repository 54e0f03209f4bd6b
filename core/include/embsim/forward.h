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
  int dim = 0;         ///< The width of a row, in columns.
  RowFormat format{};  ///< How the rows are coded, if they are quantised.

  bool is_quantized() const { return weights.dtype() == DType::uint8; }
  /// The number of elements of `weights` from one row to the next.
  int stride() const { return is_quantized() ? format.row_bytes(dim) : dim; }
  std::int64_t rows() const { return weights.size() / stride(); }
};

/// The arguments of `tbe_forward`: the tables, and a batch whose features read them.
struct ForwardArgs {
  std::span<const TableView> tables;
  /// The table of each feature. If the map is empty, feature f reads table f.
  std::span<const int> feature_table_map{};
  JaggedView batch;
  Pooling pooling = Pooling::sum;

  /// The position in `tables` of the table that a feature reads.
  int table_index(int feature) const {
    return feature_table_map.empty() ? feature : feature_table_map[feature];
  }
  /// The table that a feature reads.
  const TableView& table_of(int feature) const { return tables[table_index(feature)]; }
};

/// The number of elements that `tbe_forward` writes.
std::int64_t forward_output_size(const ForwardArgs& args);

/// The table-batched embedding (TBE) lookup: reads the rows of each bag, pools them, and writes the
/// result to an fp32, fp16 or bf16 `output`, whose layout is:
///
///   pooled          [samples, sum of the features' widths]
///   pooled, VBE     flat, ordered by rank, feature, sample and column
///   Pooling::none   [indices, width]; tables share one width and type; no weights, no VBE
///
/// An index outside its table, other than `kPruned`, is an error, and so are offsets that do not
/// rise from 0 to the number of indices. GPU backends throw it from the next `synchronize`.
void tbe_forward(Stream& stream, const ForwardArgs& args, AnyView output);

}  // namespace embsim
