#ifndef PAWL_COMMON_RUN_FOLDER_ADDRESS_FILE_H_
#define PAWL_COMMON_RUN_FOLDER_ADDRESS_FILE_H_

#include "common/base/status.h"
#include "common/os/file_system.h"
#include "common/run_folder/run_folder.h"
#include "proto/wire.pb.h"

// RUN_DIR/coordinator: "ADDRESS encrypted|plain MARK", where MARK is that of the folder. Both calls
// block.
namespace pawl {

// For the holder of the coordinator's lock, who keeps the returned lock while it serves.
Result<FolderLock> PublishAddress(FileSystem& files, const Path& run_dir,
                                  const proto::Endpoint& endpoint);

struct PublishedAddress {
  proto::Endpoint endpoint;
  // Whether it is known to have been published in this very folder, and not in one that was then
  // copied. Where locks do not reach between hosts, that takes several calls in a second or so.
  bool made_here = false;
};

// kNotFound if there is none.
Result<PublishedAddress> ReadAddressFile(const Path& run_dir);

}  // namespace pawl

#endif  // PAWL_COMMON_RUN_FOLDER_ADDRESS_FILE_H_
