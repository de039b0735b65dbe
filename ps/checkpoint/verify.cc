#include "ps/checkpoint/verify.h"

#include <utility>

#include "ps/checkpoint/names.h"
#include "ps/checkpoint/reader.h"
#include "ps/checkpoint/resolve.h"
#include "ps/checkpoint/stored_file.h"

namespace pawl {
namespace {

Status VerifyFiles(Storage storage, const Path& checkpoint, const proto::Manifest& manifest) {
  std::string damage;
  const auto note_damage = [&](const Status& status) -> Status {
    if (status.code() != Status::Code::kDamaged) return status;
    damage += (damage.empty() ? "" : "\n") + status.message();
    return {};
  };

  // All are opened before any is read, so that pruning cannot overtake a long check.
  struct OpenFile {
    Path folder;
    const proto::SavedFile* saved;
    std::unique_ptr<FileReader> reader;
  };
  std::vector<OpenFile> files;
  for (int shard = 0; shard < manifest.shards_size(); ++shard) {
    const Path folder = checkpoint / ShardName(shard);
    if (storage.files.List(folder).status().code() == Status::Code::kNotFound) {
      PAWL_RETURN_IF_ERROR(note_damage(Status::Damaged(folder.string() + " is missing")));
      continue;
    }
    for (const proto::SavedFile& saved : manifest.shards(shard).files()) {
      Result<std::unique_ptr<FileReader>> file = OpenStoredFile(storage.databases, folder, saved);
      PAWL_RETURN_IF_ERROR(note_damage(file.status()));
      if (file.ok()) files.push_back({folder, &saved, *std::move(file)});
    }
  }
  for (const OpenFile& file : files) {
    PAWL_RETURN_IF_ERROR(
        note_damage(CheckStoredFile(*file.reader, file.folder, *file.saved, FileCheck::kWhole)));
  }
  return damage.empty() ? Status() : Status::Damaged(damage);
}

Status VerifyChunks(CheckpointReader& reader) {
  std::vector<float> values;
  for (int tensor = 0; tensor < reader.tensors(); ++tensor) {
    for (int array = 0; array < reader.Arrays(tensor); ++array) {
      for (uint64_t index = 0; index < reader.Chunks(tensor); ++index) {
        values.resize(reader.ChunkSize(tensor, index));
        PAWL_RETURN_IF_ERROR(reader.ReadChunk({tensor, array}, index, values));
      }
    }
  }
  return {};
}

}  // namespace

Result<Checkpoint> VerifyCheckpoint(Storage storage, const Path& path) {
  Checkpoint verified;
  const auto verify = [&](const Path& folder) -> Status {
    PAWL_ASSIGN_OR_RETURN(CheckpointReader reader, CheckpointReader::OpenManifest(storage, folder));
    verified = {folder, reader.manifest()};
    // A run would set it aside. A copy that is named directly may have any name.
    if (folder != path && folder.filename() != StepName(verified.manifest.step())) {
      return Status::Damaged(
          fmt::format("{} holds step {}", folder.string(), verified.manifest.step()));
    }
    Status opened;
    for (int shard = 0; opened.ok() && shard < verified.manifest.shards_size(); ++shard) {
      opened = reader.OpenShard(shard);
    }
    // This names every damaged file, where opening stops at the first.
    PAWL_RETURN_IF_ERROR(VerifyFiles(storage, folder, verified.manifest));
    return opened.ok() ? VerifyChunks(reader) : opened;
  };
  PAWL_RETURN_IF_ERROR(WithCheckpoint(storage.files, path, verify));
  return verified;
}

}  // namespace pawl
