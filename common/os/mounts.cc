#include "common/os/mounts.h"

#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

#include <fstream>
#include <sstream>

namespace pawl {

std::string FileSystemType(const Path& path) {
  struct stat facts = {};
  for (Path existing = path; stat(existing.c_str(), &facts) != 0;) {
    if (!existing.has_relative_path()) return {};
    existing = existing.parent_path();
  }
  const std::string device = fmt::format("{}:{}", major(facts.st_dev), minor(facts.st_dev));
  std::ifstream mounts("/proc/self/mountinfo");
  // ID PARENT DEVICE ROOT PATH OPTIONS ... - TYPE SOURCE OPTIONS
  for (std::string line; std::getline(mounts, line);) {
    std::istringstream words(line);
    std::string word;
    if (!(words >> word >> word >> word) || word != device) continue;
    while (words >> word) {
      if (word == "-" && words >> word) return word;
    }
  }
  return {};
}

std::string MarkOfFolder(const Path& folder) {
  // FUSE_SUPER_MAGIC, which the kernel headers of conda-forge's compiler lack.
  constexpr int kFuseMagic = 0x65735546;
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  struct stat facts = {};
  struct statfs system = {};
  // A FUSE file system may number a folder anew whenever it has dropped it from its cache.
  if (boot.empty() || stat(folder.c_str(), &facts) != 0 || statfs(folder.c_str(), &system) != 0 ||
      system.f_type == kFuseMagic) {
    return {};
  }
  return fmt::format("{}/{}/{}", boot, facts.st_dev, facts.st_ino);
}

Sameness CompareMarks(std::string_view a, std::string_view b) {
  const auto file_system = [](std::string_view mark) { return mark.substr(0, mark.rfind('/')); };
  if (a.empty() || file_system(a) != file_system(b)) return Sameness::kUnknown;
  return a == b ? Sameness::kSame : Sameness::kDifferent;
}

}  // namespace pawl
