#include "tools/pawl/predict/predictor.h"

#include <algorithm>
#include <optional>

#include "common/job/checks.h"
#include "common/program/program.h"
#include "ps/checkpoint/tensors/table_weights.h"

namespace pawl {

Result<std::unique_ptr<Predictor>> Predictor::Open(const Path& path) {
  PAWL_ASSIGN_OR_RETURN(CheckpointReader reader, CheckpointReader::Open(RealStorage(), path));
  std::unique_ptr<Predictor> predictor(new Predictor(std::move(reader)));
  PAWL_RETURN_IF_ERROR(predictor->Load());
  return predictor;
}

Status Predictor::Lacks(std::string_view name) const {
  return Status::BadInput(fmt::format("{} does not have '{}' as its job's built-in model needs it",
                                      reader_.folder().string(), name));
}

Status Predictor::Load() {
  if (!job().model().has_kind()) {
    return Status::BadInput(
        fmt::format("{} is not of a built-in model; `pawl ckpt export` gives its weights",
                    reader_.folder().string()));
  }
  const LoadedJob loaded = {.settings = job(), .file = reader_.folder()};
  PAWL_RETURN_IF_ERROR(CheckJob(loaded));
  width_ = job().data().numeric_size();
  const bool idx = job().data().format() == proto::DataSettings::IDX;
  if (IsMlp(job())) {
    // The data decided these, and only the shapes remember them.
    const std::string last_name = fmt::format("layers.{}.bias", job().model().hidden_size());
    const std::optional<int> first = reader_.FindTensor("layers.0.weight");
    const std::optional<int> last = reader_.FindTensor(last_name);
    if (!first || reader_.Spec(*first).shape_size() != 2) return Lacks("layers.0.weight");
    if (!last || reader_.Spec(*last).shape_size() != 1) return Lacks(last_name);
    if (idx) width_ = static_cast<int64_t>(reader_.Spec(*first).shape(1));
    classes_ = static_cast<int64_t>(reader_.Spec(*last).shape(0));
    if (classes_ < 2 || classes_ > kMaxClasses) return Lacks(last_name);
  }
  PAWL_ASSIGN_OR_RETURN(model_, BuiltInModel::Make(device_, loaded, width_, classes_));
  const std::vector<Moments> unknown(job().data().numeric_size());
  for (InitialTensor& tensor : model_->Initialize(0, unknown)) {
    const std::optional<int> found = reader_.FindTensor(tensor.name);
    if (!found || !std::ranges::equal(reader_.Spec(*found).shape(), tensor.shape) ||
        reader_.Spec(*found).dtype() != tensor.dtype) {
      return Lacks(tensor.name);
    }
    PAWL_RETURN_IF_ERROR(reader_.ReadArray({*found, 0}, tensor.values));
    weights_.push_back(std::move(tensor.values));
  }
  for (const IdTable& table : model_->tables()) {
    const std::optional<int> found = reader_.FindTable(table.name);
    if (!found || reader_.manifest().model().tables(*found).dim() != table.dim) {
      return Lacks(table.name);
    }
    tables_.push_back({.table = *found});
  }
  return {};
}

Result<std::vector<double>> Predictor::Predict(std::span<Batch> batches) {
  ids_.clear();
  for (const Batch& batch : batches) ids_.insert(ids_.end(), batch.ids.begin(), batch.ids.end());
  std::ranges::sort(ids_);
  ids_.erase(std::unique(ids_.begin(), ids_.end()), ids_.end());
  for (HeldRows& rows : tables_) PAWL_RETURN_IF_ERROR(Hold(rows));

  const std::vector<std::span<const float>> weights(weights_.begin(), weights_.end());
  const LookUpRows look_up = [this](size_t table, auto ids, auto rows) {
    LookUp(table, ids, rows);
    return Status();
  };
  std::vector<double> predictions;
  for (Batch& batch : batches) {
    if (StopSignal() != 0) return Status::Cancelled("interrupted");
    PAWL_ASSIGN_OR_RETURN(const auto more, model_->Predict(weights, look_up, batch));
    predictions.insert(predictions.end(), more.begin(), more.end());
  }
  return predictions;
}

Status Predictor::Hold(HeldRows& rows) {
  rows.places.assign(ids_.size(), -1);
  rows.values.clear();
  size_t next = 0;
  return VisitRows(reader_, rows.table, [&](int64_t id, std::span<const float> row) -> Status {
    if (StopSignal() != 0) return Status::Cancelled("interrupted");
    while (next < ids_.size() && ids_[next] < id) ++next;
    if (next == ids_.size() || ids_[next] != id) return {};
    rows.places[next] = std::ssize(rows.values);
    rows.values.insert(rows.values.end(), row.begin(), row.end());
    return {};
  });
}

// An id without a row gives zeros, as it does in an evaluation.
void Predictor::LookUp(size_t table, std::span<const int64_t> ids, std::span<float> rows) const {
  const HeldRows& held = tables_[table];
  const size_t dim = model_->tables()[table].dim;
  std::ranges::fill(rows, 0.0f);
  for (size_t i = 0; i < ids.size(); ++i) {
    const int64_t place = held.places[std::ranges::lower_bound(ids_, ids[i]) - ids_.begin()];
    if (place >= 0) std::copy_n(&held.values[place], dim, &rows[i * dim]);
  }
}

}  // namespace pawl
