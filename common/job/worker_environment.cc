#include "common/job/worker_environment.h"

#include <cstdlib>
#include <iomanip>
#include <sstream>

namespace pawl {

// Quoted words rather than JSON, because a path need not be UTF-8.
std::string WorkerEnvironment::Encode() const {
  std::ostringstream out;
  out << std::quoted(name) << ' ' << source.file << ' ' << source.overrides_dir;
  for (const std::string& setting : source.overrides) out << ' ' << std::quoted(setting);
  return out.str();
}

Result<std::optional<WorkerEnvironment>> WorkerEnvironment::Read() {
  const char* value = std::getenv(kWorkerVariable);
  if (value == nullptr) return std::optional<WorkerEnvironment>();
  WorkerEnvironment environment;
  std::istringstream in(value);
  if (!(in >> std::quoted(environment.name) >> environment.source.file >>
        environment.source.overrides_dir)) {
    return Status::BadInput(
        fmt::format("the variable {} is not as `pawl run` sets it", kWorkerVariable));
  }
  for (std::string setting; in >> std::quoted(setting);) {
    environment.source.overrides.push_back(setting);
  }
  return std::optional(std::move(environment));
}

}  // namespace pawl
