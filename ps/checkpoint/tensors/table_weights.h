#ifndef PAWL_PS_CHECKPOINT_TENSORS_TABLE_WEIGHTS_H_
#define PAWL_PS_CHECKPOINT_TENSORS_TABLE_WEIGHTS_H_

#include <cstdint>
#include <functional>
#include <span>

#include "common/base/status.h"
#include "proto/job.pb.h"
#include "ps/checkpoint/format/reader.h"

// A sparse table's ids and weights, a row at a time.
namespace pawl {

using RowVisitor = std::function<Status(int64_t id, std::span<const float> row)>;

// By ascending id.
Status VisitRows(CheckpointReader& reader, int table, const RowVisitor& visit);

// From a checkpoint, a run folder, or a safetensors file with NAME.keys and NAME.values.
// kBadInput if it lacks the table, or has it with another width.
Status ReadTableWeights(Storage storage, const Path& source, const proto::TableSpec& table,
                        const RowVisitor& visit);

// Whether model.init_exclude matches the table's name, or one that it is exported under.
bool IsExcludedTable(const proto::ModelSettings& settings, const proto::TableSpec& table);

}  // namespace pawl

#endif  // PAWL_PS_CHECKPOINT_TENSORS_TABLE_WEIGHTS_H_
