#ifndef PAWL_WORKER_DATA_SOURCE_REPEATS_H_
#define PAWL_WORKER_DATA_SOURCE_REPEATS_H_

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "common/os/file_system.h"

namespace pawl {

// Notices a file that is reached twice, under whatever names, if a search found it at least once.
// To name it exactly both times is taken to be meant.
class RepeatWatch {
 public:
  // `files` are what `pattern` stands for. All training files come before any `held_out` ones.
  void See(const Path& pattern, std::span<const Path> files, bool held_out = false);

  // Of the files seen so far, which later ones are still compared with.
  void ForgetRepeats() { twice_ = leaked_ = Repeats(); }

  // Lines for the log.
  std::vector<std::string> Notes() const;

 private:
  struct Visit {
    Path path;
    bool searched = false;
  };
  struct Repeats {
    size_t count = 0;
    Path first, second;  // Of the earliest.
  };
  using Visits = std::map<std::pair<uint64_t, uint64_t>, Visit>;  // By device and inode.

  Visits read_, held_out_;
  Repeats twice_, leaked_;
};

}  // namespace pawl

#endif  // PAWL_WORKER_DATA_SOURCE_REPEATS_H_
