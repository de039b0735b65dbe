#ifndef PAWL_TESTS_SUPPORT_FAKE_DISK_H_
#define PAWL_TESTS_SUPPORT_FAKE_DISK_H_

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/random.h"
#include "common/os/file_system.h"
#include "ps/checkpoint/store/database.h"

namespace pawl {

// A disk in memory that promises no more than FileSystem and Databases do. It is deterministic and
// thread-safe, and must outlive its readers and writers. Every path starts at one root, and a
// rename stays within its folder. A database is a folder with one file, kTableName.
class FakeDisk final : public FileSystem, public Databases {
 public:
  static constexpr std::string_view kTableName = "table";

  FakeDisk();
  ~FakeDisk() override;

  Storage storage() { return {*this, *this}; }

  // Forgets all, or any part, of the changes to folders that were not synced, and cuts short the
  // files that were not. Writers from before the cut fail.
  void PowerCut(Random& random);

  // While the disk is full, whatever needs space fails. Reading, renaming and removing work.
  void SetFull(bool full);

  // After `operations` more, every one fails and changes nothing, as if the process had died. A
  // call may take several: WriteFile truncates and then writes, and Remove takes one for each name.
  void FailAfter(uint64_t operations);
  // Ends FailAfter, and returns whether it made anything fail.
  bool StopFailing();

  // Damage, which is durable at once. Each is kNotFound unless the path exists.
  Status FlipByte(const Path& file, uint64_t offset);  // The offset wraps around.
  Status Truncate(const Path& file, uint64_t bytes);
  Status Lose(const Path& file_or_folder);

  // Every file below a folder, sorted.
  std::vector<Path> FilesUnder(const Path& folder);

  Result<std::string> ReadFile(const Path& path) override;
  Status WriteFile(const Path& path, std::string_view contents) override;
  Status MakeFolder(const Path& path) override;
  Status SyncFolder(const Path& path) override;
  Status Rename(const Path& from, const Path& to) override;
  Status Link(const Path& from, const Path& to) override;
  Status Remove(const Path& path) override;
  Result<std::vector<std::string>> List(const Path& folder) override;

  Result<std::unique_ptr<DatabaseWriter>> Create(const Path& folder) override;
  Result<std::unique_ptr<DatabaseReader>> Open(const Path& folder,
                                               const proto::SavedShard& saved) override;
  Result<std::unique_ptr<DatabaseReader>> OpenThrough(Databases& source, const Path& folder,
                                                      const proto::SavedShard& saved) override;
  Result<std::unique_ptr<FileReader>> OpenFile(const Path& path) override;
  // It is a disk of its own, which forgets all that it may at once.
  Result<std::unique_ptr<Scratch>> CreateScratch(Scratch::Options options) override;

 private:
  struct Node;
  class Writer;
  class Reader;
  class File;
  // Where a path's last name is, or would be.
  struct Entry {
    std::shared_ptr<Node> parent;
    std::string name;
    std::shared_ptr<Node> node;
  };

  // These need the mutex held.
  Status Operate(const Path& path);
  Status OperateWithSpace(const Path& path);
  Entry Find(const Path& path) const;
  Result<std::shared_ptr<Node>> FindExisting(const Path& path, bool folder) const;
  Status RemoveEntry(Node& parent, const std::string& name, const Path& path);

  std::mutex mutex_;
  std::shared_ptr<Node> root_;
  bool full_ = false;
  std::optional<uint64_t> operations_left_;
  bool failed_ = false;
  uint64_t power_cuts_ = 0;
};

}  // namespace pawl

#endif  // PAWL_TESTS_SUPPORT_FAKE_DISK_H_
