#ifndef PAWL_WORKER_DATA_SOURCE_LEFT_OUT_H_
#define PAWL_WORKER_DATA_SOURCE_LEFT_OUT_H_

#include <set>
#include <span>
#include <string>
#include <vector>

#include "common/os/file_system.h"

namespace pawl {

// What searches passed over.
struct LeftOut {
  // Drops these files, which are read after all, and the folders that they are in.
  void Forget(std::span<const Path> files);

  // Lines for the log, of which warnings start with "warning: ". Writers' markers get none.
  std::vector<std::string> Notes() const;

  std::set<Path> underscored;  // Files and folders.
  std::set<Path> empty;
  std::set<Path> folders;  // Those that a pattern matched beside files.
};

}  // namespace pawl

#endif  // PAWL_WORKER_DATA_SOURCE_LEFT_OUT_H_
