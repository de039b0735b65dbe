#include "ps/checkpoint/format/verify.h"

#include <utility>

#include "common/base/bytes.h"
#include "ps/checkpoint/format/names.h"
#include "ps/checkpoint/format/reader.h"
#include "ps/checkpoint/format/resolve.h"
#include "ps/checkpoint/store/stored_file.h"

namespace pawl {
namespace {

Status VerifyFiles(Storage storage, const Path& checkpoint, const proto::Manifest& manifest,
                   std::atomic<uint64_t>& reads) {
  std::string damage;
  Status unread;  // A file that cannot be read does not hide the damage to another.
  const auto note = [&](const Status& status) {
    if (status.code() == Status::Code::kDamaged) {
      damage += (damage.empty() ? "" : "\n") + status.message();
    } else if (unread.ok()) {
      unread = status;
    }
  };

  // All are opened before any is read, so that pruning cannot overtake a long check.
  struct OpenFile {
    Path folder;
    const proto::SavedFile* saved;
    std::unique_ptr<FileReader> reader;
  };
  std::vector<OpenFile> files;
  for (int shard = 0; shard < manifest.shards_size(); ++shard) {
    for (const SavedDatabase& database : DatabasesOf(manifest, shard)) {
      const Path folder = checkpoint / database.name;
      if (storage.files.List(folder).status().code() == Status::Code::kNotFound) {
        note(Status::Damaged(folder.string() + " is missing"));
        continue;
      }
      for (const proto::SavedFile& saved : database.saved->files()) {
        Result<std::unique_ptr<FileReader>> file = OpenStoredFile(storage.databases, folder, saved);
        note(file.status());
        if (file.ok()) files.push_back({folder, &saved, *std::move(file)});
      }
    }
  }
  for (const OpenFile& file : files) {
    note(CheckStoredFile(*file.reader, file.folder, *file.saved, FileCheck::kWhole));
    ++reads;
  }
  return damage.empty() ? unread : Status::Damaged(damage);
}

Status VerifyChunks(CheckpointReader& reader, std::atomic<uint64_t>& reads) {
  std::vector<float> values;
  for (int tensor = 0; tensor < reader.tensors(); ++tensor) {
    for (int array = 0; array < reader.Arrays(tensor); ++array) {
      for (uint64_t index = 0; index < reader.Chunks(tensor); ++index) {
        values.resize(reader.ChunkSize(tensor, index));
        PAWL_RETURN_IF_ERROR(reader.ReadChunk({tensor, array}, index, values));
        ++reads;
      }
    }
  }
  const StateBlocks blocks = StateBlocksOf(reader.manifest());
  for (uint64_t block = 0; block < blocks.count(); ++block) {
    values.resize(blocks.ExtentOf(block).size);
    PAWL_RETURN_IF_ERROR(reader.ReadStateBlock(block, values));
    ++reads;
  }
  return {};
}

// The digest rests on these sums.
Status VerifyRecords(CheckpointReader& reader, std::atomic<uint64_t>& reads) {
  const proto::Manifest& manifest = reader.manifest();
  for (int store = 0; store < 2 * manifest.tables_size(); ++store) {
    PAWL_ASSIGN_OR_RETURN(RecordCursor cursor, reader.Records(store));
    StoreTotals found;
    while (true) {
      PAWL_ASSIGN_OR_RETURN(const std::span<const float> record, cursor.Next());
      if (record.empty()) break;
      if (++found.records % 4096 == 0) ++reads;
      found.hashes += HashSum::Of(BytesOf(record));
    }
    if (found == TotalsOf(manifest, store)) continue;
    return Status::Damaged(fmt::format("{} is damaged: table '{}' does not match its checksum",
                                       reader.folder().string(),
                                       manifest.model().tables(store / 2).name()));
  }
  return {};
}

}  // namespace

Result<Checkpoint> VerifyCheckpoint(Storage storage, const Path& path,
                                    std::atomic<uint64_t>* reads) {
  std::atomic<uint64_t> unwatched = 0;
  if (reads == nullptr) reads = &unwatched;
  Checkpoint verified;
  const auto verify = [&](const Path& folder) -> Status {
    PAWL_ASSIGN_OR_RETURN(CheckpointReader reader, CheckpointReader::OpenManifest(storage, folder));
    verified = {folder, reader.manifest()};
    // A run would set it aside. A copy that is named directly may have any name.
    if (folder.filename() != path.filename() && folder != path &&
        folder.filename() != StepName(verified.manifest.step())) {
      return Status::Damaged(
          fmt::format("{} holds step {}", folder.string(), verified.manifest.step()));
    }
    Status opened;
    for (int shard = 0; opened.ok() && shard < verified.manifest.shards_size(); ++shard) {
      opened = reader.OpenShard(shard);
    }
    // This names every damaged file, where opening stops at the first.
    Status files = VerifyFiles(storage, folder, verified.manifest, *reads);
    if (files.code() == Status::Code::kDamaged) return files;
    if (opened.code() == Status::Code::kDamaged) return opened;
    PAWL_RETURN_IF_ERROR(files);
    PAWL_RETURN_IF_ERROR(opened);
    PAWL_RETURN_IF_ERROR(VerifyChunks(reader, *reads));
    return VerifyRecords(reader, *reads);
  };
  PAWL_RETURN_IF_ERROR(WithCheckpoint(storage.files, path, verify));
  return verified;
}

}  // namespace pawl
