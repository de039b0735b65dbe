#include "worker/data/cache/cache_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <xxhash.h>

#include <algorithm>
#include <cstring>
#include <type_traits>

#include "common/base/bytes.h"
#include "common/base/hash.h"
#include "common/base/random.h"

namespace pawl {
namespace {

static_assert(std::is_trivially_copyable_v<Moments> && sizeof(Moments) == 48);
static_assert(std::has_unique_object_representations_v<CacheFooter>);

constexpr size_t kCacheWriteBytes = 1 << 20;
constexpr size_t kLargestRecordBytes = 256 << 20;
constexpr size_t kCacheTailBytes = sizeof(CacheFooter) + kHashBytes;

// Of a record, up to its ids.
size_t RecordHeadBytes(const CacheFooter& footer) {
  return sizeof(uint32_t) + sizeof(int32_t) + footer.features * sizeof(float) +
         (footer.Has(CacheFooter::kWeight) ? sizeof(float) : 0) +
         (footer.Has(CacheFooter::kGroup) ? sizeof(int64_t) : 0);
}

CacheFooter EmptyFooter(const SampleFormat& format, uint64_t key) {
  const proto::DataSettings& data = format.data;
  CacheFooter footer = {.key = key, .features = static_cast<uint64_t>(data.numeric_size())};
  if (format.regression) footer.parts |= CacheFooter::kTarget;
  if (data.has_weight()) footer.parts |= CacheFooter::kWeight;
  if (data.has_group()) footer.parts |= CacheFooter::kGroup;
  if (!data.lists().empty()) footer.parts |= CacheFooter::kFields;
  if (format.HasColumns() && data.lists().empty()) {
    footer.record_bytes = RecordHeadBytes(footer) + data.categorical_size() * sizeof(int64_t);
  }
  return footer;
}

// `record` includes the checksum's own place.
uint32_t RecordChecksum(uint64_t key, uint64_t sample, std::string_view record) {
  record.remove_prefix(sizeof(uint32_t));
  return static_cast<uint32_t>(
      XXH3_64bits_withSeed(record.data(), record.size(), DeriveSeed(key, sample)));
}

template <typename T>
void PackAll(const std::vector<T>& values, std::string& bytes) {
  if (values.empty()) return;
  bytes.append(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T));
}

// Takes `count` values off the front of `bytes`.
template <typename T>
void UnpackInto(std::string_view& bytes, size_t count, std::vector<T>& values) {
  if (count == 0) return;
  values.resize(values.size() + count);
  std::memcpy(&values[values.size() - count], bytes.data(), count * sizeof(T));
  bytes.remove_prefix(count * sizeof(T));
}

// False unless all of them are there.
bool ReadBytesAt(const Descriptor& file, uint64_t offset, size_t count, std::string& bytes) {
  bytes.resize(count);
  return file.Fill(bytes, offset) == std::ssize(bytes);
}

Status Drain(std::string& bytes, const Descriptor& file) {
  if (!file.WriteAll(bytes)) return SystemError("cannot write its cache in the run folder", errno);
  bytes.clear();
  return {};
}

}  // namespace

Status WriteCacheFile(SampleReader& reader, const SampleFormat& format, uint64_t key,
                      const Descriptor& file, const Descriptor& spool, uint64_t& samples) {
  CacheFooter footer = EmptyFooter(format, key);
  const bool indexed = footer.record_bytes == 0;
  std::vector<Moments> moments(footer.features);
  std::string bytes;
  std::string index;
  Batch one;
  for (samples = 0;; ++samples, one.Clear()) {
    if (indexed) AppendNumber(footer.records_end, index);
    PAWL_ASSIGN_OR_RETURN(const bool found, reader.Append(one));
    if (!found) break;
    const size_t start = bytes.size();
    AppendNumber(uint32_t{0}, bytes);
    if (!format.regression) PackAll(one.labels, bytes);
    PackAll(one.targets, bytes);
    PackAll(one.weights, bytes);
    PackAll(one.groups, bytes);
    PackAll(one.features, bytes);
    PackAll(one.ids, bytes);
    if (indexed) PackAll(one.values, bytes);
    PackAll(one.fields, bytes);
    const uint32_t checksum = RecordChecksum(key, samples, std::string_view(bytes).substr(start));
    std::memcpy(&bytes[start], &checksum, sizeof checksum);
    footer.contents.Add(std::string_view(bytes).substr(start + sizeof checksum));
    footer.records_end += bytes.size() - start;
    footer.largest_label = std::max<uint32_t>(footer.largest_label, one.labels[0]);
    for (size_t i = 0; i < moments.size(); ++i) moments[i].Add(one.features[i]);
    if (bytes.size() < kCacheWriteBytes) continue;
    PAWL_RETURN_IF_ERROR(Drain(bytes, file));
    PAWL_RETURN_IF_ERROR(Drain(index, spool));
  }
  footer.samples = samples;
  PAWL_RETURN_IF_ERROR(Drain(bytes, file));
  PAWL_RETURN_IF_ERROR(Drain(index, spool));
  const uint64_t index_bytes = indexed ? (samples + 1) * sizeof(uint64_t) : 0;
  for (uint64_t at = 0; at < index_bytes; at += kCacheWriteBytes) {
    if (!ReadBytesAt(spool, at, std::min(kCacheWriteBytes, index_bytes - at), bytes)) {
      return Status::Failed("cannot read back the index of its cache");
    }
    PAWL_RETURN_IF_ERROR(Drain(bytes, file));
  }
  PackAll(moments, bytes);
  AppendNumber(footer, bytes);
  bytes += Hash(bytes);
  return Drain(bytes, file);
}

Result<CacheFile> CacheFile::Open(const Path& path, std::optional<uint64_t> key) {
  Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!file.valid()) return SystemError("cannot open " + path.string(), errno);
  return Adopt(std::move(file), path, key);
}

Result<CacheFile> CacheFile::Adopt(Descriptor file, const Path& path, std::optional<uint64_t> key) {
  struct stat about = {};
  if (fstat(file.get(), &about) != 0) return SystemError("cannot read " + path.string(), errno);
  CacheFile cache;
  cache.file_ = std::move(file);
  cache.path_ = path;
  cache.inode_ = about.st_ino;
  const uint64_t size = about.st_size;
  std::string bytes;
  if (size < kCacheTailBytes ||
      !ReadBytesAt(cache.file_, size - kCacheTailBytes, kCacheTailBytes, bytes)) {
    return cache.Damage("its end");
  }
  const CacheFooter footer = cache.footer_ = LoadNumber<CacheFooter>(bytes.data());
  constexpr uint64_t kMostFeatures = 1 << 20;  // A job file cannot name more.
  const uint64_t index_bytes =
      footer.record_bytes == 0 ? (footer.samples + 1) * sizeof(uint64_t) : 0;
  const uint64_t summary_bytes = footer.features * sizeof(Moments) + kCacheTailBytes;
  if (footer.features > kMostFeatures || size != footer.records_end + index_bytes + summary_bytes ||
      summary_bytes > size ||
      !ReadBytesAt(cache.file_, size - summary_bytes, summary_bytes, bytes)) {
    return cache.Damage("its end");
  }
  std::string_view summary(bytes.data(), summary_bytes - kHashBytes);
  if (!bytes.ends_with(Hash(summary))) return cache.Damage("its end");
  if (key && footer.key != *key) return Status::NotFound(path.string() + " is out of date");
  UnpackInto(summary, footer.features, cache.moments_);
  return cache;
}

Status CacheFile::Damage(std::string_view what) const {
  return Status::Damaged(fmt::format("the cache {} is damaged at {}", path_.string(), what));
}

Status CacheFile::Append(uint64_t first, uint64_t count, Batch& batch, std::string& buffer) const {
  const Descriptor reopened(file_.valid() ? -1 : open(path_.c_str(), O_RDONLY | O_CLOEXEC));
  const Descriptor& file = file_.valid() ? file_ : reopened;
  const auto damage = [&] { return Damage(fmt::format("sample {}", first)); };
  std::string index;
  if (footer_.record_bytes == 0 &&
      !ReadBytesAt(file, footer_.records_end + first * sizeof(uint64_t),
                   (count + 1) * sizeof(uint64_t), index)) {
    return damage();
  }
  const auto start_of = [&](uint64_t i) {
    return index.empty() ? (first + i) * footer_.record_bytes
                         : LoadNumber<uint64_t>(&index[i * sizeof(uint64_t)]);
  };
  for (uint64_t i = 0; !index.empty() && i < count; ++i) {
    // The limits on a line and on a sample's ids keep records below that size.
    if (start_of(i) > start_of(i + 1) || start_of(i + 1) > footer_.records_end ||
        start_of(i + 1) - start_of(i) > kLargestRecordBytes) {
      return damage();
    }
  }
  if (!ReadBytesAt(file, start_of(0), start_of(count) - start_of(0), buffer)) return damage();
  for (uint64_t i = 0; i < count; ++i) {
    const std::string_view record =
        std::string_view(buffer).substr(start_of(i) - start_of(0), start_of(i + 1) - start_of(i));
    PAWL_RETURN_IF_ERROR(AppendRecord(first + i, record, batch));
  }
  return {};
}

Status CacheFile::AppendRecord(uint64_t sample, std::string_view record, Batch& batch) const {
  if (record.size() < RecordHeadBytes(footer_) ||
      LoadNumber<uint32_t>(record.data()) != RecordChecksum(footer_.key, sample, record)) {
    return Damage(fmt::format("sample {}", sample));
  }
  record.remove_prefix(sizeof(uint32_t));
  if (footer_.Has(CacheFooter::kTarget)) {
    UnpackInto(record, 1, batch.targets);
    batch.labels.push_back(0);
  } else {
    UnpackInto(record, 1, batch.labels);
  }
  if (footer_.Has(CacheFooter::kWeight)) UnpackInto(record, 1, batch.weights);
  if (footer_.Has(CacheFooter::kGroup)) UnpackInto(record, 1, batch.groups);
  UnpackInto(record, footer_.features, batch.features);
  const bool has_values = footer_.record_bytes == 0;
  const bool has_fields = footer_.Has(CacheFooter::kFields);
  const size_t entries = record.size() / (sizeof(int64_t) + (has_values ? sizeof(float) : 0) +
                                          (has_fields ? sizeof(int32_t) : 0));
  UnpackInto(record, entries, batch.ids);
  if (has_values) UnpackInto(record, entries, batch.values);
  if (has_fields) UnpackInto(record, entries, batch.fields);
  batch.values.resize(batch.ids.size(), 1);
  batch.starts.push_back(std::ssize(batch.ids));
  return {};
}

bool CacheFile::FollowReplacement() {
  Result<CacheFile> other = Open(path_, std::nullopt);
  if (!other.ok() || other->footer_.key == footer_.key ||
      other->footer_.contents != footer_.contents) {
    return false;
  }
  if (file_.valid()) file_ = std::move(other->file_);
  inode_ = other->inode_;
  footer_ = other->footer_;
  return true;
}

void CacheFile::Remove() const {
  struct stat about = {};
  if (stat(path_.c_str(), &about) == 0 && about.st_ino == inode_) unlink(path_.c_str());
}

}  // namespace pawl
