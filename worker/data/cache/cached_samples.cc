#include "worker/data/cache/cached_samples.h"

#include <algorithm>

namespace pawl {
namespace {

// For each of training and evaluation, well within the usual limit of 1,024 descriptors.
constexpr size_t kMostOpenCacheFiles = 256;
constexpr int kMostRepairs = 3;

}  // namespace

Result<proto::DataFile> CachedSamples::Add(const Cache::Source& source) {
  PAWL_ASSIGN_OR_RETURN(CacheFile file, cache_.Obtain(source));
  proto::DataFile added = Add(source.path, std::move(file));
  added.set_bytes(source.bytes);
  added.set_modified(source.modified_ns);
  return added;
}

proto::DataFile CachedSamples::Add(const Path& source, CacheFile file) {
  const CacheFooter footer = file.footer();
  const std::vector<Moments> moments = file.TakeMoments();
  for (size_t i = 0; i < moments.size(); ++i) moments_[i].Add(moments[i]);
  largest_label_ = std::max(largest_label_, static_cast<int32_t>(footer.largest_label));
  contents_.Add(footer.contents);
  starts_.push_back(size() + footer.samples);
  if (parts_.size() >= kMostOpenCacheFiles) file.Close();
  parts_.push_back({source, std::move(file)});
  proto::DataFile added;
  added.set_path(source.native());
  added.set_hash(footer.contents.Hex());
  added.set_samples(footer.samples);
  return added;
}

Status CachedSamples::Repair() {
  Part& part = parts_[last_read_];
  if (++part.repairs > kMostRepairs) {
    return Status::Failed(fmt::format("the cache of {} was damaged {} times; is the disk sound?",
                                      part.source.string(), part.repairs));
  }
  part.file.Remove();
  // The source may have new times, or another form, and still the same samples.
  PAWL_ASSIGN_OR_RETURN(const Cache::Source source, cache_.Identify(part.source));
  PAWL_ASSIGN_OR_RETURN(CacheFile file, cache_.Obtain(source));
  if (file.footer().contents != part.file.footer().contents) {
    return Status::BadInput(part.source.string() +
                            ": it has changed since this worker started, and has other samples");
  }
  part.file = std::move(file);
  if (last_read_ >= kMostOpenCacheFiles) part.file.Close();
  return {};
}

Status CachedSamples::Fetch(std::span<const int64_t> indices, Batch& batch) {
  while (true) {
    Status status = Read(indices, batch);
    // A file that is not kept open looks damaged once another worker has converted it again.
    if (status.ok() || !parts_[last_read_].file.FollowReplacement()) return status;
  }
}

// Neighbours are read together.
Status CachedSamples::Read(std::span<const int64_t> indices, Batch& batch) {
  batch.Clear();
  for (size_t i = 0, count = 0; i < indices.size(); i += count) {
    const uint64_t first = indices[i];
    last_read_ = std::ranges::upper_bound(starts_, first) - starts_.begin() - 1;
    const uint64_t most = std::min<uint64_t>(indices.size() - i, starts_[last_read_ + 1] - first);
    count = 1;
    while (count < most && indices[i + count] == indices[i + count - 1] + 1) ++count;
    PAWL_RETURN_IF_ERROR(
        parts_[last_read_].file.Append(first - starts_[last_read_], count, batch, buffer_));
  }
  return {};
}

}  // namespace pawl
