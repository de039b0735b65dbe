#ifndef PAWL_TOOLS_PAWL_PREDICT_PREDICTOR_H_
#define PAWL_TOOLS_PAWL_PREDICT_PREDICTOR_H_

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "common/base/status.h"
#include "ps/checkpoint/format/reader.h"
#include "worker/device/host/host_device.h"
#include "worker/models/built_in.h"

namespace pawl {

// A checkpoint's built-in model. It holds the tensors, and of the tables only the rows in use.
class Predictor {
 public:
  // `path` is a checkpoint or a run folder. kBadInput if its workers brought their own model.
  static Result<std::unique_ptr<Predictor>> Open(const Path& path);

  const proto::Job& job() const { return reader_.manifest().job(); }
  uint64_t step() const { return reader_.manifest().step(); }
  int64_t width() const { return width_; }

  // For each sample in order, as BuiltInModel::Predict. A call reads each table once, so give it
  // many. kCancelled after a stop signal.
  Result<std::vector<double>> Predict(std::span<Batch> batches);

 private:
  // The rows that a table has for `ids_`.
  struct HeldRows {
    int table = 0;                // In the checkpoint.
    std::vector<int64_t> places;  // For each id, where its row starts, or -1.
    std::vector<float> values;
  };

  explicit Predictor(CheckpointReader reader) : reader_(std::move(reader)) {}
  Status Load();
  Status Lacks(std::string_view name) const;
  Status Hold(HeldRows& rows);
  void LookUp(size_t table, std::span<const int64_t> ids, std::span<float> rows) const;

  CheckpointReader reader_;
  HostDevice device_;
  int64_t width_ = 0;
  int64_t classes_ = 2;
  std::unique_ptr<BuiltInModel> model_;
  std::vector<std::vector<float>> weights_;
  std::vector<int64_t> ids_;  // Ascending and distinct.
  std::vector<HeldRows> tables_;
};

}  // namespace pawl

#endif  // PAWL_TOOLS_PAWL_PREDICT_PREDICTOR_H_
