#include "worker/data/cache/cache.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdlib>
#include <thread>
#include <tuple>

#include "common/base/bytes.h"
#include "common/base/hash.h"
#include "worker/data/formats/open_samples.h"
#include "worker/data/source/stamp.h"

namespace pawl {
namespace {

// Raise it whenever a conversion would give other bytes.
constexpr uint64_t kCacheVersion = 5;
constexpr Duration kDraftPollInterval = std::chrono::milliseconds(20);
constexpr Duration kProgressInterval = std::chrono::seconds(2);

Path DraftPath(const Path& place, int turn) {
  return fmt::format("{}.{}.draft", place.string(), turn);
}

bool IsAtPath(const Descriptor& file, const Path& path) {
  struct stat held = {};
  struct stat named = {};
  return fstat(file.get(), &held) == 0 && stat(path.c_str(), &named) == 0 &&
         held.st_ino == named.st_ino;
}

// Not valid if another process has the draft, or has just renamed or removed it.
Result<Descriptor> LockDraft(const Path& draft, int flags) {
  Descriptor file(open(draft.c_str(), O_RDWR | O_CLOEXEC | flags, 0666));
  if (!file.valid()) return SystemError("cannot write " + draft.string(), errno);
  if (flock(file.get(), LOCK_EX | LOCK_NB) != 0) {
    if (errno == EWOULDBLOCK) return Descriptor();
    return SystemError("cannot lock " + draft.string(), errno);
  }
  return IsAtPath(file, draft) ? std::move(file) : Descriptor();
}

// It changes as long as the draft's holder runs. NFS checks with its server on open, not on stat.
std::tuple<int64_t, int64_t, int64_t> SignOfLife(const Path& draft) {
  const Descriptor file(open(draft.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat about = {};
  if (!file.valid() || fstat(file.get(), &about) != 0) return {};
  return {about.st_size, about.st_mtim.tv_sec, about.st_mtim.tv_nsec};
}

}  // namespace

Cache::Cache(Path folder, SampleFormat format, Duration patience, LoadOptions options)
    : folder_(std::move(folder)),
      format_(std::move(format)),
      patience_(patience),
      options_(std::move(options)) {}

Result<Cache::Source> Cache::Identify(const Path& path) const {
  const Result<std::unique_ptr<ByteStream>> stream = ByteStream::OpenFile(path);
  if (!stream.ok()) return stream.status().Within(path.string());
  // File times are coarse, and a small file can change twice within one tick.
  std::string facts(16 << 10, '\0');
  const Result<size_t> count =
      (*stream)->Read({reinterpret_cast<uint8_t*>(facts.data()), facts.size()});
  if (!count.ok()) return count.status().Within(path.string());
  PAWL_ASSIGN_OR_RETURN(const FileStamp stamp, FileStamp::Of(path));
  // Unlike the time of modification, that of the last change cannot be set back. A URL has none.
  struct stat about = {};
  stat(path.c_str(), &about);
  for (const int64_t number :
       {int64_t{kCacheVersion}, static_cast<int64_t>(stamp.bytes), stamp.modified,
        about.st_ctim.tv_sec, about.st_ctim.tv_nsec, int64_t{format_.classes},
        int64_t{format_.regression ? 1 : 0}, int64_t{format_.data.format()}}) {
    AppendNumber(number, facts);
  }
  const proto::DataSettings& data = format_.data;
  facts += Hash(data.delimiter()) + Hash(data.label()) + Hash(data.list_separator()) +
           Hash(data.weight()) + Hash(data.group());
  for (const auto* list :
       {&data.columns(), &data.positive(), &data.numeric(), &data.categorical(), &data.lists()}) {
    AppendNumber(list->size(), facts);
    for (const std::string& name : *list) facts += Hash(name);
  }
  return Source{.path = path,
                .key = LoadNumber<uint64_t>(Hash(facts).data()),
                .bytes = stamp.bytes,
                .modified_ns = stamp.modified};
}

// A file may serve for training, which has no groups, and for evaluation too.
Path Cache::PlaceOf(const Path& source) const {
  return folder_ /
         (ToHex(Hash(source.native())) + (format_.data.has_group() ? ".grouped" : "") + ".samples");
}

Result<CacheFile> Cache::Find(const Path& path) const {
  return CacheFile::Open(PlaceOf(path), std::nullopt);
}

void Cache::Remove(const Path& path) const { unlink(PlaceOf(path).c_str()); }

Status Cache::Prepare(const Source& source) const {
  return TryToObtain(source, DraftPath(PlaceOf(source.path), 0)).status();
}

Result<CacheFile> Cache::Obtain(const Source& source) const {
  RunningClock clock(10 * kDraftPollInterval);
  Time changed = clock.now();
  std::optional<Time> said;
  std::tuple<int64_t, int64_t, int64_t> last_sign;
  for (int turn = 0;; std::this_thread::sleep_for(kDraftPollInterval)) {
    const Path draft = DraftPath(PlaceOf(source.path), turn);
    PAWL_ASSIGN_OR_RETURN(std::optional<CacheFile> file, TryToObtain(source, draft));
    if (file) return *std::move(file);
    clock.Observe(Now());
    if (const auto sign = SignOfLife(draft); sign != std::exchange(last_sign, sign)) {
      changed = clock.now();
    }
    if (clock.now() - changed > patience_) {
      options_.log(
          fmt::format("the worker that converts {} has done nothing for {}; going on "
                      "without it",
                      source.path.string(), FormatDuration(patience_)));
      ++turn;
      changed = clock.now();
    } else if (!said || clock.now() - *said > 15 * kProgressInterval) {
      options_.log("waiting for another worker to convert " + source.path.string());
      said = clock.now();
    }
  }
}

Result<std::optional<CacheFile>> Cache::TryToObtain(const Source& source, const Path& draft) const {
  if (options_.interrupted()) return Status::Cancelled("interrupted while loading the data");
  const Path place = PlaceOf(source.path);
  Result<CacheFile> found = CacheFile::Open(place, source.key);
  if (found.ok()) return std::optional(*std::move(found));
  if (const Status made = RealFileSystem().MakeFolder(folder_); !made.ok()) {
    return Status::BadInput("its cache needs a folder in run.dir: " + made.message());
  }
  PAWL_ASSIGN_OR_RETURN(Descriptor file, LockDraft(draft, O_CREAT));
  if (!file.valid()) return std::optional<CacheFile>();
  // The last holder may have finished meanwhile.
  found = CacheFile::Open(place, source.key);
  if (found.ok()) {
    unlink(draft.c_str());
    return std::optional(*std::move(found));
  }
  if (found.status().code() == Status::Code::kDamaged) options_.log(found.status().message());
  Status status = Convert(source, file);
  // No sync: whatever a power cut spoils fails a checksum, and is converted again.
  if (IsAtPath(file, draft)) {
    if (status.ok()) status = RealFileSystem().Rename(draft, place);
    if (!status.ok()) unlink(draft.c_str());
  }
  PAWL_RETURN_IF_ERROR(status);
  PAWL_ASSIGN_OR_RETURN(CacheFile made, CacheFile::Adopt(std::move(file), place, source.key));
  return std::optional(std::move(made));
}

Status Cache::Convert(const Source& source, const Descriptor& draft) const {
  const std::string name = source.path.string();
  // It has a draft's name, in case this process dies before it can remove it.
  std::string spool_path = (folder_ / "index-XXXXXX.draft").string();
  const Descriptor spool(mkostemps(spool_path.data(), sizeof ".draft" - 1, O_CLOEXEC));
  if (!spool.valid() || ftruncate(draft.get(), 0) != 0) {
    return SystemError("cannot write in " + folder_.string(), errno);
  }
  unlink(spool_path.c_str());
  options_.log(fmt::format("converting {} ({:.1f} MB)", name, source.bytes / 1e6));

  uint64_t samples = 0;
  const Time start = Now();
  Time touched = start;
  Time said = start;
  std::unique_ptr<SampleReader> reader;
  const auto on_progress = [&]() -> Status {
    if (options_.interrupted()) return Status::Cancelled("interrupted while converting " + name);
    const Time now = Now();
    if (now - touched > kDraftPollInterval) {
      futimens(draft.get(), nullptr);
      touched = now;
    }
    if (reader != nullptr && now - said > kProgressInterval) {
      options_.log(fmt::format("converting {}: {}%, {} samples", name,
                               static_cast<int>(100 * reader->progress()), samples));
      said = now;
    }
    return {};
  };
  PAWL_ASSIGN_OR_RETURN(reader, OpenSamples(source.path, format_, on_progress));
  const Status written = WriteCacheFile(*reader, format_, source.key, draft, spool, samples);
  if (written.code() == Status::Code::kFailed) return written.Within(name);
  PAWL_RETURN_IF_ERROR(written);
  PAWL_ASSIGN_OR_RETURN(const Source after, Identify(source.path));
  if (after.key != source.key) {
    return Status::BadInput(name + ": it has changed since this worker started");
  }
  const uint64_t title = reader->title_lines();
  options_.log(fmt::format(
      "converted {}: {} samples in {}{}", name, samples, FormatDuration(Now() - start),
      title == 0 ? "" : fmt::format("; lines taken for a title, and skipped: {}", title)));
  if (!source.advise || *advised_) return {};
  for (const std::string& warning : reader->Warnings()) {
    options_.log(fmt::format("warning: {}: {}", name, warning));
    *advised_ = true;
  }
  return {};
}

void Cache::RemoveDrafts() const {
  const Result<std::vector<std::string>> names = RealFileSystem().List(folder_);
  if (!names.ok()) return;
  for (const std::string& name : *names) {
    if (!name.ends_with(".draft")) continue;
    const Result<Descriptor> draft = LockDraft(folder_ / name, 0);
    if (draft.ok() && draft->valid()) unlink((folder_ / name).c_str());
  }
}

}  // namespace pawl
