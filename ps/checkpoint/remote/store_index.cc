#include "ps/checkpoint/remote/store_index.h"

#include <absl/strings/str_split.h>

#include <charconv>

#include "common/run_folder/sealed_file.h"
#include "common/store/stores.h"
#include "proto/checkpoint.pb.h"

namespace pawl {
namespace {

constexpr SealedFormat kIndexFormat = {"PAWLINDX", 1};
// Each of them finds that the one it had listed has been replaced.
constexpr int kFetchAttempts = 10;

std::string ParentOf(const std::string& path) { return Path(path).parent_path(); }

}  // namespace

Result<StoreIndex> StoreIndex::Parse(std::string_view bytes) {
  proto::StoreIndex stored;
  PAWL_RETURN_IF_ERROR(Unseal(kIndexFormat, bytes, stored));
  StoreIndex index;
  for (const proto::StoreIndex::Entry& entry : stored.entries()) {
    if (entry.path().starts_with('/') || entry.object().find('/') != std::string::npos)
      return Status::Damaged("its contents are malformed");
    index.entries_.emplace(entry.path(), Entry{entry.object(), entry.bytes()});
  }
  return index;
}

std::string StoreIndex::Serialize() const {
  proto::StoreIndex stored;
  for (const auto& [path, entry] : entries_) {
    proto::StoreIndex::Entry& added = *stored.add_entries();
    added.set_path(path);
    if (entry.folder()) continue;
    added.set_object(entry.object);
    added.set_bytes(entry.bytes);
  }
  return Seal(kIndexFormat, stored);
}

const StoreIndex::Entry* StoreIndex::Find(const std::string& path) const {
  const auto found = entries_.find(path);
  return found == entries_.end() ? nullptr : &found->second;
}

std::optional<std::vector<std::string>> StoreIndex::List(const std::string& folder) const {
  if (Find(folder) == nullptr || !Find(folder)->folder()) return std::nullopt;
  const std::string prefix = folder.empty() ? "" : folder + '/';
  std::vector<std::string> names;
  for (auto entry = entries_.upper_bound(prefix);
       entry != entries_.end() && entry->first.starts_with(prefix); ++entry) {
    if (entry->first.find('/', prefix.size()) == std::string::npos)
      names.push_back(entry->first.substr(prefix.size()));
  }
  return names;
}

void StoreIndex::Add(const std::string& path, Entry entry) {
  if (Find(ParentOf(path)) == nullptr) Add(ParentOf(path), {});
  entries_[path] = std::move(entry);
}

StoreIndex::Entries StoreIndex::Take(const std::string& path) {
  Entries taken;
  for (auto entry = entries_.lower_bound(path);
       entry != entries_.end() && entry->first.starts_with(path);) {
    const std::string rest = entry->first.substr(path.size());
    if (rest.empty() || rest.starts_with('/')) {
      taken[rest] = entry->second;
      entry = entries_.erase(entry);
    } else {
      ++entry;
    }
  }
  return taken;
}

std::optional<IndexName> IndexName::Parse(std::string_view name) {
  const std::vector<std::string> parts = absl::StrSplit(std::string(name), '-');
  IndexName parsed;
  const auto read = [&](size_t part, uint64_t& value, int base) {
    std::from_chars(parts[part].data(), parts[part].data() + parts[part].size(), value, base);
  };
  if (parts.size() != 3) return std::nullopt;
  read(0, parsed.epoch, 10);
  read(1, parsed.owner, 16);
  read(2, parsed.number, 10);
  return parsed.ToString() == name ? std::optional(parsed) : std::nullopt;
}

// A listing in pages then meets a new one after those that it replaces.
std::string IndexName::ToString() const {
  return fmt::format("{:010}-{:016x}-{:010}", epoch, owner, number);
}

Result<std::map<IndexName, uint64_t>> ListIndices(Store& store, const Path& root) {
  PAWL_ASSIGN_OR_RETURN(const std::vector<Store::Object> objects, store.List(root / kIndexFolder));
  std::map<IndexName, uint64_t> sizes;
  for (const Store::Object& object : objects) {
    if (const auto name = IndexName::Parse(object.name)) sizes[*name] = object.bytes;
  }
  return sizes;
}

Result<std::shared_ptr<const NamedIndex>> FetchIndex(Store& store, const Path& root,
                                                     std::shared_ptr<const NamedIndex> known) {
  for (int attempt = 0; attempt < kFetchAttempts; ++attempt) {
    PAWL_ASSIGN_OR_RETURN(auto sizes, ListIndices(store, root));
    std::erase_if(sizes, [](const auto& entry) { return entry.first.number == 0; });
    if (sizes.empty()) return Status::NotFound(root.string() + " is not the store of any run");
    const auto& [name, size] = *sizes.rbegin();
    if (known && known->name == name) return known;
    const Path path = root / kIndexFolder / name.ToString();
    const Result<std::string> bytes = GetBytes(store, path, size);
    if (bytes.status().code() == Status::Code::kNotFound) continue;
    Result<StoreIndex> index = bytes.ok() ? StoreIndex::Parse(*bytes) : bytes.status();
    if (index.ok()) return std::make_shared<const NamedIndex>(NamedIndex{name, *std::move(index)});
    // Not kDamaged, for which a checkpoint would be set aside.
    return Status::Failed(
        fmt::format("cannot read {}: {}", path.string(), index.status().message()));
  }
  return Status::Failed(
      fmt::format("the index of {} changes before it can be read", root.string()));
}

std::optional<UploadName> UploadName::Parse(std::string_view object) {
  std::vector<std::string> parts = absl::StrSplit(std::string(object), '_');
  if (parts.size() != 3 && parts.size() != 4) return std::nullopt;
  parts.resize(4);
  return UploadName{parts[0], parts[1], parts[2], parts[3]};
}

std::string UploadName::ToString() const {
  return fmt::format("{}_{}_{}{}{}", save, database, file, source.empty() ? "" : "_", source);
}

}  // namespace pawl
