#include "tools/pawl/run/health_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "common/os/descriptor.h"

namespace pawl::run {

Status HealthFile::Touch(Time now) {
  if (path_.empty() || now < next_) return {};
  next_ = now + std::chrono::seconds(1);
  const Descriptor file(open(path_.c_str(), O_WRONLY | O_CREAT | O_NONBLOCK | O_CLOEXEC, 0666));
  const bool failed = !file.valid() || futimens(file.get(), nullptr) != 0;
  const int error_number = errno;
  if (std::exchange(failing_, failed) || !failed) return {};
  return SystemError("--health_file: cannot touch " + path_.string(), error_number);
}

}  // namespace pawl::run
