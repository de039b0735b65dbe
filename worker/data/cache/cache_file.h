#ifndef PAWL_WORKER_DATA_CACHE_CACHE_FILE_H_
#define PAWL_WORKER_DATA_CACHE_CACHE_FILE_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/os/descriptor.h"
#include "common/os/file_system.h"
#include "worker/data/rows/sample_reader.h"
#include "worker/data/samples/moments.h"
#include "worker/data/samples/sequence_hash.h"

// One file's samples in binary, to be read by index.
//
//   records   for each sample: a checksum, its label or target, its weight, its group, its
//             features, its ids, their values, and their fields
//   index     if records differ in size: where each starts, and where the last ends
//   moments   of each feature
//   footer    counts and a hash of the samples, and then a hash of the moments and those
//
// Records of one size leave out the values, which are 1, and the footer says which other parts
// there are. A record's checksum also covers its number and the file's key, and so the index needs
// none.
namespace pawl {

struct CacheFooter {
  enum Part : uint32_t { kTarget = 1, kWeight = 2, kGroup = 4, kFields = 8 };

  bool Has(Part part) const { return (parts & part) != 0; }

  uint64_t key = 0;  // Stands for the source and the way that it was read.
  uint64_t samples = 0;
  uint64_t features = 0;
  uint64_t record_bytes = 0;  // 0 if there is an index.
  uint64_t records_end = 0;
  uint32_t largest_label = 0;
  uint32_t parts = 0;
  SequenceHash contents;  // Of the records without their checksums, so the key has no part in it.
};

// Writes all of the reader's samples to the empty `file`. `spool` is another empty file, for the
// index. `samples` counts as it goes. Memory does not grow with the data.
Status WriteCacheFile(SampleReader& reader, const SampleFormat& format, uint64_t key,
                      const Descriptor& file, const Descriptor& spool, uint64_t& samples);

class CacheFile {
 public:
  // kNotFound if there is none, or `key` is given and it has another. kDamaged if it is not whole.
  static Result<CacheFile> Open(const Path& path, std::optional<uint64_t> key);
  // The same for a file that is open, and is or will be at `path`.
  static Result<CacheFile> Adopt(Descriptor file, const Path& path, std::optional<uint64_t> key);

  const CacheFooter& footer() const { return footer_; }
  // Gives them once, since many files with many columns have a lot.
  std::vector<Moments> TakeMoments() { return std::move(moments_); }

  // Adds `count` samples from `first` on to `batch`. kDamaged if they are not as they were written.
  Status Append(uint64_t first, uint64_t count, Batch& batch, std::string& buffer) const;

  // Saves a descriptor: from now on each read opens the file.
  void Close() { file_ = Descriptor(); }
  // Moves on to a file with another key that has taken this one's place, if its samples are the
  // same. False if there is no such file.
  bool FollowReplacement();
  // Deletes the file, unless another has taken its place.
  void Remove() const;

 private:
  CacheFile() = default;
  Status Damage(std::string_view what) const;
  Status AppendRecord(uint64_t sample, std::string_view record, Batch& batch) const;

  Descriptor file_;
  Path path_;
  uint64_t inode_ = 0;
  CacheFooter footer_;
  std::vector<Moments> moments_;
};

}  // namespace pawl

#endif  // PAWL_WORKER_DATA_CACHE_CACHE_FILE_H_
