#ifndef PAWL_PS_CHECKPOINT_REMOTE_STORE_VIEW_H_
#define PAWL_PS_CHECKPOINT_REMOTE_STORE_VIEW_H_

#include <memory>
#include <mutex>
#include <string>

#include "ps/checkpoint/remote/store_index.h"
#include "ps/checkpoint/store/database.h"

namespace pawl {

// One store, as the run folder that its newest index describes. It is for those who read, and for
// shards, which can only add databases to a save. Thread-safe.
class StoreView : public FileSystem, public Databases {
 public:
  // A database is made in `drafts` on the `local` disk, and then uploaded. What the references name
  // outlives it.
  StoreView(Store& store, Path root, Storage local, Path drafts = {});

  const Path& root() const { return root_; }
  // Whether the path is the root, or starts with it.
  bool Holds(const Path& path) const;

  Result<std::string> ReadFile(const Path& path) override;
  Result<std::vector<std::string>> List(const Path& folder) override;
  // Only from a checkpoint's database to the same file of a save. The owner resolves it.
  Status Link(const Path& from, const Path& to) override;
  // A save's folders come with their files, and those are durable at once.
  Status MakeFolder(const Path& /*path*/) override { return {}; }
  Status SyncFolder(const Path& /*path*/) override { return {}; }
  Status WriteFile(const Path& path, std::string_view /*contents*/) override {
    return Refuse(path);
  }
  Status Rename(const Path& from, const Path& /*to*/) override { return Refuse(from); }
  Status Remove(const Path& path) override { return Refuse(path); }

  Result<std::unique_ptr<DatabaseWriter>> Create(const Path& folder) override;
  Result<std::unique_ptr<DatabaseReader>> Open(const Path& folder,
                                               const proto::SavedShard& saved) override;
  Result<std::unique_ptr<DatabaseReader>> OpenThrough(Databases& source, const Path& folder,
                                                      const proto::SavedShard& saved) override;
  Result<std::unique_ptr<FileReader>> OpenFile(const Path& path) override;
  Result<std::unique_ptr<Scratch>> CreateScratch(Scratch::Options options) override;

 protected:
  virtual Result<std::shared_ptr<const StoreIndex>> Index();
  std::string Within(const Path& path) const;
  Path PathOf(const std::string& object) const { return root_ / kFilesFolder / object; }
  static Status Missing(std::string_view verb, const Path& path);
  // To the checkpoint code, kBadInput is about the model, and never about where it is kept.
  static Status AsFailure(const Status& status);

  Store& store_;

 private:
  class Upload;

  static Status Refuse(const Path& path);
  Result<StoreIndex::Entry> FindFile(const Path& path);
  Result<UploadName> NameInSave(const Path& file) const;

  const Path root_;
  const Storage local_;
  const Path drafts_;
  std::mutex mutex_;
  std::shared_ptr<const NamedIndex> latest_;
};

}  // namespace pawl

#endif  // PAWL_PS_CHECKPOINT_REMOTE_STORE_VIEW_H_
