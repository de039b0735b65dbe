#include <algorithm>
#include <map>

#include "tests/support/fake_disk.h"

namespace pawl {
namespace {

using FakeSpace = std::map<int64_t, std::vector<float>>;

class FakeCursor final : public Scratch::Cursor {
 public:
  explicit FakeCursor(std::shared_ptr<const FakeSpace> space) : space_(std::move(space)) {}

  Result<std::span<const float>> Next() override {
    while (next_ != space_->end() && next_->second.empty()) ++next_;
    return next_ == space_->end() ? std::span<const float>() : next_++->second;
  }

 private:
  const std::shared_ptr<const FakeSpace> space_;
  FakeSpace::const_iterator next_ = space_->begin();
};

class FakeScratch final : public Scratch {
 public:
  explicit FakeScratch(Options options) : options_(std::move(options)) {}

  Status Write(uint32_t space, std::span<const int64_t> ids,
               std::span<const float> values) override {
    const std::lock_guard lock(mutex_);
    for (size_t i = 0; i < ids.size(); ++i) {
      const auto value = values.subspan(i * values.size() / ids.size(), values.size() / ids.size());
      spaces_[space][ids[i]].assign(value.begin(), value.end());
    }
    // What is forgotten may go from under a cursor too.
    const auto forget = [&](FakeSpace& records) {
      for (auto& [id, value] : records) {
        if (!value.empty() && options_.may_forget(space, value.data())) value.clear();
      }
    };
    forget(spaces_[space]);
    for (const auto& scanned : scans_[space]) {
      if (const auto records = scanned.lock()) forget(*records);
    }
    return {};
  }

  Status Read(uint32_t space, std::span<const int64_t> ids, std::span<float> values) override {
    const std::lock_guard lock(mutex_);
    for (size_t i = 0; i < ids.size(); ++i) {
      if (const auto found = spaces_[space].find(ids[i]); found != spaces_[space].end())
        std::ranges::copy(found->second, &values[i * values.size() / ids.size()]);
    }
    return {};
  }

  std::unique_ptr<Cursor> Scan(uint32_t space, uint64_t /*since*/) override {
    const std::lock_guard lock(mutex_);
    auto copy = std::make_shared<FakeSpace>(spaces_[space]);
    scans_[space].push_back(copy);
    return std::make_unique<FakeCursor>(std::move(copy));
  }

 private:
  const Options options_;
  std::mutex mutex_;
  std::map<uint32_t, FakeSpace> spaces_;
  std::map<uint32_t, std::vector<std::weak_ptr<FakeSpace>>> scans_;
};

}  // namespace

Result<std::unique_ptr<Scratch>> FakeDisk::CreateScratch(Scratch::Options options) {
  return {std::make_unique<FakeScratch>(std::move(options))};
}

}  // namespace pawl
