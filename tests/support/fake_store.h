#ifndef PAWL_TESTS_SUPPORT_FAKE_STORE_H_
#define PAWL_TESTS_SUPPORT_FAKE_STORE_H_

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/base/random.h"
#include "common/store/store.h"

namespace pawl {

// Objects in memory, for one thread. It never fails.
class MemoryStore final : public Store {
 public:
  Result<std::vector<Object>> List(const Path& folder) override;
  Result<Object> Stat(const Path& path) override;
  Status Get(const Path& path, uint64_t offset, std::span<char> bytes) override;
  Status Put(const Path& path, FileReader& contents) override;
  Status Remove(const Path& path) override;
  size_t threads() const override { return 1; }

  // Of the newest index of the store at `root`: the objects that it names and that are missing,
  // and those in its files that it does not name.
  std::vector<std::string> Missing(const Path& root);
  std::vector<std::string> Unused(const Path& root);

  std::map<std::string, std::string> objects;
};

// The way to a MemoryStore, which does all the harm that Store allows.
class FaultyStore final : public Store {
 public:
  FaultyStore(MemoryStore& store, uint64_t seed) : store_(store), random_(seed) {}

  // Lets the puts and removals that were held up take effect.
  void Deliver();

  Result<std::vector<Object>> List(const Path& folder) override;
  Result<Object> Stat(const Path& path) override;
  Status Get(const Path& path, uint64_t offset, std::span<char> bytes) override;
  Status Put(const Path& path, FileReader& contents) override;
  Status Remove(const Path& path) override;
  size_t threads() const override { return 1; }

  double failures = 0;  // The share of calls that fail. A change may still be made, now or later.
  std::function<void()> before_call;
  std::optional<uint64_t> calls_left;  // After that the client is dead, and nothing happens.

 private:
  Status Begin(const Path& path);
  Status Change(const Path& path, std::function<void()> change);

  MemoryStore& store_;
  Random random_;
  std::vector<std::function<void()>> held_;
};

}  // namespace pawl

#endif  // PAWL_TESTS_SUPPORT_FAKE_STORE_H_
