#ifndef PAWL_PS_CHECKPOINT_REMOTE_STORE_ROUTER_H_
#define PAWL_PS_CHECKPOINT_REMOTE_STORE_ROUTER_H_

#include <map>
#include <memory>
#include <mutex>

#include "ps/checkpoint/remote/owned_store.h"

namespace pawl {

// Takes each call to the store that its path is in, or else to the local disk. A URL that is in no
// run's store can be read as a plain file. Thread-safe.
class StoreRouter final : public FileSystem, public Databases {
 public:
  // For `drafts`, see StoreView. With `owned`, that store is reached through it. What the
  // references name outlives this.
  StoreRouter(Store& store, Storage local, Path drafts = {}, std::shared_ptr<OwnedStore> owned = {})
      : store_(store), local_(local), drafts_(std::move(drafts)), owned_(std::move(owned)) {}

  Storage storage() { return {*this, *this}; }

  Result<std::string> ReadFile(const Path& path) override;
  Status WriteFile(const Path& path, std::string_view contents) override;
  Status MakeFolder(const Path& path) override;
  Status SyncFolder(const Path& path) override;
  Status Rename(const Path& from, const Path& to) override;
  Status Link(const Path& from, const Path& to) override;
  Status Remove(const Path& path) override;
  Result<std::vector<std::string>> List(const Path& folder) override;
  uint64_t outages() const override { return store_.outages(); }

  Result<std::unique_ptr<DatabaseWriter>> Create(const Path& folder) override;
  Result<std::unique_ptr<DatabaseReader>> Open(const Path& folder,
                                               const proto::SavedShard& saved) override;
  Result<std::unique_ptr<DatabaseReader>> OpenThrough(Databases& source, const Path& folder,
                                                      const proto::SavedShard& saved) override;
  Result<std::unique_ptr<FileReader>> OpenFile(const Path& path) override;
  Result<std::unique_ptr<Scratch>> CreateScratch(Scratch::Options options) override;

  // kNotFound for a URL that is in no run's store. Null for a path on the disk that is in none.
  Result<StoreView*> ViewOf(const Path& path);

 private:
  Result<Storage> Route(const Path& path);

  Store& store_;
  const Storage local_;
  const Path drafts_;
  const std::shared_ptr<OwnedStore> owned_;
  std::mutex mutex_;
  std::map<std::string, StoreView> views_;  // By root.
};

// For reading checkpoints, wherever they are.
StoreRouter& AnyStorage();

}  // namespace pawl

#endif  // PAWL_PS_CHECKPOINT_REMOTE_STORE_ROUTER_H_
