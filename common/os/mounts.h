#ifndef PAWL_COMMON_OS_MOUNTS_H_
#define PAWL_COMMON_OS_MOUNTS_H_

#include <string>

#include "common/os/file_system.h"

// What the kernel knows about the place of a folder.
namespace pawl {

// The type of the file system that holds `path`, or would: "ext4", "fuse.s3fs". Empty if unknown.
std::string FileSystemType(const Path& path);

// One word that tells a folder from its copies and successors, by whatever path it is reached, for
// as long as a process keeps it open. Empty if the file system gives no such thing.
std::string MarkOfFolder(const Path& folder);

enum class Sameness { kSame, kDifferent, kUnknown };
// Only marks from one file system, as one host's kernel sees it, can be compared.
Sameness CompareMarks(std::string_view a, std::string_view b);

}  // namespace pawl

#endif  // PAWL_COMMON_OS_MOUNTS_H_
