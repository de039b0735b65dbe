#include <rocksdb/db.h>
#include <rocksdb/env.h>
#include <rocksdb/table.h>

#include <cstring>
#include <utility>

#include "ps/checkpoint/store/database.h"
#include "ps/checkpoint/store/rocks.h"
#include "ps/checkpoint/store/stored_file.h"

namespace pawl {
namespace {

// Without a logger RocksDB would make a LOG file in the database.
class SilentLogger final : public rocksdb::Logger {
 public:
  SilentLogger() : Logger(rocksdb::NUM_INFO_LOG_LEVELS) {}

  void Logv(const char* /*format*/, va_list /*arguments*/) override {}
  void Logv(rocksdb::InfoLogLevel /*level*/, const char* /*format*/,
            va_list /*arguments*/) override {}
};

class RocksReader final : public DatabaseReader {
 public:
  RocksReader(Path folder, std::unique_ptr<rocksdb::Env> env, std::unique_ptr<rocksdb::DB> database)
      : folder_(std::move(folder)), env_(std::move(env)), database_(std::move(database)) {}

  Status Read(std::string_view key, std::span<float> values) override {
    rocksdb::PinnableSlice value;
    const rocksdb::Status status =
        database_->Get({}, database_->DefaultColumnFamily(), key, &value);
    if (status.IsCorruption() || status.IsNotFound()) {
      return Status::Damaged(fmt::format("{} is damaged: {}", folder_.string(), status.ToString()));
    }
    if (!status.ok()) {
      return Status::Failed(fmt::format("cannot read {}: {}", folder_.string(), status.ToString()));
    }
    if (value.size() != values.size_bytes()) {
      return Status::Damaged(fmt::format("{} is damaged: a value has {} bytes instead of {}",
                                         folder_.string(), value.size(), values.size_bytes()));
    }
    if (!values.empty()) std::memcpy(values.data(), value.data(), value.size());
    return {};
  }

 private:
  Path folder_;
  std::unique_ptr<rocksdb::Env> env_;  // Null for the disk.
  std::unique_ptr<rocksdb::DB> database_;
};

Result<std::unique_ptr<DatabaseReader>> OpenChecked(Databases& source, const Path& folder,
                                                    const proto::SavedShard& saved,
                                                    std::unique_ptr<rocksdb::Env> env) {
  rocksdb::Options options = RocksOptions();
  if (env) options.env = env.get();
  OpenedDatabase opened = nullptr;
  const rocksdb::Status status = rocksdb::DB::OpenForReadOnly(options, folder, &opened);
  if (status.ok()) {
    std::unique_ptr<rocksdb::DB> database(std::exchange(opened, nullptr));
    return {std::make_unique<RocksReader>(folder, std::move(env), std::move(database))};
  }
  // While it opens, RocksDB also reports some system errors as corruption. The hashes decide.
  if (!status.IsIOError() || status.IsPathNotFound()) {
    PAWL_RETURN_IF_ERROR(CheckStoredFiles(source, folder, saved, FileCheck::kWhole));
  }
  return Status::Failed(fmt::format("cannot open {}: {}", folder.string(), status.ToString()));
}

class RocksFolders final : public Databases {
 public:
  Result<std::unique_ptr<DatabaseWriter>> Create(const Path& folder) override {
    return CreateRocksDatabase(folder, /*draft=*/false);
  }
  Result<std::unique_ptr<DatabaseWriter>> CreateDraft(const Path& folder) override {
    return CreateRocksDatabase(folder, /*draft=*/true);
  }

  // RocksDB checksums a table's blocks, but trusts its footer.
  Result<std::unique_ptr<DatabaseReader>> Open(const Path& folder,
                                               const proto::SavedShard& saved) override {
    PAWL_RETURN_IF_ERROR(CheckStoredFiles(*this, folder, saved, FileCheck::kTailIfEnough));
    return OpenChecked(*this, folder, saved, nullptr);
  }

  Result<std::unique_ptr<DatabaseReader>> OpenThrough(Databases& source, const Path& folder,
                                                      const proto::SavedShard& saved) override {
    OpenFiles files;
    for (const proto::SavedFile& file : saved.files()) {
      PAWL_ASSIGN_OR_RETURN(files[file.name()], OpenStoredFile(source, folder, file));
      PAWL_RETURN_IF_ERROR(
          CheckStoredFile(*files[file.name()], folder, file, FileCheck::kTailIfEnough));
    }
    return OpenChecked(source, folder, saved, EnvOfFiles(std::move(files)));
  }

  Result<std::unique_ptr<Scratch>> CreateScratch(Scratch::Options options) override {
    return CreateDiskScratch(std::move(options));
  }

  Result<std::unique_ptr<FileReader>> OpenFile(const Path& path) override {
    return OpenDiskFile(path);
  }
};

}  // namespace

rocksdb::Options RocksOptions() {
  rocksdb::BlockBasedTableOptions table;
  table.no_block_cache = true;
  table.checksum = rocksdb::kXXH3;
  table.format_version = 5;  // A later RocksDB must still write what an earlier one reads.

  rocksdb::Options options;
  options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(table));
  options.info_log = std::make_shared<SilentLogger>();
  options.compression = rocksdb::kNoCompression;
  options.disable_auto_compactions = true;
  options.advise_random_on_open = false;
  options.allow_fallocate = false;
  options.db_host_id = "";      // Checkpoints are passed on, and need not name the host.
  options.max_open_files = -1;  // An open database then outlives the pruning of its folder.
  options.max_file_opening_threads = 1;
  options.stats_dump_period_sec = 0;
  options.stats_persist_period_sec = 0;
  return options;
}

Databases& RocksDatabases() {
  static auto* const databases = new RocksFolders;  // Threads may outlive main().
  return *databases;
}

}  // namespace pawl
