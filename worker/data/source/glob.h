#ifndef PAWL_WORKER_DATA_SOURCE_GLOB_H_
#define PAWL_WORKER_DATA_SOURCE_GLOB_H_

#include <map>
#include <span>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/os/file_system.h"
#include "worker/data/source/left_out.h"
#include "worker/data/source/stamp.h"

namespace pawl {

// What becomes of the folders that a pattern matches beside files.
enum class MatchedFolders { kRead, kLeftOut };

// The files that a shell-style pattern matches, or all of those below a folder, sorted by their
// bytes. kBadInput if there is none, or if a search finds those of a table such as Delta Lake's.
//
// It may be a URL. `**` stands for any number of folders. A pattern that matches only folders gives
// the files below them. Empty files are left out, and so are names that start with `_` or `.`,
// unless the pattern spells that character. A name that exists means itself, so a job may lie in a
// folder called "data [2]". Any other path with no wildcard is returned whether it exists or not.
Result<std::vector<Path>> ExpandGlob(const Path& pattern,
                                     MatchedFolders folders = MatchedFolders::kLeftOut,
                                     LeftOut* left_out = nullptr);

// The files of each pattern in turn, each once. What does not exist, or is empty, is left out, also
// if it is named exactly. kBadInput if a folder cannot be read, or is such a table. `notes` gains
// lines for the log, of which warnings start with "warning: ". `stamps` gains those that the search
// has seen on its way.
Result<std::vector<Path>> ListFiles(std::span<const std::string> patterns,
                                    std::vector<std::string>* notes = nullptr,
                                    MatchedFolders folders = MatchedFolders::kRead,
                                    std::map<Path, FileStamp>* stamps = nullptr);

// Whether it is a file that has no bytes, or none once it is decompressed.
bool IsEmptyFile(const Path& path);

}  // namespace pawl

#endif  // PAWL_WORKER_DATA_SOURCE_GLOB_H_
