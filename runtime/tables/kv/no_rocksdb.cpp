#include "embsim/error.h"
#include "runtime/tables/kv/keyed_rows.h"

namespace embsim {

std::unique_ptr<RowStore> make_rocksdb_store(const KeyedRowsConfig& /*config*/,
                                             const std::filesystem::path& /*folder*/,
                                             std::int64_t /*memory_bytes*/) {
  throw Error("store", "this embsim was built without RocksDB",
              "install it as docs/dev/building.md says and build again, or choose dram");
}

}  // namespace embsim
