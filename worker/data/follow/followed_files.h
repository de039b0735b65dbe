#ifndef PAWL_WORKER_DATA_FOLLOW_FOLLOWED_FILES_H_
#define PAWL_WORKER_DATA_FOLLOW_FOLLOWED_FILES_H_

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "proto/wire.pb.h"
#include "worker/data/dataset.h"
#include "worker/data/file_loader.h"
#include "worker/data/source/stamp.h"

namespace pawl {

// A worker's view of the files of a run with data.follow. It holds one at a time.
class FollowedFiles {
 public:
  using Survey = proto::TaskResult::Survey;

  FollowedFiles(const proto::Job& job, const Dataset& dataset, LoadOptions options);

  // Finds the first file that is not among those `trained` on, and converts it, which may take
  // long.
  Result<Survey> FindNext(std::span<const proto::DataFile> trained);

  bool Holds(const proto::DataFile& file) const {
    return held_ && held_->file.path() == file.path() && held_->file.hash() == file.hash();
  }
  // It may take long. It fails if neither the cache nor the file has those samples any more.
  Status Hold(const proto::DataFile& file);
  Samples& samples() { return *held_->samples; }

 private:
  // Fills in `survey`, and returns true, unless the file is to be passed over. `earlier` is the
  // entry with its path, if any.
  Result<bool> Examine(const Path& path, const proto::DataFile* earlier,
                       std::span<const proto::DataFile> trained, Survey& survey);

  const std::vector<std::string> patterns_;
  const bool waits_;
  const int32_t classes_;
  const LoadOptions options_;
  const FileLoader loader_;
  std::optional<LoadedFile> held_;
  // Files that were trained on under another time or path, with the hash of their samples.
  std::map<Path, std::pair<FileStamp, std::string>> recognized_;
};

}  // namespace pawl

#endif  // PAWL_WORKER_DATA_FOLLOW_FOLLOWED_FILES_H_
