#include "core/portable/quantize.h"
#include "gpu/kernels/operators.h"
#include "gpu/kernels/stream.h"

namespace embsim::EMBSIM_GPU {

void quantize_rows(Stream& stream, const TableView& rows, const RowFormat& format,
                   View<std::uint8_t> out) {
  portable::quantize_rows<GpuStream>(stream, rows, format, out);
}

}  // namespace embsim::EMBSIM_GPU
