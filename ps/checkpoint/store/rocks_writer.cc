#include <fcntl.h>
#include <rocksdb/db.h>
#include <rocksdb/file_checksum.h>
#include <rocksdb/file_system.h>
#include <rocksdb/sst_file_writer.h>
#include <sys/stat.h>

#include <map>
#include <utility>

#include "common/base/bytes.h"
#include "common/base/hash.h"
#include "common/os/descriptor.h"
#include "ps/checkpoint/store/rocks.h"
#include "ps/checkpoint/store/stored_file.h"

namespace pawl {
namespace {

using rocksdb::IODebugContext;
using rocksdb::IOOptions;
using rocksdb::IOStatus;

constexpr uint64_t kTableBytes = 256 << 20;
// Bounds what is written but not yet on its way to the disk, and so the length of any one sync.
constexpr uint64_t kWriteBackBytes = 8 << 20;

// RocksDB syncs a dozen times to keep a new database valid at every moment. Nobody reads ours
// before it is finished, so these classes drop those syncs and Finish syncs each file once.
class UnsyncedFile final : public rocksdb::FSWritableFileOwnerWrapper {
 public:
  using FSWritableFileOwnerWrapper::FSWritableFileOwnerWrapper;

  IOStatus Sync(const IOOptions&, IODebugContext*) override { return {}; }
  IOStatus Fsync(const IOOptions&, IODebugContext*) override { return {}; }
};

class UnsyncedFolder final : public rocksdb::FSDirectory {
 public:
  IOStatus Fsync(const IOOptions&, IODebugContext*) override { return {}; }
  IOStatus Close(const IOOptions&, IODebugContext*) override { return {}; }
};

class UnsyncedFileSystem final : public rocksdb::FileSystemWrapper {
 public:
  UnsyncedFileSystem() : FileSystemWrapper(Default()) {}

  const char* Name() const override { return "PawlUnsynced"; }

  IOStatus NewWritableFile(const std::string& name, const rocksdb::FileOptions& options,
                           std::unique_ptr<rocksdb::FSWritableFile>* file,
                           IODebugContext* context) override {
    IOStatus status = target()->NewWritableFile(name, options, file, context);
    if (status.ok()) *file = std::make_unique<UnsyncedFile>(std::move(*file));
    return status;
  }

  // Ingestion reopens a table only to sync it, and takes this answer to mean that it need not.
  IOStatus ReopenWritableFile(const std::string&, const rocksdb::FileOptions&,
                              std::unique_ptr<rocksdb::FSWritableFile>*, IODebugContext*) override {
    return IOStatus::NotSupported();
  }

  // Ingestion copies a table that it cannot link only on this answer, which RocksDB itself does
  // not give for EPERM or ENOSYS, the usual errors of a file system without hard links.
  IOStatus LinkFile(const std::string& from, const std::string& to, const IOOptions& options,
                    IODebugContext* context) override {
    return target()->LinkFile(from, to, options, context).ok() ? IOStatus()
                                                               : IOStatus::NotSupported();
  }

  IOStatus NewDirectory(const std::string&, const IOOptions&,
                        std::unique_ptr<rocksdb::FSDirectory>* folder, IODebugContext*) override {
    *folder = std::make_unique<UnsyncedFolder>();
    return {};
  }
};

rocksdb::Env* UnsyncedEnv() {
  static rocksdb::Env* const env =  // Threads may outlive main().
      rocksdb::NewCompositeEnv(std::make_shared<UnsyncedFileSystem>()).release();
  return env;
}

// Hashes a table as it is written, which saves reading it back.
class TableHasher final : public rocksdb::FileChecksumGenerator {
 public:
  void Update(const char* bytes, size_t count) override { hasher_.Add({bytes, count}); }
  void Finalize() override {}
  std::string GetChecksum() const override { return hasher_.Finish(); }
  const char* Name() const override { return "XXH3-128"; }

 private:
  Hasher hasher_;
};

class TableHashers final : public rocksdb::FileChecksumGenFactory {
 public:
  std::unique_ptr<rocksdb::FileChecksumGenerator> CreateFileChecksumGenerator(
      const rocksdb::FileChecksumGenContext&) override {
    return std::make_unique<TableHasher>();
  }
  const char* Name() const override { return "PawlTableHashers"; }
};

Status SyncStoredFile(const Path& path) {
  const std::string what = "cannot sync " + path.string();
  const Descriptor file(open(path.c_str(), O_WRONLY | O_CLOEXEC));
  if (!file.valid() || fdatasync(file.get()) != 0) return SystemError(what, errno);
  return {};
}

// Writes sorted tables, then moves them into a new database. No value is written twice.
class RocksWriter final : public DatabaseWriter {
 public:
  RocksWriter(Path folder, bool draft)
      : folder_(std::move(folder)), draft_(draft), options_(RocksOptions()) {
    options_.env = UnsyncedEnv();
    options_.create_if_missing = true;
  }

  Status Add(std::string_view key, std::span<const float> values) override {
    if (table_ && table_->FileSize() >= kTableBytes) {
      PAWL_RETURN_IF_ERROR(FinishTable());
      if (!draft_) PAWL_RETURN_IF_ERROR(SyncStoredFile(table_paths_.back()));
    }
    if (!table_) PAWL_RETURN_IF_ERROR(StartTable());
    return Checked(table_->Put(key, BytesOf(values)));
  }

  Result<std::vector<proto::SavedFile>> Finish(TransferProgress& /*progress*/) override {
    if (table_) PAWL_RETURN_IF_ERROR(FinishTable());
    PAWL_ASSIGN_OR_RETURN(const auto table_hashes, IngestTables());

    FileSystem& files = RealFileSystem();
    PAWL_ASSIGN_OR_RETURN(const std::vector<std::string> names, files.List(folder_));
    std::vector<proto::SavedFile> saved;
    for (const std::string& name : names) {
      const Path path = folder_ / name;
      const auto table = table_hashes.find(name);
      if (table == table_hashes.end() && name != "CURRENT" && !name.starts_with("MANIFEST-")) {
        // The lock, the empty write-ahead log and the like are of no use to a reader.
        PAWL_RETURN_IF_ERROR(files.Remove(path));
        continue;
      }
      if (!draft_) PAWL_RETURN_IF_ERROR(SyncStoredFile(path));
      PAWL_ASSIGN_OR_RETURN(const auto file, OpenDiskFile(path));
      proto::SavedFile& described = saved.emplace_back();
      described.set_name(name);
      described.set_bytes(file->size());
      if (table == table_hashes.end()) {
        PAWL_ASSIGN_OR_RETURN(*described.mutable_hash(), HashFile(*file));
      } else {
        described.set_hash(table->second);
        PAWL_ASSIGN_OR_RETURN(*described.mutable_tail_hash(), HashFileTail(*file));
      }
    }
    if (saved.size() < table_paths_.size() + 2) {
      return Status::Failed(folder_.string() + " was removed while it was being written");
    }
    if (!draft_) PAWL_RETURN_IF_ERROR(files.SyncFolder(folder_));
    return saved;
  }

 private:
  Status Checked(const rocksdb::Status& status) const {
    if (status.ok()) return {};
    return Status::Failed(fmt::format("cannot write {}: {}", folder_.string(), status.ToString()));
  }

  Status StartTable() {
    rocksdb::EnvOptions writing(options_);
    writing.bytes_per_sync = draft_ ? 0 : kWriteBackBytes;
    writing.strict_bytes_per_sync = true;
    rocksdb::Options options = options_;
    options.file_checksum_gen_factory = std::make_shared<TableHashers>();
    // Fresh pages for the cache would take more CPU time from training than all the rest of a save.
    // Direct writes spare them too, but leave the disk idle between writes.
    table_ = std::make_unique<rocksdb::SstFileWriter>(writing, options, nullptr,
                                                      /*invalidate_page_cache=*/!draft_);
    table_paths_.push_back(folder_ / fmt::format("table-{}", table_paths_.size()));
    return Checked(table_->Open(table_paths_.back()));
  }

  Status FinishTable() {
    rocksdb::ExternalSstFileInfo table;
    PAWL_RETURN_IF_ERROR(Checked(table_->Finish(&table)));
    table_.reset();
    hashes_by_first_key_[table.smallest_key] = table.file_checksum;
    return {};
  }

  // Returns each table's hash, by the name that the database gave it.
  Result<std::map<std::string, std::string>> IngestTables() {
    OpenedDatabase opened = nullptr;
    PAWL_RETURN_IF_ERROR(Checked(rocksdb::DB::Open(options_, folder_, &opened)));
    const std::unique_ptr<rocksdb::DB> database(std::exchange(opened, nullptr));
    if (!table_paths_.empty()) {
      rocksdb::IngestExternalFileOptions ingesting;
      ingesting.move_files = true;
      ingesting.write_global_seqno = false;  // It would change bytes that are already hashed.
      PAWL_RETURN_IF_ERROR(Checked(database->IngestExternalFile(table_paths_, ingesting)));
    }
    std::vector<rocksdb::LiveFileMetaData> tables;
    database->GetLiveFilesMetaData(&tables);
    PAWL_RETURN_IF_ERROR(Checked(database->Close()));
    std::map<std::string, std::string> hashes;
    for (const rocksdb::LiveFileMetaData& table : tables) {
      hashes[table.relative_filename] = hashes_by_first_key_.at(table.smallestkey);
    }
    return hashes;
  }

  Path folder_;
  const bool draft_;
  rocksdb::Options options_;
  std::unique_ptr<rocksdb::SstFileWriter> table_;
  std::vector<std::string> table_paths_;
  std::map<std::string, std::string> hashes_by_first_key_;
};

}  // namespace

Result<std::unique_ptr<DatabaseWriter>> CreateRocksDatabase(const Path& folder, bool draft) {
  const std::string what = "cannot make the folder " + folder.string();
  if (mkdir(folder.c_str(), 0777) != 0) return SystemError(what, errno);
  return {std::make_unique<RocksWriter>(folder, draft)};
}

}  // namespace pawl
