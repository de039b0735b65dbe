#ifndef PAWL_TOOLS_PAWL_CKPT_SUBCOMMANDS_H_
#define PAWL_TOOLS_PAWL_CKPT_SUBCOMMANDS_H_

#include <optional>
#include <string>

#include "common/base/status.h"
#include "common/model/dtype.h"
#include "common/store/store.h"
#include "ps/checkpoint/format/reader.h"
#include "ps/checkpoint/tensors/safetensors.h"

// What `pawl ckpt` does. Each appends to `output` what belongs on standard output, and holds no
// more than a chunk of each checkpoint in memory, or a block of each layer of rows.
namespace pawl::ckpt {

// A checkpoint whose manifest cannot be read is a failure, but the others are still listed.
Status List(Storage storage, const Path& run_dir, bool json, std::string& output);

Status Show(Storage storage, const Path& path, bool json, std::string& output);

// Returns whether the two have the same step, weights and optimizer state.
Result<bool> Diff(Storage storage, const Path& first, const Path& second, std::string& output);

Status DiffTables(CheckpointReader& first, CheckpointReader& second, std::string& output);

// The checkpoints, the best, the record and the events of a run, or one checkpoint. It checks what
// it reads, and the store has all of it or none.
Status Copy(Storage storage, const Path& from, Store& store, const Path& to, std::string& output);

struct ExportOptions {
  bool trained_only = false;              // Only what the run trains or has changed.
  bool tied_once = false;                 // A tied tensor under its first name alone.
  std::string dtype = std::string(kF32);  // For floats, other than exact buffers.
  std::optional<Path> since;  // Of each table, only how it differs from this checkpoint's.
};

// Leaves `file` as it was unless it succeeds. kCancelled once a stop signal was caught.
Status Export(Storage storage, const Path& path, const Path& file, std::string& output,
              const ExportOptions& options = {});

// The tensors of the replicas' state, by name. None unless the workers have their own update.
Result<std::vector<SafeTensor>> ListState(CheckpointReader& reader);
// Adds a line for each of them that differs.
Status DiffState(CheckpointReader& first, CheckpointReader& second, std::string& output);

}  // namespace pawl::ckpt

#endif  // PAWL_TOOLS_PAWL_CKPT_SUBCOMMANDS_H_
