#include <rocksdb/cache.h>
#include <rocksdb/db.h>
#include <rocksdb/filter_policy.h>
#include <rocksdb/table.h>
#include <rocksdb/version.h>
#include <rocksdb/write_batch.h>
#include <sys/resource.h>

#include <algorithm>
#include <boost/endian/buffers.hpp>
#include <limits>

#include "core/base/text.h"
#include "embsim/error.h"
#include "runtime/tables/kv/keyed_rows.h"

namespace embsim {
namespace {

constexpr std::uint64_t kSignBit = std::uint64_t{1} << 63;

/// Its bytes sort as a checkpoint's rows do.
struct StoredKey {
  StoredKey() = default;
  StoredKey(int of_table, int of_bucket, RawId id)
      : table(of_table), bucket(of_bucket), key(id ^ kSignBit) {}

  RawId id() const { return static_cast<RawId>(key.value() ^ kSignBit); }
  rocksdb::Slice slice() const { return {reinterpret_cast<const char*>(this), sizeof(*this)}; }

  boost::endian::big_uint32_buf_t table;
  boost::endian::big_uint16_buf_t bucket;
  boost::endian::big_uint64_buf_t key;
};
static_assert(Buckets::kMost <= 1 << 16);

/// Half of the memory buffers writes, and half caches blocks, with their indexes and filters.
rocksdb::Options options_for(std::int64_t memory_bytes) {
  constexpr int kWriteBuffers = 3;
  rocksdb::BlockBasedTableOptions blocks;
  blocks.block_cache = rocksdb::NewLRUCache(memory_bytes / 2, /*num_shard_bits=*/1);
  blocks.cache_index_and_filter_blocks = true;
  blocks.filter_policy.reset(rocksdb::NewBloomFilterPolicy(10));  // New keys are common.

  rocksdb::Options options;
  options.create_if_missing = true;
  options.compression = rocksdb::kNoCompression;  // Weights do not compress.
  options.write_buffer_size = memory_bytes / 2 / kWriteBuffers;
  options.max_write_buffer_number = kWriteBuffers;
  options.avoid_flush_during_shutdown = true;
  options.max_bgerror_resume_count = 0;
  // By default it keeps every file open. The process has other stores and files too.
  rlimit descriptors{};
  getrlimit(RLIMIT_NOFILE, &descriptors);
  options.max_open_files =
      static_cast<int>(std::clamp<rlim_t>(descriptors.rlim_cur / 16, 20, 1024));
  options.table_cache_numshardbits = 0;
  options.info_log_level = rocksdb::WARN_LEVEL;
  options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(blocks));
  return options;
}

class RocksStore final : public RowStore {
 public:
  RocksStore(KeyedRowsConfig config, const std::filesystem::path& folder, std::int64_t memory_bytes)
      : config_(std::move(config)), folder_(folder.string()) {
    if (std::error_code problem; !std::filesystem::create_directories(folder, problem) && problem)
      throw Error(folder_, "cannot be made: " + problem.message(), kHint);
    const rocksdb::Status emptied = rocksdb::DestroyDB(folder_, {});
    if (!emptied.ok() && emptied.ToString().find("LOCK") != std::string::npos)
      throw Error(folder_, "cannot be locked: " + emptied.ToString(),
                  "another module may be using it: give each its own folder");
    require(emptied, "empty it");
#if ROCKSDB_MAJOR >= 10
    require(rocksdb::DB::Open(options_for(memory_bytes), folder_, &db_), "open it");
#else
    rocksdb::DB* opened = nullptr;
    require(rocksdb::DB::Open(options_for(memory_bytes), folder_, &opened), "open it");
    db_.reset(opened);
#endif
  }
  ~RocksStore() override {
    db_.reset();
    rocksdb::DestroyDB(folder_, {}).PermitUncheckedError();
  }

  void read(std::span<const Record> records) override {
    // Each value that is found holds on to its block, so a large batch goes in pieces.
    constexpr std::size_t kAtOnce = 256;
    for (; !records.empty(); records = records.subspan(std::min(kAtOnce, records.size())))
      read_few(records.first(std::min(kAtOnce, records.size())));
  }

  void write(std::span<const Record> records) override {
    rocksdb::WriteBatch batch;
    for (const Record& record : records) {
      const StoredKey key = key_of(record);
      const rocksdb::Slice value(reinterpret_cast<const char*>(record.value().data()),
                                 record.value().size());
      require(record.tag().valid == 0 ? batch.Delete(key.slice()) : batch.Put(key.slice(), value),
              "write");
    }
    rocksdb::WriteOptions options;
    options.disableWAL = true;  // After a crash, training goes on from a checkpoint.
    require(db_->Write(options, &batch), "write");
  }

  void scan(int table, bool /*ordered*/, const std::function<void(Record)>& visit) override {
    constexpr RawId kLowest = std::numeric_limits<RawId>::min();
    const StoredKey end(table + 1, 0, kLowest);
    const rocksdb::Slice bound = end.slice();
    rocksdb::ReadOptions options;
    options.fill_cache = false;
    options.iterate_upper_bound = &bound;
    const std::unique_ptr<rocksdb::Iterator> row(db_->NewIterator(options));
    Records copy(config_.layout, 1);
    for (row->Seek(StoredKey(table, 0, kLowest).slice()); row->Valid(); row->Next()) {
      StoredKey key;
      std::memcpy(static_cast<void*>(&key), row->key().data(), sizeof(key));
      copy[0].set(TableKey{key.id(), table, 1});
      fill(copy[0], row->value());
      visit(copy[0]);
    }
    require(row->status(), "read");
  }

 private:
  static constexpr const char* kHint =
      "give each module a folder of its own with room, and go on from the last checkpoint";

  StoredKey key_of(Record record) const {
    const TableKey tag = record.tag();
    return {tag.table, config_.tables[tag.table].of(tag.key), tag.key};
  }

  static void fill(Record record, const rocksdb::Slice& value) {
    std::memcpy(record.value().data(), value.data(), record.value().size());
  }

  void read_few(std::span<const Record> records) {
    std::vector<StoredKey> keys(records.size());
    std::vector<rocksdb::Slice> slices(records.size());
    for (std::size_t i = 0; i < records.size(); ++i)
      slices[i] = (keys[i] = key_of(records[i])).slice();
    std::vector<rocksdb::PinnableSlice> values(records.size());
    std::vector<rocksdb::Status> statuses(records.size());
    db_->MultiGet({}, db_->DefaultColumnFamily(), records.size(), slices.data(), values.data(),
                  statuses.data());
    for (std::size_t i = 0; i < records.size(); ++i) {
      if (statuses[i].IsNotFound()) {
        records[i].invalidate();
        continue;
      }
      require(statuses[i], "read");
      fill(records[i], values[i]);
    }
  }

  void require(const rocksdb::Status& status, const char* action) const {
    if (!status.ok())
      throw Error(folder_,
                  fmt::format("RocksDB cannot {}: {}", action, printable(status.ToString())),
                  kHint);
  }

  KeyedRowsConfig config_;
  std::string folder_;
  std::unique_ptr<rocksdb::DB> db_;
};

}  // namespace

std::unique_ptr<RowStore> make_rocksdb_store(const KeyedRowsConfig& config,
                                             const std::filesystem::path& folder,
                                             std::int64_t memory_bytes) {
  return std::make_unique<RocksStore>(config, folder, memory_bytes);
}

}  // namespace embsim
