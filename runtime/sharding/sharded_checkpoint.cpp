// The calls of `ShardedEmbedding` that take every shard: saving, loading and the digest. Rank 0
// writes whole tables, and holds only a little of each at a time.

#include <array>
#include <cstring>
#include <deque>
#include <fstream>

#include "core/base/digest.h"
#include "core/base/files.h"
#include "runtime/sharding/ranks/agreement.h"
#include "runtime/sharding/sharded_step.h"
#include "runtime/tables/checkpoint/local_tables.h"

namespace embsim {
namespace {

using checkpoint::Array;
using checkpoint::SavedTable;
using checkpoint::TableWriter;
using checkpoint::WriteTable;

/// Takes one shard's table.
using Sink = std::function<void(const SavedTable& table, const WriteTable& write)>;

constexpr std::size_t kBytesAtOnce = 1 << 22;

/// Gives the sink one of this rank's shards.
void save_own(Stream& stream, ShardedEmbedding::State& tables, const Shard& shard,
              const Sink& sink) {
  const std::vector groups = tables.layout.groups_of(shard.rank);
  for (std::size_t g = 0; g < groups.size(); ++g) {
    for (int s = 0; s < std::ssize(groups[g]->shards); ++s) {
      const Shard& held = groups[g]->shards[s];
      if (held.table != shard.table || held.first_column != shard.first_column) continue;
      sink(checkpoint::describe_table(*tables.modules[g], s),
           [&](TableWriter& writer) { write_table(stream, *tables.modules[g], s, writer); });
    }
  }
}

/// The saved columns that a shard holds.
checkpoint::TableReader columns_of(const Checkpoint& checkpoint, const TableSpec& whole,
                                   const Shard& shard) {
  const checkpoint::TableReader& reader = checkpoint.file().table(whole.name);
  if (const int width = reader.table().spec.dim; width != whole.dim) {
    throw Error(reader.place(),
                fmt::format("its width is {}, but the module's is {}", width, whole.dim),
                "only the sharding and the placement may change");
  }
  return reader.columns(shard.first_column, shard.dim);
}

// A shard travels as its manifest, then pieces of its arrays that each end with the array's number,
// then an empty message.

void send_shard(Communicator& ranks, const SavedTable& table, const WriteTable& write) {
  checkpoint::Entry entry{table};
  for (const auto& [array, type] : table.arrays()) entry.digests[array] = {};
  const std::string manifest = checkpoint::manifest_to_json({{entry}});
  ranks.send(0, std::as_bytes(std::span(manifest)));

  std::map<Array, std::vector<std::byte>> pending;
  const auto send = [&](Array array, std::vector<std::byte>& bytes) {
    bytes.push_back(static_cast<std::byte>(array));
    ranks.send(0, bytes);
    bytes.clear();
  };
  TableWriter writer([&](Array array, View<const std::byte> more) {
    std::vector<std::byte>& bytes = pending[array];
    bytes.insert(bytes.end(), more.begin(), more.end());
    if (bytes.size() >= kBytesAtOnce) send(array, bytes);
  });
  write(writer);
  for (auto& [array, bytes] : pending) send(array, bytes);
  ranks.send(0, {});
}

void receive_shard(Communicator& ranks, int from, const Sink& sink) {
  const std::vector<std::byte> sent = ranks.receive(from);
  const std::string manifest(reinterpret_cast<const char*>(sent.data()), sent.size());
  sink(checkpoint::manifest_from_json(manifest).tables.front().table, [&](TableWriter& writer) {
    for (std::vector<std::byte> bytes; !(bytes = ranks.receive(from)).empty();)
      writer.append(static_cast<Array>(bytes.back()), {bytes.data(), std::ssize(bytes) - 1});
  });
}

/// Keeps the slices of one block in temporary files until all have come, and then joins their rows.
class ColumnJoiner {
 public:
  void add(const SavedTable& table, const WriteTable& write) {
    Slice& slice = slices_.emplace_back(table);
    TableWriter writer(
        [&](Array array, View<const std::byte> bytes) { slice.spools[array].write(bytes); });
    write(writer);
  }

  void join(const Sink& sink) {
    SavedTable whole = slices_.front().table;
    whole.spec.dim = static_cast<int>(
        total_of(slices_, [](const Slice& slice) { return slice.table.spec.dim; }));
    sink(whole, [&](TableWriter& writer) {
      for (const auto& [array, type] : whole.arrays()) {
        std::int64_t rows = 0;
        for (Slice& slice : slices_) rows = slice.rewind(array);
        for (; rows > 0; --rows) {
          if (array > Array::momentum2) {  // All slices have the same keys.
            writer.append(array, slices_.front().next_row(array));
          } else if (type.width == whole.spec.dim) {
            for (Slice& slice : slices_) writer.append(array, slice.next_row(array));
          } else {
            writer.append(array,
                          checkpoint::bytes_of(std::array{next_state(array, whole.spec.dim)}));
          }
        }
      }
    });
  }

 private:
  class Spool {
   public:
    void write(View<const std::byte> bytes) {
      size_ += bytes.size();
      require(file_.write(reinterpret_cast<const char*>(bytes.data()), bytes.size()));
    }
    /// Returns its size.
    std::int64_t rewind() {
      require(file_.flush().seekp(0));
      return size_;
    }
    void read(std::vector<std::byte>& bytes) {
      require(file_.read(reinterpret_cast<char*>(bytes.data()), std::ssize(bytes)));
    }

   private:
    static std::fstream nameless_file() {
      const TemporaryFile name(".columns");
      return std::fstream(name.path(),
                          std::ios::in | std::ios::out | std::ios::binary | std::ios::trunc);
    }

    static void require(const std::ios& file) {
      if (!file)
        throw Error("the folder for temporary files",
                    "cannot hold a table that is split by columns", "make room, or set TMPDIR");
    }

    std::fstream file_ = nameless_file();
    std::int64_t size_ = 0;
  };

  struct Slice {
    explicit Slice(SavedTable saved) : table(std::move(saved)) {}

    /// Starts to read an array, and returns its rows.
    std::int64_t rewind(Array array) {
      row.resize(table.arrays().at(array).bytes());
      return spools[array].rewind() / std::ssize(row);
    }
    View<const std::byte> next_row(Array array) {
      spools[array].read(row);
      return row;
    }

    SavedTable table;
    std::map<Array, Spool> spools;
    std::vector<std::byte> row;
  };

  /// Reads the next row's row-wise state. That is a mean over columns in each slice, so the mean of
  /// the slices by their widths is the state of the whole row.
  float next_state(Array array, int dim) {
    double sum = 0;
    for (Slice& slice : slices_) {
      float state = 0;
      std::memcpy(&state, slice.next_row(array).data(), sizeof state);
      sum += double{state} * slice.table.spec.dim;
    }
    return static_cast<float>(sum / dim);
  }

  std::deque<Slice> slices_;
};

/// Brings the slices of one block of rows to rank 0, which alone has a checkpoint to write them to.
void save_block(Stream& stream, ShardedEmbedding::State& tables, const std::vector<Shard>& slices,
                CheckpointWriter* checkpoint) {
  Communicator& ranks = tables.ranks;
  const Sink into_file = [&](SavedTable table, const WriteTable& write) {
    const TableSpec& whole = tables.layout.plan.tables[slices.front().table].spec;
    table.spec.pooling = whole.pooling;
    table.spec.features = whole.features;
    checkpoint->file().save(table, tables.layout.block_of(slices.front()), write);
  };
  ColumnJoiner joiner;
  Sink sink = slices.size() > 1 ? Sink(std::bind_front(&ColumnJoiner::add, &joiner)) : into_file;
  if (ranks.rank() != 0) sink = std::bind_front(send_shard, std::ref(ranks));
  for (const Shard& shard : slices) {
    if (shard.rank == ranks.rank()) {
      save_own(stream, tables, shard, sink);
    } else if (ranks.rank() == 0) {
      receive_shard(ranks, shard.rank, sink);
    }
  }
  if (slices.size() > 1 && ranks.rank() == 0) joiner.join(into_file);
}

}  // namespace

void ShardedEmbedding::flush_rows(Stream& stream, const char* call) {
  state().require_backend(stream);
  require_same_call(state().ranks, call);
  release_dropped(stream);
  for (const auto& module : state().modules) module->local_tables().flush_rows(stream, "save");
}

void ShardedEmbedding::save(Stream& stream, CheckpointWriter* checkpoint) {
  State& tables = state();
  if ((checkpoint != nullptr) != (tables.ranks.rank() == 0))
    throw Error("checkpoint", "is given on another rank than 0, or not on that one",
                "pass null on the others");
  flush_rows(stream, "save");
  for (const std::vector<Shard>& shards : tables.layout.shards) {
    std::map<int, std::vector<Shard>> blocks;
    for (const Shard& shard : shards) blocks[shard.block].push_back(shard);
    for (const auto& [block, slices] : blocks) save_block(stream, tables, slices, checkpoint);
  }
}

void ShardedEmbedding::load(Stream& stream, const Checkpoint& checkpoint) {
  const State& tables = state();
  const std::vector<ShardedTable>& whole = tables.layout.plan.tables;
  tables.require_backend(stream);
  release_all();
  const std::vector groups = tables.layout.groups_of(tables.ranks.rank());
  for (std::size_t g = 0; g < groups.size(); ++g) {
    std::vector<checkpoint::TableReader> readers;
    for (const Shard& shard : groups[g]->shards)
      readers.push_back(columns_of(checkpoint, whole[shard.table].spec, shard));
    load_tables(stream, *tables.modules[g], readers);
  }
  EmbeddingModule::set_step(checkpoint.file().table(whole.front().spec.name).table().step);
}

std::string ShardedEmbedding::weights_digest(Stream& stream) {
  State& tables = state();
  flush_rows(stream, "weights_digest");
  std::vector<std::uint64_t> words;
  for (const std::vector<Shard>& shards : tables.layout.shards) {
    for (const Shard& shard : shards) {
      std::map<Array, checkpoint::Digest> digests;
      TableWriter writer([&](Array array, View<const std::byte> bytes) {
        if (array == Array::weight || array == Array::weight_id) digests[array].add(bytes);
      });
      if (shard.rank == tables.ranks.rank())
        save_own(stream, tables, shard,
                 [&](const SavedTable& /*table*/, const WriteTable& write) { write(writer); });
      words.push_back(std::uint64_t{digests[Array::weight_id].crc32} << 32 |
                      digests[Array::weight].crc32);
    }
  }
  AllReduce<std::uint64_t>()(tables.ranks, words);
  ShortDigest digest;
  for (const std::uint64_t word : words) digest.add_word(word);
  return digest.text();
}

}  // namespace embsim
