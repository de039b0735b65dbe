#include "ps/checkpoint/store/database.h"

namespace pawl {

Status LinkDatabase(FileSystem& files, const Path& from, const Path& to,
                    const proto::SavedShard& saved, std::atomic<uint64_t>& bytes_done) {
  PAWL_RETURN_IF_ERROR(files.List(to.parent_path()).status());
  PAWL_RETURN_IF_ERROR(files.MakeFolder(to));
  for (const proto::SavedFile& file : saved.files()) {
    PAWL_RETURN_IF_ERROR(files.Link(from / file.name(), to / file.name()));
    bytes_done += file.bytes();
  }
  return files.SyncFolder(to);
}

}  // namespace pawl
