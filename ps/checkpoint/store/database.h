#ifndef PAWL_PS_CHECKPOINT_STORE_DATABASE_H_
#define PAWL_PS_CHECKPOINT_STORE_DATABASE_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "common/os/file_system.h"
#include "proto/checkpoint.pb.h"
#include "ps/checkpoint/scratch/scratch.h"

namespace pawl {

// Shared between a transfer and the thread that watches it.
struct TransferProgress {
  std::atomic<uint64_t> bytes{0};
  std::atomic<bool> cancelled{false};  // The transfer soon returns kCancelled.
};

// Shows that a long reading goes on, and lets it be cancelled.
class WatchedFile final : public FileReader {
 public:
  WatchedFile(FileReader& file, TransferProgress& progress) : file_(file), progress_(progress) {}

  uint64_t size() const override { return file_.size(); }
  Status Read(uint64_t offset, std::span<char> bytes) override {
    if (progress_.cancelled) return Status::Cancelled("the save was abandoned");
    progress_.bytes += bytes.size();
    return file_.Read(offset, bytes);
  }

 private:
  FileReader& file_;
  TransferProgress& progress_;
};

class DatabaseWriter {
 public:
  virtual ~DatabaseWriter() = default;

  // Keys come in ascending order.
  virtual Status Add(std::string_view key, std::span<const float> values) = 0;
  // Closes the database, syncs its files and its folder, and describes the files.
  virtual Result<std::vector<proto::SavedFile>> Finish(TransferProgress& progress) = 0;
};

class DatabaseReader {
 public:
  virtual ~DatabaseReader() = default;

  // kDamaged unless the key holds exactly `values.size()` floats. Thread-safe.
  virtual Status Read(std::string_view key, std::span<float> values) = 0;
};

// Makes and opens write-once databases, each in a folder of its own. Thread-safe.
class Databases {
 public:
  virtual ~Databases() = default;

  // Makes the folder, but not its parent.
  virtual Result<std::unique_ptr<DatabaseWriter>> Create(const Path& folder) = 0;
  // The same for one that is copied elsewhere at once, so nothing need be synced.
  virtual Result<std::unique_ptr<DatabaseWriter>> CreateDraft(const Path& folder) {
    return Create(folder);
  }
  // Writes nothing. kDamaged if the folder or its files are missing or not what `saved` describes.
  virtual Result<std::unique_ptr<DatabaseReader>> Open(const Path& folder,
                                                       const proto::SavedShard& saved) = 0;
  // The same for a database of this kind that only `source.OpenFile` can reach.
  virtual Result<std::unique_ptr<DatabaseReader>> OpenThrough(Databases& source, const Path& folder,
                                                              const proto::SavedShard& saved) = 0;
  // Any file, in a database or not. kNotFound if there is no regular file at `path`.
  virtual Result<std::unique_ptr<FileReader>> OpenFile(const Path& path) = 0;
  virtual Result<std::unique_ptr<Scratch>> CreateScratch(Scratch::Options options) = 0;
};

Databases& RocksDatabases();

// Where checkpoints live.
struct Storage {
  FileSystem& files;
  Databases& databases;
};

// Gives the files of the database in `from` second names in the new folder `to`, and syncs it. It
// never makes the parent, so a save that the coordinator has cleared away cannot come back.
Status LinkDatabase(FileSystem& files, const Path& from, const Path& to,
                    const proto::SavedShard& saved, std::atomic<uint64_t>& bytes_done);

// The disk alone. AnyStorage reaches stores too.
inline Storage RealStorage() { return {RealFileSystem(), RocksDatabases()}; }

}  // namespace pawl

#endif  // PAWL_PS_CHECKPOINT_STORE_DATABASE_H_
