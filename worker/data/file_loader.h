#ifndef PAWL_WORKER_DATA_FILE_LOADER_H_
#define PAWL_WORKER_DATA_FILE_LOADER_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "proto/job.pb.h"
#include "proto/model.pb.h"
#include "worker/data/cache/cache.h"

namespace pawl {

enum class DataUse { kTraining, kEvaluation };

// The run's cache. `columns` is what ResolveColumns gave. Only evaluation samples have groups, so
// data.group is no part of the training data's version.
Cache CacheOf(const proto::Job& job, const std::optional<proto::Columns>& columns, DataUse use,
              const LoadOptions& options);

struct LoadedFile {
  std::unique_ptr<Samples> samples;  // There may be none in it.
  proto::DataFile file;
  std::vector<Moments> moments;
  int32_t largest_label = 0;
};

// Training files of any format but idx, one at a time, through the run's cache. For one thread.
// What it has loaded may outlive it.
class FileLoader {
 public:
  FileLoader(const proto::Job& job, const std::optional<proto::Columns>& columns,
             const LoadOptions& options)
      : cache_(CacheOf(job, columns, DataUse::kTraining, options)) {}

  // A bad file is kBadInput, and the message names it.
  Result<LoadedFile> Load(const Path& path) const;

  // What Load gave for the path, though the source be gone. kNotFound unless the cache has samples
  // with that DataFile::hash. The DataFile has no `bytes` or `modified`.
  Result<LoadedFile> OpenCached(const Path& path, std::string_view hash) const;

  // Deletes the path's cache file. Samples that are loaded stay readable.
  void RemoveCached(const Path& path) const { cache_.Remove(path); }

 private:
  Cache cache_;
};

}  // namespace pawl

#endif  // PAWL_WORKER_DATA_FILE_LOADER_H_
