#ifndef PAWL_WORKER_DATA_SOURCE_GLOB_H_
#define PAWL_WORKER_DATA_SOURCE_GLOB_H_

#include <span>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/os/file_system.h"

namespace pawl {

// The files that a shell-style pattern matches, or all of those below a folder, sorted by their
// bytes. kBadInput if there is none.
//
// `**` stands for any number of folders. A pattern that matches only folders gives the files below
// them. Empty files are left out, and so are names that start with `_` or `.`, unless the pattern
// spells that character. A name that exists means itself, so a job may lie in a folder called
// "data [2]". Any other path with no wildcard is returned whether it exists or not.
Result<std::vector<Path>> ExpandGlob(const Path& pattern);

// The files of each pattern in turn, each once. What does not exist, or is empty, is left out, also
// if it is named exactly. kBadInput if a folder cannot be read.
Result<std::vector<Path>> ListFiles(std::span<const std::string> patterns);

// Whether it is a file that has no bytes, or none once it is decompressed.
bool IsEmptyFile(const Path& path);

}  // namespace pawl

#endif  // PAWL_WORKER_DATA_SOURCE_GLOB_H_
