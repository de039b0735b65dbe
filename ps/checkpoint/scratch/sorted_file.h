#ifndef PAWL_PS_CHECKPOINT_SCRATCH_SORTED_FILE_H_
#define PAWL_PS_CHECKPOINT_SCRATCH_SORTED_FILE_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "common/base/status.h"
#include "common/os/descriptor.h"
#include "common/os/file_system.h"

namespace pawl {

// A file of values of one width, by ascending id. It never changes, and goes with this object. It
// is a row of blocks, each with a fixed number of entries and then their hash. An entry is an id
// and its value. Thread-safe.
class SortedFile {
 public:
  class Reader;
  class Writer;

  ~SortedFile();

  uint64_t entries() const { return entries_; }
  uint64_t bytes() const { return entries_ * entry_floats() * sizeof(float); }
  uint64_t newest_version() const { return newest_version_; }

  // Returns false, and leaves `value`, if the id has none here. `block` is room to read into.
  Result<bool> Find(int64_t id, std::span<float> value, std::vector<float>& block) const;

 private:
  SortedFile(Path path, Descriptor file, size_t width);

  size_t entry_floats() const;
  size_t block_floats() const;
  uint64_t blocks() const { return (entries_ + block_entries_ - 1) / block_entries_; }
  // Replaces `entries` with those of up to `count` blocks, whose hashes it checks.
  Status ReadBlocks(uint64_t first, uint64_t count, std::vector<float>& entries) const;

  const Path path_;
  const Descriptor file_;
  const size_t width_;
  const size_t block_entries_;
  uint64_t entries_ = 0;
  uint64_t newest_version_ = 0;
  // The first id of every `stride_`-th block. Between two of them, the search is on the disk.
  std::vector<int64_t> index_;
  uint64_t stride_ = 1;
  std::vector<uint64_t> filter_;  // A Bloom filter. Empty if there is none.
};

class SortedFile::Writer {
 public:
  // The index and the filter take at most `index_bytes` each. The filter is sized for `filtered`
  // ids, and 0 leaves it out.
  static Result<Writer> Create(const Path& path, size_t width, uint64_t index_bytes,
                               uint64_t filtered);

  // Whether this id may be the next.
  bool Accepts(int64_t id) const { return file_->entries_ == 0 || id > last_id_; }
  Status Add(int64_t id, const float* value, uint64_t version);
  // Nothing may be added after it.
  Result<std::shared_ptr<const SortedFile>> Finish();

 private:
  Writer(std::shared_ptr<SortedFile> file, uint64_t most_indexed)
      : file_(std::move(file)), most_indexed_(most_indexed) {}

  void Index(int64_t id);
  void EndBlock();
  Status Flush();

  std::shared_ptr<SortedFile> file_;
  uint64_t most_indexed_;
  int64_t last_id_ = 0;
  std::vector<float> unwritten_;
  size_t in_block_ = 0;  // Entries.
};

// Reads several files of one width as one, by ascending id.
class SortedFile::Reader {
 public:
  struct Entry {
    int64_t id = 0;
    std::span<const float> value;  // Empty at the end.
  };

  // Where several have an id, the first has the value that counts.
  explicit Reader(std::span<const std::shared_ptr<const SortedFile>> files);

  // It is valid until the next call.
  Result<Entry> Next();

 private:
  struct Source {
    std::shared_ptr<const SortedFile> file;
    std::vector<float> entries;
    size_t at = 0;  // In `entries`.
    uint64_t next_block = 0;
  };

  std::vector<Source> sources_;
};

}  // namespace pawl

#endif  // PAWL_PS_CHECKPOINT_SCRATCH_SORTED_FILE_H_
