#include "tests/support/fake_store.h"

#include <algorithm>
#include <set>

#include "ps/checkpoint/remote/store_index.h"

namespace pawl {
namespace {

std::set<std::string> NamedObjects(Store& store, const Path& root) {
  std::set<std::string> named;
  const auto newest = FetchIndex(store, root);
  if (!newest.ok()) return named;
  for (const auto& [path, entry] : (*newest)->index.entries()) {
    if (!entry.folder()) named.insert(entry.object);
  }
  return named;
}

}  // namespace

Result<std::vector<Store::Object>> MemoryStore::List(const Path& folder) {
  const std::string prefix = folder.native() + '/';
  std::map<std::string, Object> found;
  for (auto object = objects.lower_bound(prefix);
       object != objects.end() && object->first.starts_with(prefix); ++object) {
    const size_t slash = object->first.find('/', prefix.size());
    const std::string name = object->first.substr(prefix.size(), slash - prefix.size());
    found[name] = {name, slash != std::string::npos, object->second.size()};
  }
  std::vector<Object> listed;
  listed.reserve(found.size());
  for (const auto& [name, object] : found) listed.push_back(object);
  return listed;
}

Result<Store::Object> MemoryStore::Stat(const Path& path) {
  if (!objects.contains(path)) return Status::NotFound(path.string() + " is missing");
  return Object{path.filename(), false, objects[path].size()};
}

Status MemoryStore::Get(const Path& path, uint64_t offset, std::span<char> bytes) {
  PAWL_ASSIGN_OR_RETURN(const Object object, Stat(path));
  if (offset + bytes.size() > object.bytes)
    return Status::Damaged(path.string() + " ends too early");
  objects[path].copy(bytes.data(), bytes.size(), offset);
  return {};
}

Status MemoryStore::Put(const Path& path, FileReader& contents) {
  std::string bytes(contents.size(), '\0');
  PAWL_RETURN_IF_ERROR(contents.Read(0, bytes));
  objects[path] = std::move(bytes);
  return {};
}

Status MemoryStore::Remove(const Path& path) {
  objects.erase(path);
  return {};
}

std::vector<std::string> MemoryStore::Missing(const Path& root) {
  std::vector<std::string> missing;
  for (const std::string& name : NamedObjects(*this, root)) {
    if (!objects.contains(root / kFilesFolder / name)) missing.push_back(name);
  }
  return missing;
}

std::vector<std::string> MemoryStore::Unused(const Path& root) {
  const std::set<std::string> named = NamedObjects(*this, root);
  const std::vector<Object> present = *List(root / kFilesFolder);
  std::vector<std::string> unused;
  for (const Object& object : present) {
    if (!named.contains(object.name)) unused.push_back(object.name);
  }
  return unused;
}

void FaultyStore::Deliver() {
  for (const auto& change : std::exchange(held_, {})) change();
}

Result<std::vector<Store::Object>> FaultyStore::List(const Path& folder) {
  PAWL_RETURN_IF_ERROR(Begin(folder));
  return store_.List(folder);
}

Result<Store::Object> FaultyStore::Stat(const Path& path) {
  PAWL_RETURN_IF_ERROR(Begin(path));
  return store_.Stat(path);
}

Status FaultyStore::Get(const Path& path, uint64_t offset, std::span<char> bytes) {
  PAWL_RETURN_IF_ERROR(Begin(path));
  return store_.Get(path, offset, bytes);
}

Status FaultyStore::Put(const Path& path, FileReader& contents) {
  std::string bytes(contents.size(), '\0');
  PAWL_RETURN_IF_ERROR(contents.Read(0, bytes));
  return Change(path, [this, path, bytes] { store_.objects[path] = bytes; });
}

Status FaultyStore::Remove(const Path& path) {
  return Change(path, [this, path] { store_.objects.erase(path); });
}

Status FaultyStore::Begin(const Path& path) {
  if (before_call) before_call();
  const bool dead = calls_left == 0U;
  if (calls_left > 0U) --*calls_left;
  if (!dead && random_.Uniform() >= failures) return {};
  return Status::Failed(path.string() + ": the store does not answer");
}

Status FaultyStore::Change(const Path& path, std::function<void()> change) {
  const bool dead = calls_left == 0U;
  Status begun = Begin(path);
  if (begun.ok() || (!dead && random_.Below(3) == 0)) {
    change();
  } else if (!dead && random_.Below(2) == 0) {
    held_.push_back(std::move(change));
  }
  return begun;
}

}  // namespace pawl
