#ifndef PAWL_COMMON_STORE_STORE_H_
#define PAWL_COMMON_STORE_STORE_H_

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/os/file_system.h"

namespace pawl {

// Objects by name, as S3 keeps them. A put is all or nothing, and shows in every later call. One
// that has failed may still take effect, even much later, and so may a removal. Failures name the
// object: kNotFound if it is missing, kBadInput if the store refuses for good, and kFailed for what
// may pass. Thread-safe.
class Store {
 public:
  struct Object {
    std::string name;
    bool folder = false;  // Other objects' names go on from it, after a slash.
    uint64_t bytes = 0;
    int64_t modified_s = 0;  // Since 1970.
  };

  virtual ~Store() = default;

  // What is directly in it, sorted. A folder that has nothing is not missing.
  virtual Result<std::vector<Object>> List(const Path& folder) = 0;
  virtual Result<Object> Stat(const Path& path) = 0;
  // Fills `bytes`. kDamaged if the object ends first.
  virtual Status Get(const Path& path, uint64_t offset, std::span<char> bytes) = 0;
  virtual Status Put(const Path& path, FileReader& contents) = 0;
  // A missing one is no failure.
  virtual Status Remove(const Path& path) = 0;

  // How many calls at once are worth their threads.
  virtual size_t threads() const { return 8; }
  // As FileSystem::outages.
  virtual uint64_t outages() const { return 0; }
};

// The S3 plugin's one symbol. Its name must change whenever anything above does.
inline constexpr char kOpenS3Symbol[] = "PawlOpenS3v1";
using OpenS3Function = Store*();

}  // namespace pawl

#endif  // PAWL_COMMON_STORE_STORE_H_
