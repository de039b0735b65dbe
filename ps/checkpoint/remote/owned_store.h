#ifndef PAWL_PS_CHECKPOINT_REMOTE_OWNED_STORE_H_
#define PAWL_PS_CHECKPOINT_REMOTE_OWNED_STORE_H_

#include <atomic>
#include <memory>
#include <set>
#include <string>

#include "ps/checkpoint/remote/store_view.h"

namespace pawl {

// A store as its coordinator holds it. Renaming, linking and removing change an index in memory,
// and a sync writes that as a new object. So objects never change, and the catalog's rules for a
// crash hold as they do in a folder.
//
// The first call claims an epoch. Each write of the index is followed by a listing, and counts only
// if that shows no later claim. A successor reads the index after its claim, so it has all that
// counted. Objects are removed only after a write that counted, and only those that were there
// before it. Their names are never used again, so a removal that comes late does no harm.
//
// One thread uses it, except for the last three calls.
class OwnedStore final : public StoreView {
 public:
  OwnedStore(Store& store, Path root, Storage local, uint64_t incarnation)
      : StoreView(store, std::move(root), local), incarnation_(incarnation) {}

  // For a save's folder, it first takes in what the shards have uploaded.
  Result<std::vector<std::string>> List(const Path& folder) override;
  Status WriteFile(const Path& path, std::string_view contents) override;
  Status CopyFile(const Path& path, FileReader& contents);
  Status MakeFolder(const Path& path) override;
  Status SyncFolder(const Path& path) override;
  Status Rename(const Path& from, const Path& to) override;
  Status Link(const Path& from, const Path& to) override;
  Status Remove(const Path& path) override;

  // Looks for a later claim. It is a failure too if this has made none yet.
  Status CheckClaim();
  // Whether it has found one. It then changes nothing more.
  bool lost() const { return lost_; }
  Status Loss() const;

 private:
  Result<std::shared_ptr<const StoreIndex>> Index() override;
  Status Claim();
  Status RefuseOtherContents();
  Result<std::map<IndexName, uint64_t>> ListUnlessLost();
  // Runs `put` on the path of a new object, and gives that the name `path`.
  Status AddFile(const Path& path, uint64_t bytes, const std::function<Status(const Path&)>& put);
  Status TakeUploads(const std::string& save);
  Status Commit();
  Result<std::vector<Path>> ListUnused();
  bool IsOpenSave(const std::string& name) const;

  const uint64_t incarnation_;
  std::atomic<uint64_t> epoch_ = 0;  // 0 until it has written its claim.
  std::atomic<bool> lost_ = false;
  uint64_t numbers_ = 0;  // Of its indices and files.
  std::shared_ptr<StoreIndex> index_;
  bool changed_ = false;    // Since the last write that counted.
  bool has_unused_ = true;  // Whether objects may be waiting to be removed.
};

}  // namespace pawl

#endif  // PAWL_PS_CHECKPOINT_REMOTE_OWNED_STORE_H_
