#ifndef PAWL_WORKER_DATA_SOURCE_FOLDERS_H_
#define PAWL_WORKER_DATA_SOURCE_FOLDERS_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/os/file_system.h"
#include "worker/data/source/stamp.h"

namespace pawl {

// Where one search for data files looks: the disk, or a bucket.
class Folders {
 public:
  static std::unique_ptr<Folders> For(const Path& pattern);
  virtual ~Folders() = default;

  virtual bool IsFolder(const Path& path) = 0;
  // A broken link is there, so that opening it reports it.
  virtual bool IsThere(const Path& path) = 0;
  virtual bool IsLink(const Path& path) = 0;
  // Without links. Empty if it is not there.
  virtual Path Canonical(const Path& path) = 0;
  virtual Result<std::vector<std::string>> List(const Path& folder) = 0;
  // Of a file, if a listing has shown it.
  virtual std::optional<FileStamp> ListedStamp(const Path& /*file*/) const { return std::nullopt; }
  // The first failure behind an answer of no.
  virtual Status status() const { return {}; }
};

// Whether a data file is known not to exist.
bool IsGone(const Path& file);

}  // namespace pawl

#endif  // PAWL_WORKER_DATA_SOURCE_FOLDERS_H_
