#include <fcntl.h>
#include <rocksdb/db.h>
#include <rocksdb/env.h>
#include <rocksdb/table.h>
#include <sys/stat.h>

#include <cstring>
#include <utility>

#include "common/os/descriptor.h"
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

class PosixFileReader final : public FileReader {
 public:
  PosixFileReader(Path path, Descriptor file, uint64_t size)
      : path_(std::move(path)), file_(std::move(file)), size_(size) {}

  uint64_t size() const override { return size_; }

  Status Read(uint64_t offset, std::span<char> bytes) override {
    const ssize_t count = file_.Fill(bytes, offset);
    if (const int error_number = errno; count < 0) {
      return SystemError("cannot read " + path_.string(), error_number);
    }
    if (count < std::ssize(bytes)) return Status::Damaged(path_.string() + " ends too early");
    return {};
  }

 private:
  Path path_;
  Descriptor file_;
  uint64_t size_;
};

class RocksReader final : public DatabaseReader {
 public:
  RocksReader(Path folder, std::unique_ptr<rocksdb::DB> database)
      : folder_(std::move(folder)), database_(std::move(database)) {}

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
  std::unique_ptr<rocksdb::DB> database_;
};

class RocksFolders final : public Databases {
 public:
  Result<std::unique_ptr<DatabaseWriter>> Create(const Path& folder) override {
    return CreateRocksDatabase(folder);
  }

  Result<std::unique_ptr<DatabaseReader>> Open(const Path& folder,
                                               const proto::SavedShard& saved) override {
    // RocksDB checksums a table's blocks, but trusts its footer.
    PAWL_RETURN_IF_ERROR(CheckStoredFiles(*this, folder, saved, FileCheck::kTailIfEnough));
    OpenedDatabase opened = nullptr;
    const rocksdb::Status status = rocksdb::DB::OpenForReadOnly(RocksOptions(), folder, &opened);
    if (status.ok()) {
      std::unique_ptr<rocksdb::DB> database(std::exchange(opened, nullptr));
      return {std::make_unique<RocksReader>(folder, std::move(database))};
    }
    // While it opens, RocksDB also reports some system errors as corruption. The hashes decide.
    if (!status.IsIOError() || status.IsPathNotFound()) {
      PAWL_RETURN_IF_ERROR(CheckStoredFiles(*this, folder, saved, FileCheck::kWhole));
    }
    return Status::Failed(fmt::format("cannot open {}: {}", folder.string(), status.ToString()));
  }

  Result<std::unique_ptr<Scratch>> CreateScratch(Scratch::Options options) override {
    return CreateDiskScratch(std::move(options));
  }

  Result<std::unique_ptr<FileReader>> OpenFile(const Path& path) override {
    const std::string what = "cannot read " + path.string();
    // O_NONBLOCK keeps a named pipe from blocking the open.
    Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    struct stat facts = {};
    if (!file.valid() || fstat(file.get(), &facts) != 0) {
      return SystemError(what, errno == ENOTDIR ? ENOENT : errno);
    }
    if (!S_ISREG(facts.st_mode)) return Status::NotFound(what + ": it is not a regular file");
    return {std::make_unique<PosixFileReader>(path, std::move(file), facts.st_size)};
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
