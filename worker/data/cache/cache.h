#ifndef PAWL_WORKER_DATA_CACHE_CACHE_H_
#define PAWL_WORKER_DATA_CACHE_CACHE_H_

#include <cstdint>
#include <memory>
#include <optional>

#include "common/base/clock.h"
#include "common/base/status.h"
#include "common/os/file_system.h"
#include "worker/data/cache/cache_file.h"
#include "worker/data/source/parallel_load.h"

namespace pawl {

// A folder with a CacheFile for each source, which any number of processes fill and read at once.
//
// A process converts into a draft that it has locked, and renames it when it is whole. The others
// wait while the draft changes. A kill frees the lock, and one of them starts the draft again. If
// it stops changing they move on to the next draft's name, so no lock is ever stolen.
class Cache {
 public:
  struct Source {
    Path path;
    uint64_t key = 0;  // Changes with the file, and with the settings that a conversion uses.
    uint64_t bytes = 0;
    int64_t modified_ns = 0;
    bool advise = false;  // Whether its conversion warns of what looks wrong with the job.
  };

  // `patience` is how long a draft may stand still.
  Cache(Path folder, SampleFormat format, Duration patience, LoadOptions options);

  // kBadInput if the file cannot be read.
  Result<Source> Identify(const Path& path) const;

  // Converts the source, unless that has been done or another process is doing it.
  Status Prepare(const Source& source) const;
  // The same, but it waits for the other process. Failures name the source.
  Result<CacheFile> Obtain(const Source& source) const;

  // Whatever the cache has for the path, without a look at the source. kNotFound if nothing.
  Result<CacheFile> Find(const Path& path) const;
  // Deletes that, if there is any. Whoever has it open can still read it.
  void Remove(const Path& path) const;

  const SampleFormat& format() const { return format_; }

  // Removes those that killed processes have left.
  void RemoveDrafts() const;

 private:
  Path PlaceOf(const Path& source) const;
  // Nothing if another process holds the draft.
  Result<std::optional<CacheFile>> TryToObtain(const Source& source, const Path& draft) const;
  Status Convert(const Source& source, const Descriptor& draft) const;

  Path folder_;
  SampleFormat format_;
  Duration patience_;
  LoadOptions options_;
  // Whether this or a copy of it has given a file's warnings. Other files would repeat them.
  std::shared_ptr<bool> advised_ = std::make_shared<bool>(false);
};

}  // namespace pawl

#endif  // PAWL_WORKER_DATA_CACHE_CACHE_H_
