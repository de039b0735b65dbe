#ifndef PAWL_TOOLS_PAWL_RUN_HEALTH_FILE_H_
#define PAWL_TOOLS_PAWL_RUN_HEALTH_FILE_H_

#include <utility>

#include "common/base/clock.h"
#include "common/base/status.h"
#include "common/os/file_system.h"

namespace pawl::run {

// A file whose age tells a probe whether a loop still turns.
class HealthFile {
 public:
  // With an empty path it does nothing.
  explicit HealthFile(Path path) : path_(std::move(path)) {}

  // Makes the file or renews its time, at most once a second. Of failures in a row, only the first
  // is returned.
  Status Touch(Time now);

 private:
  Path path_;
  Time next_;
  bool failing_ = false;
};

}  // namespace pawl::run

#endif  // PAWL_TOOLS_PAWL_RUN_HEALTH_FILE_H_
