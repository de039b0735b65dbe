#include "common/store/stores.h"

#include <algorithm>
#include <thread>

#include "common/os/plugin.h"
#include "common/os/url.h"

namespace pawl {
namespace {

constexpr int kTries = 6;
constexpr Duration kFirstPause = std::chrono::milliseconds(100);
// From the first failure. A try at a store that does not answer takes longer than this.
constexpr Duration kLongestRetrying = std::chrono::seconds(10);

const Status& OutcomeOf(const Status& status) { return status; }
template <typename T>
const Status& OutcomeOf(const Result<T>& result) {
  return result.status();
}

class RetryingStore final : public Store {
 public:
  RetryingStore(Store& store, std::function<void(Duration)> sleep)
      : store_(store), sleep_(std::move(sleep)) {}

  Result<std::vector<Object>> List(const Path& folder) override {
    return Retry([&] { return store_.List(folder); });
  }
  Result<Object> Stat(const Path& path) override {
    return Retry([&] { return store_.Stat(path); });
  }
  Status Get(const Path& path, uint64_t offset, std::span<char> bytes) override {
    return Retry([&] { return store_.Get(path, offset, bytes); });
  }
  Status Put(const Path& path, FileReader& contents) override {
    return Retry([&] { return store_.Put(path, contents); });
  }
  Status Remove(const Path& path) override {
    return Retry([&] { return store_.Remove(path); });
  }
  size_t threads() const override { return store_.threads(); }
  uint64_t outages() const override { return outages_; }

 private:
  template <typename Call>
  std::invoke_result_t<Call> Retry(const Call& call) {
    Time deadline = Time::max();
    for (int tries = 1;; ++tries) {
      auto result = call();
      if (OutcomeOf(result).code() != Status::Code::kFailed) {
        down_ = false;
        return result;
      }
      deadline = std::min(deadline, Now() + kLongestRetrying);
      const bool last = down_ || tries == kTries || Now() >= deadline;
      // Also after the last, for the callers that try again at once.
      sleep_(last ? kFirstPause : kFirstPause * (1 << (tries - 1)));
      if (!last) continue;
      down_ = true;
      ++outages_;
      return result;
    }
  }

  Store& store_;
  const std::function<void(Duration)> sleep_;
  std::atomic<bool> down_ = false;
  std::atomic<uint64_t> outages_ = 0;
};

class AnyStore final : public Store {
 public:
  Result<std::vector<Object>> List(const Path& folder) override {
    PAWL_ASSIGN_OR_RETURN(Store* const store, For(folder));
    return store->List(folder);
  }
  Result<Object> Stat(const Path& path) override {
    PAWL_ASSIGN_OR_RETURN(Store* const store, For(path));
    return store->Stat(path);
  }
  Status Get(const Path& path, uint64_t offset, std::span<char> bytes) override {
    PAWL_ASSIGN_OR_RETURN(Store* const store, For(path));
    return store->Get(path, offset, bytes);
  }
  Status Put(const Path& path, FileReader& contents) override {
    PAWL_ASSIGN_OR_RETURN(Store* const store, For(path));
    return store->Put(path, contents);
  }
  Status Remove(const Path& path) override {
    PAWL_ASSIGN_OR_RETURN(Store* const store, For(path));
    return store->Remove(path);
  }

 private:
  Result<Store*> For(const Path& path) {
    if (!IsUrl(path.native())) return folders_.get();
    PAWL_RETURN_IF_ERROR(CheckUrl(path.native()));
    static const auto* const plugin =
        new Result<void*>(LoadPlugin("s3", kOpenS3Symbol, "speaks S3"));
    PAWL_RETURN_IF_ERROR(plugin->status());
    return reinterpret_cast<OpenS3Function*>(**plugin)();
  }

  const std::unique_ptr<Store> folders_ = MakeFolderStore();
};

class BytesReader final : public FileReader {
 public:
  explicit BytesReader(std::string_view bytes) : bytes_(bytes) {}

  uint64_t size() const override { return bytes_.size(); }
  Status Read(uint64_t offset, std::span<char> bytes) override {
    bytes_.copy(bytes.data(), bytes.size(), offset);
    return {};
  }

 private:
  const std::string_view bytes_;
};

}  // namespace

Store& RealStore() {
  // Threads may outlive main().
  static Store* const any = new AnyStore;
  static Store* const store =
      WithRetries(*any, [](Duration pause) { std::this_thread::sleep_for(pause); }).release();
  return *store;
}

std::unique_ptr<Store> WithRetries(Store& store, std::function<void(Duration)> sleep) {
  return std::make_unique<RetryingStore>(store, std::move(sleep));
}

Result<std::string> GetBytes(Store& store, const Path& path, uint64_t size) {
  std::string bytes(size, '\0');
  PAWL_RETURN_IF_ERROR(size == 0 ? Status() : store.Get(path, 0, bytes));
  return bytes;
}

Status PutBytes(Store& store, const Path& path, std::string_view bytes) {
  BytesReader contents(bytes);
  return store.Put(path, contents);
}

}  // namespace pawl
