#include <absl/container/flat_hash_map.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <condition_variable>
#include <map>
#include <mutex>
#include <random>
#include <set>
#include <thread>

#include "common/os/lane.h"
#include "ps/checkpoint/scratch/scratch.h"
#include "ps/checkpoint/scratch/sorted_file.h"

namespace pawl {
namespace {

using Files = std::vector<std::shared_ptr<const SortedFile>>;

constexpr size_t kFilesInMerge = 4;  // At least, unless it takes in the oldest.
constexpr size_t kMostFiles = 64;    // Of a space. Beyond that, writers wait for the merges.
// A thread for each, so that small files do not pile up behind a long merge.
constexpr std::array<uint64_t, 3> kMostBytesInMerge = {256 << 20, uint64_t{16} << 30, UINT64_MAX};
constexpr size_t kBufferOverheadBytes = 32;  // For each value.

Status Blame(const Status& status) {
  if (status.ok()) return {};
  return Status::Failed("cannot keep cold rows in cluster.scratch_dir: " + status.message());
}

class FileCursor final : public Scratch::Cursor {
 public:
  FileCursor(const Files& files, Status status) : reader_(files), status_(std::move(status)) {}

  Result<std::span<const float>> Next() override {
    PAWL_RETURN_IF_ERROR(status_);
    const Result<SortedFile::Reader::Entry> entry = reader_.Next();
    if (!entry.ok()) return Blame(entry.status());
    return entry->value;
  }

 private:
  SortedFile::Reader reader_;
  const Status status_;
};

// New values gather in memory, and then go into a sorted file. Threads merge files of about one
// size, so that a lookup has few to ask. docs/tables.md tells why this is not RocksDB.
class DiskScratch final : public Scratch {
 public:
  // The folder has a name of its own, since an abandoned save or a dismissed shard may still use
  // the last one.
  explicit DiskScratch(Options options)
      : options_(std::move(options)),
        folder_(options_.folder / fmt::format("{:08x}", std::random_device()())) {}

  ~DiskScratch() override {
    {
      const std::lock_guard lock(mutex_);
      closing_ = true;
    }
    changed_.notify_all();
    for (std::thread& merger : mergers_) merger.join();
    spaces_.clear();
    std::ignore = RealFileSystem().Remove(folder_);
    rmdir(options_.folder.c_str());
    rmdir(options_.folder.parent_path().c_str());
  }

  Status Open() {
    std::ignore = RealFileSystem().Remove(options_.folder);
    PAWL_RETURN_IF_ERROR(Blame(RealFileSystem().MakeFolder(folder_)));
    for (const uint64_t most_bytes : kMostBytesInMerge)
      mergers_.push_back(StartQuietThread([this, most_bytes] { KeepMerging(most_bytes); }));
    return {};
  }

  Status Write(uint32_t number, std::span<const int64_t> ids,
               std::span<const float> values) override {
    std::unique_lock lock(mutex_);
    if (ids.empty() || !status_.ok()) return status_;
    Space& space = spaces_[number];
    changed_.wait(lock, [&] { return space.files.size() <= kMostFiles || merging_.empty(); });
    space.width = values.size() / ids.size();
    for (size_t i = 0; i < ids.size() && status_.ok(); ++i)
      Note(Put(space, ids[i], &values[i * space.width]));
    const auto bytes = [](const auto& entry) { return entry.second.buffered_bytes(); };
    uint64_t buffered = 0;
    for (const auto& entry : spaces_) buffered += bytes(entry);
    if (buffered > options_.buffer_bytes)
      Note(WriteBuffer(std::ranges::max_element(spaces_, {}, bytes)->second));
    return status_;
  }

  Status Read(uint32_t number, std::span<const int64_t> ids, std::span<float> values) override {
    std::unique_lock lock(mutex_);
    Space& space = spaces_[number];
    Note(EndFirstFile(space));
    if (ids.empty() || !status_.ok()) return status_;
    const size_t width = values.size() / ids.size();
    std::vector<size_t> unfound;
    for (size_t i = 0; i < ids.size(); ++i) {
      if (const auto found = space.offsets.find(ids[i]); found != space.offsets.end()) {
        std::copy_n(&space.buffer[found->second], width, &values[i * width]);
      } else {
        unfound.push_back(i);
      }
    }
    const Files files = space.files;
    lock.unlock();
    std::vector<float> block;
    for (const size_t i : unfound) {
      for (const auto& file : files) {
        const Result<bool> found = file->Find(ids[i], values.subspan(i * width, width), block);
        if (!found.ok()) return Blame(found.status());
        if (*found) break;
      }
    }
    return {};
  }

  std::unique_ptr<Cursor> Scan(uint32_t number, uint64_t since) override {
    const std::lock_guard lock(mutex_);
    Space& space = spaces_[number];
    Note(EndFirstFile(space));
    Note(WriteBuffer(space));
    Files files = space.files;
    std::erase_if(files, [&](const auto& file) { return file->newest_version() < since; });
    return std::make_unique<FileCursor>(files, status_);
  }

 private:
  struct Space {
    uint64_t buffered_bytes() const {
      return offsets.size() * (width * sizeof(float) + kBufferOverheadBytes);
    }

    size_t width = 0;
    absl::flat_hash_map<int64_t, size_t> offsets;  // In the buffer.
    std::vector<float> buffer;
    Files files;  // The newest first.
    // A load brings its ids in order. For as long as they come so, they go straight to the disk.
    std::optional<SortedFile::Writer> first_file;
  };
  struct Merge {
    uint32_t space = 0;
    Files files;
    bool has_oldest = false;
  };

  // These need the lock.
  void Note(const Status& outcome) {
    if (status_.ok()) status_ = Blame(outcome);
  }

  Status Put(Space& space, int64_t id, const float* value) {
    if (space.files.empty() && space.offsets.empty() && !space.first_file) {
      PAWL_ASSIGN_OR_RETURN(space.first_file, BeginFile(space.width, 0));
    }
    if (space.first_file && space.first_file->Accepts(id))
      return space.first_file->Add(id, value, options_.version(value));
    const auto [offset, is_new] = space.offsets.try_emplace(id, space.buffer.size());
    if (is_new) space.buffer.resize(space.buffer.size() + space.width);
    std::copy_n(value, space.width, &space.buffer[offset->second]);
    return EndFirstFile(space);
  }

  Status EndFirstFile(Space& space) {
    if (!space.first_file) return {};
    return AddFile(space, *std::exchange(space.first_file, std::nullopt));
  }

  Status WriteBuffer(Space& space) {
    if (space.offsets.empty()) return {};
    std::vector<std::pair<int64_t, size_t>> order(space.offsets.begin(), space.offsets.end());
    std::ranges::sort(order);
    PAWL_ASSIGN_OR_RETURN(SortedFile::Writer writer, BeginFile(space.width, order.size()));
    for (const auto& [id, offset] : order) {
      const float* value = &space.buffer[offset];
      PAWL_RETURN_IF_ERROR(writer.Add(id, value, options_.version(value)));
    }
    space.offsets = {};
    space.buffer = std::vector<float>();
    return AddFile(space, std::move(writer));
  }

  Status AddFile(Space& space, SortedFile::Writer writer) {
    PAWL_ASSIGN_OR_RETURN(auto file, writer.Finish());
    space.files.insert(space.files.begin(), std::move(file));
    changed_.notify_all();
    return {};
  }

  // Neighbours, of which none is much larger than the newer ones together. The oldest file is
  // taken in as soon as the others equal it, which keeps the disk's use near twice the values.
  std::optional<Merge> ChooseMerge(uint64_t most_bytes) const {
    for (const auto& [number, space] : spaces_) {
      const Files& files = space.files;
      for (auto first = files.begin(); first != files.end(); ++first) {
        uint64_t bytes = 0;
        auto end = first;
        for (; end != files.end() && !merging_.contains(end->get()); bytes += (*end++)->bytes()) {
          const uint64_t size = (*end)->bytes();
          const uint64_t limit = end + 1 == files.end() ? bytes : bytes + bytes / 2;
          if ((end != first && size > limit) || size > most_bytes - bytes) break;
        }
        const auto count = static_cast<size_t>(end - first);
        if (count >= (end == files.end() ? 2 : kFilesInMerge))
          return Merge{number, {first, end}, end == files.end()};
      }
    }
    return std::nullopt;
  }

  // These take the lock themselves, or need none.
  Result<SortedFile::Writer> BeginFile(size_t width, uint64_t filtered) {
    return SortedFile::Writer::Create(folder_ / std::to_string(++made_), width,
                                      options_.index_bytes, filtered);
  }

  void KeepMerging(uint64_t most_bytes) {
    while (true) {
      std::optional<Merge> merge;  // Its files are removed once the lock is let go.
      std::unique_lock lock(mutex_);
      changed_.wait(lock, [&] {
        merge = closing_ || !status_.ok() ? std::nullopt : ChooseMerge(most_bytes);
        return closing_ || merge;
      });
      if (!merge) return;
      for (const auto& file : merge->files) merging_.insert(file.get());
      Space& space = spaces_.at(merge->space);
      const size_t width = space.width;
      lock.unlock();
      Result<std::shared_ptr<const SortedFile>> merged = WriteMerged(*merge, width);
      lock.lock();
      for (const auto& file : merge->files) merging_.erase(file.get());
      Note(merged.status());
      changed_.notify_all();
      if (!merged.ok()) continue;
      const auto first = std::ranges::find(space.files, merge->files.front());
      *first = *std::move(merged);
      space.files.erase(first + 1, first + std::ssize(merge->files));
    }
  }

  // Dropping a value may uncover an older one of its id, which may then be forgotten too.
  Result<std::shared_ptr<const SortedFile>> WriteMerged(const Merge& merge, size_t width) {
    uint64_t entries = 0;
    for (const auto& file : merge.files) entries += file->entries();
    // The oldest file has most ids that are asked of it, and so gains little from a filter.
    PAWL_ASSIGN_OR_RETURN(SortedFile::Writer writer,
                          BeginFile(width, merge.has_oldest ? 0 : entries));
    for (SortedFile::Reader reader(merge.files); !closing_;) {
      PAWL_ASSIGN_OR_RETURN(const SortedFile::Reader::Entry entry, reader.Next());
      if (entry.value.empty()) return writer.Finish();
      const float* value = entry.value.data();
      if (!options_.may_forget(merge.space, value))
        PAWL_RETURN_IF_ERROR(writer.Add(entry.id, value, options_.version(value)));
    }
    return Status::Cancelled("the shard has let go of its tables");
  }

  const Options options_;
  const Path folder_;
  std::atomic<uint64_t> made_ = 0;  // Files.
  std::atomic<bool> closing_ = false;
  std::vector<std::thread> mergers_;

  std::mutex mutex_;
  std::condition_variable changed_;  // The files, or `closing_`.
  std::map<uint32_t, Space> spaces_;
  std::set<const SortedFile*> merging_;
  Status status_;  // The first failure to write.
};

}  // namespace

Result<std::unique_ptr<Scratch>> CreateDiskScratch(Scratch::Options options) {
  auto scratch = std::make_unique<DiskScratch>(std::move(options));
  PAWL_RETURN_IF_ERROR(scratch->Open());
  return {std::move(scratch)};
}

}  // namespace pawl
