#include "runtime/sharding/gather.h"

#include <deque>
#include <fstream>

#include "core/base/digest.h"
#include "core/base/files.h"
#include "embsim/error.h"

namespace embsim {
namespace {

using checkpoint::Array;
using checkpoint::SavedTable;
using checkpoint::TableWriter;
using checkpoint::WriteTable;
using Sink = ShardModule::Sink;

constexpr std::size_t kBytesAtOnce = 1 << 22;

/// The shard is this rank's.
void save_own(Stream& stream, ShardedEmbedding::State& tables, const Shard& shard,
              const Sink& sink) {
  const auto& groups = tables.layout.ranks[shard.rank].groups;
  for (std::size_t g = 0; g < groups.size(); ++g) {
    for (int s = 0; s < std::ssize(groups[g].shards); ++s) {
      if (groups[g].shards[s].table == shard.table &&
          groups[g].shards[s].part.index == shard.part.index)
        tables.modules[g].save(stream, s, sink);
    }
  }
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
  const std::vector<std::byte> manifest = ranks.receive(from);
  sink(checkpoint::manifest_from_json(
           {reinterpret_cast<const char*>(manifest.data()), manifest.size()})
           .tables.front()
           .table,
       [&](TableWriter& writer) {
         for (std::vector<std::byte> bytes; !(bytes = ranks.receive(from)).empty();)
           writer.append(static_cast<Array>(bytes.back()), {bytes.data(), std::ssize(bytes) - 1});
       });
}

/// Keeps column-wise shards in temporary files until all have come, and then joins their rows.
class ColumnJoiner {
 public:
  void add(const SavedTable& table, const WriteTable& write) {
    shard_ = table;
    std::map<Array, Spool>& spools = shards_.emplace_back();
    TableWriter writer(
        [&](Array array, View<const std::byte> bytes) { spools[array].write(bytes); });
    write(writer);
  }

  void join(const Sink& sink) {
    SavedTable whole = shard_.value();
    whole.spec.dim *= static_cast<int>(shards_.size());
    sink(whole, [&](TableWriter& writer) {
      for (const auto& [array, type] : shard_->arrays()) {
        // All shards have the same keys.
        const std::size_t joined = array <= Array::momentum2 ? shards_.size() : 1;
        std::vector<std::byte> piece(type.bytes());
        for (std::int64_t row = 0, rows = shards_[0][array].rewind() / type.bytes(); row < rows;
             ++row) {
          for (std::size_t s = 0; s < joined; ++s) {
            if (row == 0) shards_[s][array].rewind();
            shards_[s][array].read(piece);
            writer.append(array, piece);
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

  std::optional<SavedTable> shard_;
  std::deque<std::map<Array, Spool>> shards_;
};

}  // namespace

void save_shards(Stream& stream, ShardedEmbedding::State& tables, CheckpointWriter* checkpoint) {
  Communicator& ranks = tables.ranks;
  for (const std::vector<Shard>& shards : tables.layout.shards) {
    const auto into_file = [&](const Part& part) {
      return [&, part](SavedTable table, const WriteTable& write) {
        const TableSpec& whole = tables.layout.plan.tables[shards.front().table].spec;
        table.spec.pooling = whole.pooling;
        table.spec.features = whole.features;
        checkpoint->file().save(table, part, write);
      };
    };
    const bool by_columns = shards.back().first_column > 0;
    ColumnJoiner joiner;
    for (const Shard& shard : shards) {
      Sink sink =
          by_columns ? Sink(std::bind_front(&ColumnJoiner::add, &joiner)) : into_file(shard.part);
      if (ranks.rank() != 0) sink = std::bind_front(send_shard, std::ref(ranks));
      if (shard.rank == ranks.rank()) {
        save_own(stream, tables, shard, sink);
      } else if (ranks.rank() == 0) {
        receive_shard(ranks, shard.rank, sink);
      }
    }
    if (by_columns && ranks.rank() == 0) joiner.join(into_file({}));
  }
}

std::string digest_of_shards(Stream& stream, ShardedEmbedding::State& tables) {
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
