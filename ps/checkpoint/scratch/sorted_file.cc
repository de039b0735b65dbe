#include "ps/checkpoint/scratch/sorted_file.h"

#include <fcntl.h>
#include <glog/logging.h>

#include <algorithm>

#include "common/base/bytes.h"
#include "common/base/hash.h"
#include "common/base/random.h"

namespace pawl {
namespace {

constexpr size_t kWordFloats = 2;  // Of an id, and of a hash.
// A lookup reads and hashes a whole block.
constexpr size_t kBlockFloats = 512;
constexpr size_t kFloatsAtOnce = 1 << 16;  // In reading or writing a whole file.
constexpr uint64_t kIdsInFilterWord = 5;

// Where an id is in a filter: four bits of one word.
struct FilterBits {
  FilterBits(int64_t id, size_t words) {
    const uint64_t hash = Scramble(static_cast<uint64_t>(id));
    word = ((hash >> 32) * words) >> 32;
    for (int shift = 0; shift < 24; shift += 6) mask |= uint64_t{1} << (hash >> shift & 63);
  }

  size_t word = 0;
  uint64_t mask = 0;
};

uint64_t HashOfBlock(std::span<const float> entries) { return HashSum::Of(BytesOf(entries)).low; }

}  // namespace

SortedFile::SortedFile(Path path, Descriptor file, size_t width)
    : path_(std::move(path)),
      file_(std::move(file)),
      width_(width),
      block_entries_(std::max<size_t>(1, kBlockFloats / entry_floats())) {}

SortedFile::~SortedFile() { unlink(path_.c_str()); }

size_t SortedFile::entry_floats() const { return kWordFloats + width_; }

size_t SortedFile::block_floats() const { return block_entries_ * entry_floats() + kWordFloats; }

Result<bool> SortedFile::Find(int64_t id, std::span<float> value, std::vector<float>& block) const {
  CHECK_EQ(value.size(), width_);
  if (const FilterBits bits(id, filter_.size());
      !filter_.empty() && (filter_[bits.word] & bits.mask) != bits.mask) {
    return false;
  }
  const uint64_t after = std::ranges::upper_bound(index_, id) - index_.begin();
  if (after == 0) return false;
  for (uint64_t low = (after - 1) * stride_, end = std::min(after * stride_, blocks());
       low < end;) {
    const uint64_t middle = (low + end) / 2;
    PAWL_RETURN_IF_ERROR(ReadBlocks(middle, 1, block));
    size_t at = 0;
    while (at < block.size() && LoadNumber<int64_t>(&block[at]) < id) at += entry_floats();
    if (at == block.size()) {
      low = middle + 1;
    } else if (LoadNumber<int64_t>(&block[at]) == id) {
      std::copy_n(&block[at + kWordFloats], width_, value.begin());
      return true;
    } else {
      end = at == 0 ? middle : low;
    }
  }
  return false;
}

Status SortedFile::ReadBlocks(uint64_t first, uint64_t count, std::vector<float>& entries) const {
  count = std::min(count, blocks() - first);
  const uint64_t wanted = std::min(count * block_entries_, entries_ - first * block_entries_);
  entries.resize(wanted * entry_floats() + count * kWordFloats);
  const std::span bytes(reinterpret_cast<char*>(entries.data()), entries.size() * sizeof(float));
  const ssize_t filled = file_.Fill(bytes, first * block_floats() * sizeof(float));
  if (const int error = errno; filled < 0)
    return SystemError("cannot read " + path_.string(), error);
  size_t kept = 0;
  for (size_t at = 0; at < entries.size(); at += block_floats()) {
    const size_t size = std::min(block_floats(), entries.size() - at) - kWordFloats;
    if (filled < std::ssize(bytes) ||
        HashOfBlock({&entries[at], size}) != LoadNumber<uint64_t>(&entries[at + size])) {
      return Status::Failed(path_.string() + " is not as it was written");
    }
    if (at > 0) std::copy_n(&entries[at], size, &entries[kept]);
    kept += size;
  }
  entries.resize(kept);
  return {};
}

Result<SortedFile::Writer> SortedFile::Writer::Create(const Path& path, size_t width,
                                                      uint64_t index_bytes, uint64_t filtered) {
  Descriptor made(open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (const int error = errno; !made.valid())
    return SystemError("cannot write " + path.string(), error);
  posix_fadvise(made.get(), 0, 0, POSIX_FADV_RANDOM);
  std::shared_ptr<SortedFile> file(new SortedFile(path, std::move(made), width));
  const uint64_t most_words = std::clamp<uint64_t>(index_bytes / sizeof(uint64_t), 2, UINT32_MAX);
  file->filter_.resize(std::min((filtered + kIdsInFilterWord - 1) / kIdsInFilterWord, most_words));
  return Writer(std::move(file), most_words);
}

Status SortedFile::Writer::Add(int64_t id, const float* value, uint64_t version) {
  CHECK(Accepts(id));
  SortedFile& file = *file_;
  if (in_block_ == 0) Index(id);
  if (const FilterBits bits(id, file.filter_.size()); !file.filter_.empty())
    file.filter_[bits.word] |= bits.mask;
  const size_t at = unwritten_.size();
  unwritten_.resize(at + file.entry_floats());
  StoreNumber(last_id_ = id, &unwritten_[at]);
  std::copy_n(value, file.width_, &unwritten_[at + kWordFloats]);
  file.newest_version_ = std::max(file.newest_version_, version);
  ++file.entries_;
  if (++in_block_ < file.block_entries_) return {};
  EndBlock();
  return unwritten_.size() < kFloatsAtOnce ? Status() : Flush();
}

// An index that is full drops every other id.
void SortedFile::Writer::Index(int64_t id) {
  std::vector<int64_t>& index = file_->index_;
  if (file_->blocks() % file_->stride_ != 0) return;
  index.push_back(id);
  if (index.size() < most_indexed_) return;
  for (size_t i = 0; 2 * i < index.size(); ++i) index[i] = index[2 * i];
  index.resize((index.size() + 1) / 2);
  file_->stride_ *= 2;
}

void SortedFile::Writer::EndBlock() {
  const size_t size = std::exchange(in_block_, 0) * file_->entry_floats();
  const uint64_t hash = HashOfBlock(std::span(unwritten_).last(size));
  unwritten_.resize(unwritten_.size() + kWordFloats);
  StoreNumber(hash, &unwritten_[unwritten_.size() - kWordFloats]);
}

Status SortedFile::Writer::Flush() {
  if (!file_->file_.WriteAll(BytesOf(unwritten_))) {
    const int error = errno;
    return SystemError("cannot write " + file_->path_.string(), error);
  }
  unwritten_.clear();
  return {};
}

Result<std::shared_ptr<const SortedFile>> SortedFile::Writer::Finish() {
  if (in_block_ > 0) EndBlock();
  PAWL_RETURN_IF_ERROR(Flush());
  file_->index_.shrink_to_fit();
  return std::shared_ptr<const SortedFile>(std::move(file_));
}

SortedFile::Reader::Reader(std::span<const std::shared_ptr<const SortedFile>> files) {
  for (const auto& file : files) sources_.push_back({file});
}

Result<SortedFile::Reader::Entry> SortedFile::Reader::Next() {
  Entry least;
  for (Source& source : sources_) {
    const SortedFile& file = *source.file;
    if (source.at == source.entries.size()) {
      if (source.next_block >= file.blocks()) continue;
      const uint64_t count = std::max<size_t>(1, kFloatsAtOnce / file.block_floats());
      PAWL_RETURN_IF_ERROR(file.ReadBlocks(source.next_block, count, source.entries));
      source.next_block += count;
      source.at = 0;
    }
    const float* entry = &source.entries[source.at];
    if (const auto id = LoadNumber<int64_t>(entry); least.value.empty() || id < least.id)
      least = {id, {entry + kWordFloats, file.width_}};
  }
  for (Source& source : sources_) {
    if (source.at < source.entries.size() &&
        LoadNumber<int64_t>(&source.entries[source.at]) == least.id) {
      source.at += source.file->entry_floats();
    }
  }
  return least;
}

}  // namespace pawl
