#include <algorithm>
#include <future>
#include <list>
#include <mutex>
#include <optional>

#include "common/os/lane.h"
#include "common/store/stores.h"

namespace pawl {
namespace {

constexpr uint64_t kRangeBytes = 4 << 20;
constexpr size_t kRangesKept = 32;

using Range = std::shared_future<Result<std::string>>;

// The ranges that were last asked for, of all readers.
class RangeCache {
 public:
  // `fetch` is called, with the lock held, unless the range is there.
  Range Get(const void* reader, uint64_t number, const std::function<Range()>& fetch) {
    const std::lock_guard lock(mutex_);
    const auto found = std::ranges::find(ranges_, Key(reader, number), &Entry::first);
    if (found != ranges_.end()) {
      ranges_.splice(ranges_.begin(), ranges_, found);
    } else {
      ranges_.emplace_front(Key(reader, number), fetch());
      if (ranges_.size() > kRangesKept) ranges_.pop_back();
    }
    return ranges_.front().second;
  }

  void Forget(const void* reader) {
    const std::lock_guard lock(mutex_);
    ranges_.remove_if([&](const Entry& entry) { return entry.first.first == reader; });
  }

 private:
  using Key = std::pair<const void*, uint64_t>;
  using Entry = std::pair<Key, Range>;

  std::mutex mutex_;
  std::list<Entry> ranges_;  // The latest first.
};

RangeCache& Ranges() {
  static auto* const ranges = new RangeCache;  // Threads may outlive main().
  return *ranges;
}

class ObjectReader final : public FileReader {
 public:
  ObjectReader(Store& store, Path path, const Store::Object& object, bool may_change)
      : store_(store),
        path_(std::move(path)),
        size_(object.bytes),
        modified_s_(may_change ? std::optional(object.modified_s) : std::nullopt) {}
  ~ObjectReader() override { Ranges().Forget(this); }

  uint64_t size() const override { return size_; }

  Status Read(uint64_t offset, std::span<char> bytes) override {
    if (offset > size_ || bytes.size() > size_ - offset)
      return Status::Damaged(path_.string() + " ends too early");
    while (!bytes.empty()) {
      const Range range = Reach(offset / kRangeBytes);
      const Result<std::string>& fetched = range.get();
      if (!fetched.ok()) {
        Ranges().Forget(this);
        return fetched.status();
      }
      const size_t count = fetched->copy(bytes.data(), bytes.size(), offset % kRangeBytes);
      offset += count;
      bytes = bytes.subspan(count);
    }
    return {};
  }

 private:
  // It looks further ahead with each step forward. A jump, or a range that was fetched ahead and
  // then pushed out by other readers, starts that again.
  Range Reach(uint64_t number) {
    const std::lock_guard lock(mutex_);
    bool missed = false;
    Range range = Ranges().Get(this, number, [&] {
      missed = true;
      return Fetch(number, /*ahead=*/false);
    });
    if (number != latest_ + 1 && !missed) return range;
    const bool forward = number == latest_ + 1 && !(missed && depth_ > 0);
    depth_ = forward ? std::min(2 * depth_ + 1, store_.threads() - 1) : 0;
    latest_ = number;
    for (uint64_t next = number + 1; next <= number + depth_ && next * kRangeBytes < size_; ++next)
      Ranges().Get(this, next, [&] { return Fetch(next, /*ahead=*/true); });
    return range;
  }

  Range Fetch(uint64_t number, bool ahead) const {
    const uint64_t offset = number * kRangeBytes;
    const auto get = [&store = store_, path = path_, offset, whole = size_,
                      modified_s = modified_s_,
                      size = std::min(kRangeBytes, size_ - offset)]() -> Result<std::string> {
      std::string bytes(size, '\0');
      PAWL_RETURN_IF_ERROR(store.Get(path, offset, bytes));
      if (!modified_s) return bytes;
      PAWL_ASSIGN_OR_RETURN(const Store::Object now, store.Stat(path));
      if (now.bytes == whole && now.modified_s == *modified_s) return bytes;
      return Status::Failed(path.string() + " changed while it was read");
    };
    if (!ahead) return std::async(std::launch::deferred, get);
    const auto task = std::make_shared<std::packaged_task<Result<std::string>()>>(get);
    Range range = task->get_future();
    StartQuietThread([task] { (*task)(); }).detach();
    return range;
  }

  Store& store_;
  const Path path_;
  const uint64_t size_;
  const std::optional<int64_t> modified_s_;  // Of an object that may be replaced.
  std::mutex mutex_;
  uint64_t latest_ = UINT64_MAX - 1;
  size_t depth_ = 0;
};

}  // namespace

Result<std::unique_ptr<FileReader>> OpenObject(Store& store, const Path& path, bool may_change) {
  PAWL_ASSIGN_OR_RETURN(const Store::Object object, store.Stat(path));
  return {std::make_unique<ObjectReader>(store, path, object, may_change)};
}

}  // namespace pawl
