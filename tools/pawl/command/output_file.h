#ifndef PAWL_TOOLS_PAWL_COMMAND_OUTPUT_FILE_H_
#define PAWL_TOOLS_PAWL_COMMAND_OUTPUT_FILE_H_

#include <string_view>

#include "common/base/status.h"
#include "common/os/descriptor.h"
#include "common/os/file_system.h"

namespace pawl {

// A file that changes only once it is whole. A pipe or a device is written as it goes.
class OutputFile {
 public:
  explicit OutputFile(Path path) : path_(std::move(path)) {}
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  // kBadInput if it cannot be written, or is part of a run or a checkpoint.
  Status Open();
  Status Write(std::string_view text);
  Status Commit();

 private:
  Status Failure() const { return SystemError("cannot write " + path_.string(), errno); }

  Path path_;
  Path draft_;  // Empty unless there is one.
  Descriptor file_;
};

}  // namespace pawl

#endif  // PAWL_TOOLS_PAWL_COMMAND_OUTPUT_FILE_H_
