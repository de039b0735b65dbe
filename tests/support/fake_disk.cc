#include "tests/support/fake_disk.h"

#include <glog/logging.h>

#include <cerrno>
#include <map>
#include <set>
#include <utility>

#include "common/base/bytes.h"
#include "common/base/hash.h"
#include "ps/checkpoint/store/stored_file.h"

namespace pawl {

struct FakeDisk::Node {
  using Names = std::map<std::string, std::shared_ptr<Node>>;
  // One atomic change to a folder. Either name may be empty.
  struct Change {
    void ApplyTo(Names& target) const {
      target.erase(removed);
      if (node) target[added] = node;
    }

    std::string removed;
    std::string added;
    std::shared_ptr<Node> node;
  };

  void Make(Change change) {
    change.ApplyTo(names);
    unsynced.push_back(std::move(change));
  }

  std::shared_ptr<Node> Add(const std::string& name, bool as_folder) {
    auto node = std::make_shared<Node>(Node{.folder = as_folder});
    Make({.added = name, .node = node});
    return node;
  }

  void Sync() {
    for (const Change& change : unsynced) change.ApplyTo(durable);
    unsynced.clear();
    synced_bytes = bytes.size();
  }

  void Forget(Random& random, bool all) {
    if (synced_bytes < bytes.size()) {
      bytes.resize(synced_bytes + (all ? 0 : random.Below(bytes.size() - synced_bytes + 1)));
    }
    // Changes survive in any combination, except that those to one name stay in order.
    std::set<std::string> behind;
    for (const Change& change : std::exchange(unsynced, {})) {
      if (all || random.Below(2) == 0 || behind.contains(change.removed) ||
          behind.contains(change.added)) {
        behind.insert({change.removed, change.added});
        behind.erase("");
      } else {
        change.ApplyTo(durable);
      }
    }
    Sync();
    names = durable;
    for (const auto& [name, node] : names) node->Forget(random, all);
  }

  void ListFiles(const Path& path, std::vector<Path>& files) const {
    if (!folder) files.push_back(path);
    for (const auto& [name, node] : names) node->ListFiles(path / name, files);
  }

  bool folder = false;
  std::string bytes;
  size_t synced_bytes = 0;
  Names names;  // `durable`, and then `unsynced`.
  Names durable;
  std::vector<Change> unsynced;
};

// A table is a run of records: the key's length, the value's length, the key and the value.
class FakeDisk::Writer final : public DatabaseWriter {
 public:
  Writer(FakeDisk& disk, const Path& folder, std::shared_ptr<Node> table)
      : disk_(disk),
        path_(folder / kTableName),
        table_(std::move(table)),
        power_cuts_(disk.power_cuts_) {}

  Status Add(std::string_view key, std::span<const float> values) override {
    CHECK(last_key_ < key) << "keys must ascend";
    last_key_ = key;
    const std::lock_guard lock(disk_.mutex_);
    PAWL_RETURN_IF_ERROR(Operate());
    AppendNumber<uint64_t>(key.size(), table_->bytes);
    AppendNumber<uint64_t>(values.size_bytes(), table_->bytes);
    table_->bytes.append(key).append(BytesOf(values));
    return {};
  }

  Result<std::vector<proto::SavedFile>> Finish(TransferProgress& /*progress*/) override {
    const std::lock_guard lock(disk_.mutex_);
    PAWL_RETURN_IF_ERROR(Operate());
    const Entry entry = disk_.Find(path_);
    if (entry.node != table_) return SystemError("cannot write " + path_.string(), ENOENT);
    table_->Sync();
    entry.parent->Sync();
    std::vector<proto::SavedFile> files(1);
    files[0].set_name(entry.name);
    files[0].set_bytes(table_->bytes.size());
    files[0].set_hash(Hash(table_->bytes));
    return files;
  }

 private:
  Status Operate() {
    if (power_cuts_ != disk_.power_cuts_) return SystemError("cannot write " + path_.string(), EIO);
    return disk_.OperateWithSpace(path_);
  }

  FakeDisk& disk_;
  Path path_;
  std::shared_ptr<Node> table_;
  uint64_t power_cuts_;
  std::string last_key_;
};

class FakeDisk::Reader final : public DatabaseReader {
 public:
  // `table` has the hash that its writer gave.
  Reader(FakeDisk& disk, Path folder, std::string table)
      : disk_(disk), folder_(std::move(folder)), table_(std::move(table)) {
    for (std::string_view rest = table_; !rest.empty();) {
      const auto key_bytes = LoadNumber<uint64_t>(&rest[0]);
      const auto value_bytes = LoadNumber<uint64_t>(&rest[8]);
      values_[rest.substr(16, key_bytes)] = rest.substr(16 + key_bytes, value_bytes);
      rest.remove_prefix(16 + key_bytes + value_bytes);
    }
  }

  Status Read(std::string_view key, std::span<float> values) override {
    const std::lock_guard lock(disk_.mutex_);
    PAWL_RETURN_IF_ERROR(disk_.Operate(folder_));
    const auto found = values_.find(key);
    if (found == values_.end() || found->second.size() != values.size_bytes()) {
      return Status::Damaged(folder_.string() + " is damaged: it lacks a value");
    }
    found->second.copy(reinterpret_cast<char*>(values.data()), values.size_bytes());
    return {};
  }

 private:
  FakeDisk& disk_;
  Path folder_;
  std::string table_;
  std::map<std::string_view, std::string_view> values_;
};

class FakeDisk::File final : public FileReader {
 public:
  File(FakeDisk& disk, Path path, std::shared_ptr<Node> node)
      : disk_(disk), path_(std::move(path)), node_(std::move(node)), size_(node_->bytes.size()) {}

  uint64_t size() const override { return size_; }

  Status Read(uint64_t offset, std::span<char> bytes) override {
    const std::lock_guard lock(disk_.mutex_);
    PAWL_RETURN_IF_ERROR(disk_.Operate(path_));
    if (offset > node_->bytes.size() ||
        node_->bytes.copy(bytes.data(), bytes.size(), offset) != bytes.size()) {
      return Status::Damaged(path_.string() + " ends too early");
    }
    return {};
  }

 private:
  FakeDisk& disk_;
  Path path_;
  std::shared_ptr<Node> node_;
  uint64_t size_;
};

FakeDisk::FakeDisk() : root_(std::make_shared<Node>(Node{.folder = true})) {}

FakeDisk::~FakeDisk() = default;

void FakeDisk::PowerCut(Random& random) {
  const std::lock_guard lock(mutex_);
  ++power_cuts_;
  root_->Forget(random, /*all=*/random.Below(4) == 0);
}

void FakeDisk::SetFull(bool full) {
  const std::lock_guard lock(mutex_);
  full_ = full;
}

void FakeDisk::FailAfter(uint64_t operations) {
  const std::lock_guard lock(mutex_);
  operations_left_ = operations;
}

bool FakeDisk::StopFailing() {
  const std::lock_guard lock(mutex_);
  operations_left_.reset();
  return std::exchange(failed_, false);
}

Status FakeDisk::FlipByte(const Path& file, uint64_t offset) {
  const std::lock_guard lock(mutex_);
  PAWL_ASSIGN_OR_RETURN(const auto node, FindExisting(file, /*folder=*/false));
  if (node->bytes.empty()) return Status::Failed(file.string() + " has no byte to flip");
  node->bytes[offset % node->bytes.size()] ^= 1;
  return {};
}

Status FakeDisk::Truncate(const Path& file, uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  PAWL_ASSIGN_OR_RETURN(const auto node, FindExisting(file, /*folder=*/false));
  node->bytes.resize(bytes);
  node->Sync();
  return {};
}

Status FakeDisk::Lose(const Path& file_or_folder) {
  const std::lock_guard lock(mutex_);
  const Entry entry = Find(file_or_folder);
  if (!entry.node || !entry.parent) return SystemError(file_or_folder.string(), ENOENT);
  entry.parent->Make({.removed = entry.name});
  entry.parent->Sync();
  return {};
}

std::vector<Path> FakeDisk::FilesUnder(const Path& folder) {
  const std::lock_guard lock(mutex_);
  std::vector<Path> files;
  if (const auto node = Find(folder).node) node->ListFiles(folder, files);
  return files;
}

Result<std::string> FakeDisk::ReadFile(const Path& path) {
  const std::lock_guard lock(mutex_);
  PAWL_RETURN_IF_ERROR(Operate(path));
  PAWL_ASSIGN_OR_RETURN(const auto node, FindExisting(path, /*folder=*/false));
  return node->bytes;
}

Status FakeDisk::WriteFile(const Path& path, std::string_view contents) {
  const std::lock_guard lock(mutex_);
  PAWL_RETURN_IF_ERROR(Operate(path));
  Entry entry = Find(path);
  if (entry.node && entry.node->folder) return SystemError(path.string(), EISDIR);
  if (!entry.parent) return SystemError("cannot write " + path.string(), ENOENT);
  if (!entry.node) entry.node = entry.parent->Add(entry.name, /*as_folder=*/false);
  entry.node->bytes.clear();
  entry.node->Sync();
  PAWL_RETURN_IF_ERROR(OperateWithSpace(path));
  entry.node->bytes = contents;
  entry.node->Sync();
  return {};
}

Status FakeDisk::MakeFolder(const Path& path) {
  const std::lock_guard lock(mutex_);
  PAWL_RETURN_IF_ERROR(Operate(path));
  Path prefix;
  for (const Path& name : path) {
    prefix /= name;
    const Entry entry = Find(prefix);
    if (entry.node && !entry.node->folder) return SystemError(prefix.string(), ENOTDIR);
    if (entry.node) continue;
    PAWL_RETURN_IF_ERROR(OperateWithSpace(prefix));
    entry.parent->Add(entry.name, /*as_folder=*/true);
  }
  return {};
}

Status FakeDisk::SyncFolder(const Path& path) {
  const std::lock_guard lock(mutex_);
  PAWL_RETURN_IF_ERROR(Operate(path));
  PAWL_ASSIGN_OR_RETURN(const auto node, FindExisting(path, /*folder=*/true));
  node->Sync();
  return {};
}

Status FakeDisk::Rename(const Path& from, const Path& to) {
  const std::lock_guard lock(mutex_);
  PAWL_RETURN_IF_ERROR(Operate(from));
  const Entry source = Find(from);
  const Entry target = Find(to);
  const auto refuse = [&](int error_number) {
    return SystemError(fmt::format("cannot rename {} to {}", from.string(), to.string()),
                       error_number);
  };
  if (!source.node || !target.parent) return refuse(ENOENT);
  if (source.parent != target.parent) return refuse(EXDEV);
  if (source.node == target.node) return {};
  if (target.node && target.node->folder != source.node->folder) return refuse(EISDIR);
  if (target.node && !target.node->names.empty()) return refuse(ENOTEMPTY);
  source.parent->Make({source.name, target.name, source.node});
  return {};
}

Status FakeDisk::Link(const Path& from, const Path& to) {
  const std::lock_guard lock(mutex_);
  PAWL_RETURN_IF_ERROR(OperateWithSpace(to));
  PAWL_ASSIGN_OR_RETURN(const auto node, FindExisting(from, /*folder=*/false));
  const Entry target = Find(to);
  if (!target.parent || target.node) {
    return SystemError("cannot link " + to.string(), target.node ? EEXIST : ENOENT);
  }
  target.parent->Make({.added = target.name, .node = node});
  return {};
}

Status FakeDisk::Remove(const Path& path) {
  const std::lock_guard lock(mutex_);
  const Entry entry = Find(path);
  if (!entry.node || !entry.parent) return Operate(path);
  return RemoveEntry(*entry.parent, entry.name, path);
}

Result<std::vector<std::string>> FakeDisk::List(const Path& folder) {
  const std::lock_guard lock(mutex_);
  PAWL_RETURN_IF_ERROR(Operate(folder));
  PAWL_ASSIGN_OR_RETURN(const auto node, FindExisting(folder, /*folder=*/true));
  std::vector<std::string> names;
  for (const auto& [name, child] : node->names) names.push_back(name);
  return names;
}

Result<std::unique_ptr<DatabaseWriter>> FakeDisk::Create(const Path& folder) {
  const std::lock_guard lock(mutex_);
  PAWL_RETURN_IF_ERROR(OperateWithSpace(folder));
  const Entry entry = Find(folder);
  if (entry.node || !entry.parent) {
    return SystemError("cannot make the folder " + folder.string(), entry.node ? EEXIST : ENOENT);
  }
  const auto node = entry.parent->Add(entry.name, /*as_folder=*/true);
  return {std::make_unique<Writer>(*this, folder,
                                   node->Add(std::string(kTableName), /*as_folder=*/false))};
}

Result<std::unique_ptr<DatabaseReader>> FakeDisk::Open(const Path& folder,
                                                       const proto::SavedShard& saved) {
  return OpenThrough(*this, folder, saved);
}

Result<std::unique_ptr<DatabaseReader>> FakeDisk::OpenThrough(Databases& source, const Path& folder,
                                                              const proto::SavedShard& saved) {
  PAWL_RETURN_IF_ERROR(CheckStoredFiles(source, folder, saved, FileCheck::kWhole));
  PAWL_ASSIGN_OR_RETURN(const auto file, source.OpenFile(folder / kTableName));
  std::string table(file->size(), '\0');
  PAWL_RETURN_IF_ERROR(file->Read(0, table));
  return {std::make_unique<Reader>(*this, folder, std::move(table))};
}

Result<std::unique_ptr<FileReader>> FakeDisk::OpenFile(const Path& path) {
  const std::lock_guard lock(mutex_);
  PAWL_RETURN_IF_ERROR(Operate(path));
  const auto node = Find(path).node;
  if (!node || node->folder) return SystemError("cannot read " + path.string(), ENOENT);
  return {std::make_unique<File>(*this, path, node)};
}

Status FakeDisk::Operate(const Path& path) {
  if (!operations_left_) return {};
  if (*operations_left_ == 0) {
    failed_ = true;
    return SystemError(path.string(), EIO);
  }
  --*operations_left_;
  return {};
}

Status FakeDisk::OperateWithSpace(const Path& path) {
  PAWL_RETURN_IF_ERROR(Operate(path));
  return full_ ? SystemError("cannot write " + path.string(), ENOSPC) : Status();
}

FakeDisk::Entry FakeDisk::Find(const Path& path) const {
  Entry entry = {.node = root_};
  for (const Path& part : path) {
    const std::string& name = part.native();
    if (name.empty() || name == "/" || name == ".") continue;
    if (!entry.node || !entry.node->folder) return {};
    const auto found = entry.node->names.find(name);
    entry = {entry.node, name, found == entry.node->names.end() ? nullptr : found->second};
  }
  return entry;
}

Result<std::shared_ptr<FakeDisk::Node>> FakeDisk::FindExisting(const Path& path,
                                                               bool folder) const {
  std::shared_ptr<Node> node = Find(path).node;
  if (!node) return SystemError(path.string(), ENOENT);
  if (node->folder != folder) return SystemError(path.string(), folder ? ENOTDIR : EISDIR);
  return node;
}

Status FakeDisk::RemoveEntry(Node& parent, const std::string& name, const Path& path) {
  Node& node = *parent.names.at(name);
  while (!node.names.empty()) {
    const std::string child = node.names.rbegin()->first;
    PAWL_RETURN_IF_ERROR(RemoveEntry(node, child, path));
  }
  PAWL_RETURN_IF_ERROR(Operate(path));
  parent.Make({.removed = name});
  return {};
}

}  // namespace pawl
