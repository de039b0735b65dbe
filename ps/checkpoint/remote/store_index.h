#ifndef PAWL_PS_CHECKPOINT_REMOTE_STORE_INDEX_H_
#define PAWL_PS_CHECKPOINT_REMOTE_STORE_INDEX_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/store/store.h"

namespace pawl {

// The folders of a store. docs/stores.md describes what is in them.
inline constexpr std::string_view kIndexFolder = "pawl-index";
inline constexpr std::string_view kFilesFolder = "files";

// The files and folders that a store holds at one moment. Paths are relative, and "" is the top.
class StoreIndex {
 public:
  struct Entry {
    bool folder() const { return object.empty(); }

    std::string object;  // In kFilesFolder.
    uint64_t bytes = 0;
  };
  using Entries = std::map<std::string, Entry>;

  // Takes any bytes. Failures are those of Unseal.
  static Result<StoreIndex> Parse(std::string_view bytes);
  std::string Serialize() const;

  // Null if there is none.
  const Entry* Find(const std::string& path) const;
  // Nothing unless it is a folder.
  std::optional<std::vector<std::string>> List(const std::string& folder) const;
  const Entries& entries() const { return entries_; }

  // With any missing parents.
  void Add(const std::string& path, Entry entry);
  // Removes it and all below it, and returns those by the rest of their paths.
  Entries Take(const std::string& path);

 private:
  Entries entries_ = {{"", {}}};
};

// The name of an object in kIndexFolder. The greatest is the newest. Number 0 is a claim, and has
// no contents.
struct IndexName {
  static std::optional<IndexName> Parse(std::string_view name);
  std::string ToString() const;
  auto operator<=>(const IndexName&) const = default;  // NOLINT(modernize-use-nullptr)

  uint64_t epoch = 0;
  uint64_t owner = 0;  // It orders two that claim an epoch at once.
  uint64_t number = 0;
};

// With the size of each.
Result<std::map<IndexName, uint64_t>> ListIndices(Store& store, const Path& root);

// The newest. kNotFound if there is none. `known` saves fetching it if it has that name.
struct NamedIndex {
  IndexName name;
  StoreIndex index;
};
Result<std::shared_ptr<const NamedIndex>> FetchIndex(Store& store, const Path& root,
                                                     std::shared_ptr<const NamedIndex> known = {});

// What a shard calls the object for checkpoints/SAVE/DATABASE/FILE. With `source`, the object is
// empty, and stands for the same file of that checkpoint.
struct UploadName {
  static std::optional<UploadName> Parse(std::string_view object);
  std::string ToString() const;

  std::string save;
  std::string database;
  std::string file;
  std::string source;
};

}  // namespace pawl

#endif  // PAWL_PS_CHECKPOINT_REMOTE_STORE_INDEX_H_
