#ifndef PAWL_WORKER_DATA_CACHE_CACHED_SAMPLES_H_
#define PAWL_WORKER_DATA_CACHE_CACHED_SAMPLES_H_

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "proto/model.pb.h"
#include "worker/data/cache/cache.h"

namespace pawl {

// The samples of several files, one after another.
class CachedSamples final : public Samples {
 public:
  explicit CachedSamples(Cache cache)
      : cache_(std::move(cache)), moments_(cache_.format().data.numeric_size()) {}

  // Converts the source if need be.
  Result<proto::DataFile> Add(const Cache::Source& source);
  // Of the source, the result has only the path.
  proto::DataFile Add(const Path& source, CacheFile file);

  uint64_t size() const override { return starts_.back(); }
  int64_t width() const override { return std::ssize(moments_); }
  int32_t largest_label() const { return largest_label_; }
  const std::vector<Moments>& moments() const { return moments_; }
  const SequenceHash& contents() const { return contents_; }

  Status Repair() override;

 private:
  struct Part {
    Path source;
    CacheFile file;
    int repairs = 0;
  };

  Status Fetch(std::span<const int64_t> indices, Batch& batch) override;
  Status Read(std::span<const int64_t> indices, Batch& batch);

  const Cache cache_;
  std::vector<Part> parts_;
  std::vector<uint64_t> starts_ = {0};  // Of each part, and the end of the last.
  std::vector<Moments> moments_;
  SequenceHash contents_;
  int32_t largest_label_ = 0;
  size_t last_read_ = 0;
  std::string buffer_;
};

}  // namespace pawl

#endif  // PAWL_WORKER_DATA_CACHE_CACHED_SAMPLES_H_
