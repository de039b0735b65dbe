#ifndef PAWL_PS_CHECKPOINT_STORE_STORED_FILE_H_
#define PAWL_PS_CHECKPOINT_STORE_STORED_FILE_H_

#include <memory>
#include <string>

#include "common/base/status.h"
#include "proto/checkpoint.pb.h"
#include "ps/checkpoint/store/database.h"

// Compares a database's files with what the manifest says of them.
namespace pawl {

// The hash of the file's bytes, and that of its last 64 KiB.
Result<std::string> HashFile(FileReader& file);
Result<std::string> HashFileTail(FileReader& file);

// kDamaged if the file is missing or has another size.
Result<std::unique_ptr<FileReader>> OpenStoredFile(Databases& databases, const Path& folder,
                                                   const proto::SavedFile& saved);

enum class FileCheck {
  kWhole,
  kTailIfEnough,  // Only the tail of a file that has a tail hash.
};

// kDamaged if the hash differs.
Status CheckStoredFile(FileReader& file, const Path& folder, const proto::SavedFile& saved,
                       FileCheck check);

// Both of the above for each of a shard's files, up to the first failure.
Status CheckStoredFiles(Databases& databases, const Path& folder, const proto::SavedShard& saved,
                        FileCheck check);

}  // namespace pawl

#endif  // PAWL_PS_CHECKPOINT_STORE_STORED_FILE_H_
