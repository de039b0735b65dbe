// Scratch on RocksDB.

#include <glog/logging.h>
#include <rocksdb/cache.h>
#include <rocksdb/compaction_filter.h>
#include <rocksdb/db.h>
#include <rocksdb/filter_policy.h>
#include <rocksdb/perf_level.h>
#include <rocksdb/table.h>
#include <rocksdb/table_properties.h>
#include <rocksdb/write_batch.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <numeric>
#include <random>

#include "common/base/bytes.h"
#include "common/base/strings.h"
#include "ps/checkpoint/store/rocks.h"

namespace pawl {
namespace {

constexpr size_t kWriteBufferBytes = 16 << 20;  // There are two.
constexpr size_t kLeastCacheBytes = 8 << 20;
constexpr char kNewestVersion[] = "pawl.newest";

// Its bytes sort as the space and then the id do.
struct ScratchKey {
  ScratchKey(uint32_t space, int64_t id) {
    StoreNumber(__builtin_bswap32(space), bytes.data());
    StoreNumber(__builtin_bswap64(static_cast<uint64_t>(id) ^ uint64_t{1} << 63), &bytes[4]);
  }
  static uint32_t SpaceOf(rocksdb::Slice key) {
    return __builtin_bswap32(LoadNumber<uint32_t>(key.data()));
  }
  rocksdb::Slice slice() const { return {bytes.data(), bytes.size()}; }

  std::array<char, 12> bytes;
};

const float* FloatsAt(rocksdb::Slice value) { return reinterpret_cast<const float*>(value.data()); }

class Forgetter final : public rocksdb::CompactionFilter {
 public:
  explicit Forgetter(const Scratch::Options& options) : options_(options) {}

  bool Filter(int /*level*/, const rocksdb::Slice& key, const rocksdb::Slice& value,
              std::string* /*new_value*/, bool* /*changed*/) const override {
    return options_.may_forget(ScratchKey::SpaceOf(key), FloatsAt(value));
  }
  const char* Name() const override { return "Forgetter"; }

 private:
  const Scratch::Options& options_;
};

// Notes each file's newest version, so that a scan for changes skips the files that have none.
class VersionCollector final : public rocksdb::TablePropertiesCollector {
 public:
  struct Factory final : rocksdb::TablePropertiesCollectorFactory {
    explicit Factory(const Scratch::Options& its_options) : options(its_options) {}
    TablePropertiesCollector* CreateTablePropertiesCollector(Context /*context*/) override {
      return new VersionCollector(options);
    }
    const char* Name() const override { return kNewestVersion; }

    const Scratch::Options& options;
  };

  explicit VersionCollector(const Scratch::Options& options) : options_(options) {}

  rocksdb::Status AddUserKey(const rocksdb::Slice& /*key*/, const rocksdb::Slice& value,
                             rocksdb::EntryType type, rocksdb::SequenceNumber /*sequence*/,
                             uint64_t /*file_size*/) override {
    if (type == rocksdb::kEntryPut) newest_ = std::max(newest_, options_.version(FloatsAt(value)));
    return {};
  }
  rocksdb::Status Finish(rocksdb::UserCollectedProperties* properties) override {
    (*properties)[kNewestVersion] = std::to_string(newest_);
    return {};
  }
  rocksdb::UserCollectedProperties GetReadableProperties() const override { return {}; }
  const char* Name() const override { return kNewestVersion; }

 private:
  const Scratch::Options& options_;
  uint64_t newest_ = 0;
};

Status ScratchFailure(const Path& folder, const rocksdb::Status& status) {
  if (status.ok()) return {};
  return Status::Failed(fmt::format("cannot keep cold rows in {} (cluster.scratch_dir): {}",
                                    folder.string(), status.ToString()));
}

class RocksCursor final : public Scratch::Cursor {
 public:
  RocksCursor(rocksdb::DB& database, Path folder, uint32_t space, uint64_t since)
      : database_(database),
        folder_(std::move(folder)),
        first_(space, INT64_MIN),
        end_(space + 1, INT64_MIN) {
    options_.snapshot = database.GetSnapshot();
    options_.iterate_upper_bound = &bound_;
    options_.fill_cache = false;
    options_.readahead_size = 256 << 10;
    options_.table_filter = [since](const rocksdb::TableProperties& file) {
      const auto newest = file.user_collected_properties.find(kNewestVersion);
      return newest == file.user_collected_properties.end() ||
             ParseNumber<uint64_t>(newest->second).value_or(since) >= since;
    };
  }
  ~RocksCursor() override {
    iterator_.reset();
    database_.ReleaseSnapshot(options_.snapshot);
  }

  Result<std::span<const float>> Next() override {
    if (ended_) return std::span<const float>();
    if (iterator_) {
      iterator_->Next();
    } else {
      iterator_.reset(database_.NewIterator(options_));
      iterator_->Seek(first_.slice());
    }
    PAWL_RETURN_IF_ERROR(ScratchFailure(folder_, iterator_->status()));
    ended_ = !iterator_->Valid();
    if (ended_) {
      iterator_.reset();  // It holds write buffers.
      return std::span<const float>();
    }
    const rocksdb::Slice value = iterator_->value();
    value_.resize(value.size() / sizeof(float));
    std::memcpy(value_.data(), value.data(), value.size());
    return std::span<const float>(value_);
  }

 private:
  rocksdb::DB& database_;
  const Path folder_;
  const ScratchKey first_;
  const ScratchKey end_;
  const rocksdb::Slice bound_ = end_.slice();
  rocksdb::ReadOptions options_;
  std::unique_ptr<rocksdb::Iterator> iterator_;
  bool ended_ = false;
  std::vector<float> value_;
};

// RocksDB is far quicker on keys that come in order.
std::vector<uint32_t> AscendingOrder(std::span<const int64_t> ids) {
  std::vector<uint32_t> order(ids.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](uint32_t i) { return ids[i]; });
  return order;
}

class RocksScratch final : public Scratch {
 public:
  explicit RocksScratch(Options options) : options_(std::move(options)) {
    // A name of its own, since an abandoned save or a dismissed shard may still use the last one.
    folder_ = options_.folder / fmt::format("{:08x}", std::random_device()());
  }
  ~RocksScratch() override {
    database_.reset();
    std::ignore = RealFileSystem().Remove(folder_);
    rmdir(options_.folder.c_str());
    rmdir(options_.folder.parent_path().c_str());
  }

  Status Open() {
    std::ignore = RealFileSystem().Remove(options_.folder);
    if (const Status made = RealFileSystem().MakeFolder(folder_); !made.ok())
      return Status::Failed("cluster.scratch_dir: " + made.message());
    OpenedDatabase opened = nullptr;
    PAWL_RETURN_IF_ERROR(ScratchFailure(folder_, rocksdb::DB::Open(Tuning(), folder_, &opened)));
    database_ = std::unique_ptr<rocksdb::DB>(std::exchange(opened, nullptr));
    return {};
  }

  Status Write(uint32_t space, std::span<const int64_t> ids,
               std::span<const float> values) override {
    if (ids.empty()) return {};
    const size_t width = values.size() / ids.size();
    rocksdb::WriteBatch batch(values.size_bytes() + 16 * ids.size() + 16);
    for (const uint32_t i : AscendingOrder(ids)) {
      batch.Put(ScratchKey(space, ids[i]).slice(), BytesOf(values.subspan(i * width, width)));
    }
    rocksdb::WriteOptions options;
    options.disableWAL = true;
    return ScratchFailure(folder_, database_->Write(options, &batch));
  }

  Status Read(uint32_t space, std::span<const int64_t> ids, std::span<float> values) override {
    if (ids.empty()) return {};
    constexpr size_t kAtOnce = 32;  // Each pins its block.
    const size_t width = values.size() / ids.size();
    const std::vector<uint32_t> order = AscendingOrder(ids);
    rocksdb::SetPerfLevel(rocksdb::kDisable);
    std::vector<ScratchKey> keys;
    keys.reserve(kAtOnce);
    std::array<rocksdb::Slice, kAtOnce> slices;
    std::array<rocksdb::PinnableSlice, kAtOnce> found;
    std::array<rocksdb::Status, kAtOnce> outcomes;
    for (size_t first = 0; first < order.size(); first += kAtOnce) {
      keys.clear();
      for (size_t i = 0; i < std::min(kAtOnce, order.size() - first); ++i) {
        slices[i] = keys.emplace_back(space, ids[order[first + i]]).slice();
        found[i].Reset();
      }
      // A block of values is seldom read twice, and caching it costs about a third of the read. The
      // few reads that fill the cache are enough to bring it the indices.
      rocksdb::ReadOptions options;
      options.fill_cache = reads_++ % 16 == 0;
      database_->MultiGet(options, database_->DefaultColumnFamily(), keys.size(), slices.data(),
                          found.data(), outcomes.data(), /*sorted_input=*/true);
      for (size_t i = 0; i < keys.size(); ++i) {
        if (outcomes[i].IsNotFound()) continue;
        PAWL_RETURN_IF_ERROR(ScratchFailure(folder_, outcomes[i]));
        CHECK_EQ(found[i].size(), width * sizeof(float));
        std::memcpy(&values[order[first + i] * width], found[i].data(), found[i].size());
      }
    }
    return {};
  }

  std::unique_ptr<Cursor> Scan(uint32_t space, uint64_t since) override {
    return std::make_unique<RocksCursor>(*database_, folder_, space, since);
  }

 private:
  rocksdb::Options Tuning() {
    // Indices are in parts that the cache holds. An open file keeps its filter, but the last level,
    // with nine tenths of the values, has none.
    rocksdb::BlockBasedTableOptions table;
    table.block_cache = rocksdb::NewLRUCache(std::max<uint64_t>(options_.cache, kLeastCacheBytes),
                                             /*num_shard_bits=*/1, false, /*high_pri=*/0.9);
    table.index_type = rocksdb::BlockBasedTableOptions::kTwoLevelIndexSearch;
    table.filter_policy.reset(rocksdb::NewBloomFilterPolicy(10));
    table.checksum = rocksdb::kXXH3;
    table.block_size = 2 << 10;
    table.block_restart_interval = 4;

    rocksdb::Options options = RocksOptions();
    options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(table));
    options.create_if_missing = true;
    options.disable_auto_compactions = false;
    options.advise_random_on_open = true;
    options.avoid_flush_during_shutdown = true;
    options.max_open_files = 512;
    options.optimize_filters_for_hits = true;
    options.max_bytes_for_level_base = 4 * kWriteBufferBytes;
    options.write_buffer_size = kWriteBufferBytes;
    options.memtable_whole_key_filtering = true;
    options.memtable_prefix_bloom_size_ratio = 0.03;
    options.allow_concurrent_memtable_write = false;
    options.level_compaction_dynamic_level_bytes = true;
    options.compaction_readahead_size = 256 << 10;
    options.compaction_filter = &forgetter_;
    options.table_properties_collector_factories = {
        std::make_shared<VersionCollector::Factory>(options_)};
    return options;
  }

  const Options options_;
  Forgetter forgetter_{options_};
  Path folder_;
  std::atomic<uint64_t> reads_ = 0;
  std::unique_ptr<rocksdb::DB> database_;
};

}  // namespace

Result<std::unique_ptr<Scratch>> CreateRocksScratch(Scratch::Options options) {
  auto scratch = std::make_unique<RocksScratch>(std::move(options));
  PAWL_RETURN_IF_ERROR(scratch->Open());
  return {std::move(scratch)};
}

}  // namespace pawl
