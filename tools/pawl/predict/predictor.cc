#include "tools/pawl/predict/predictor.h"

#include <algorithm>
#include <optional>

#include "common/program/program.h"
#include "ps/checkpoint/remote/store_router.h"

namespace pawl {

std::string Predictor::IdCounts::Describe() const {
  return fmt::format("{} of {} ids ({:.3g}%) have no row in the checkpoint, and count as zeros",
                     unknown, all, 100 * static_cast<double>(unknown) / static_cast<double>(all));
}

Result<std::unique_ptr<Predictor>> Predictor::Open(const ServingRequest& request) {
  PAWL_ASSIGN_OR_RETURN(CheckpointReader reader,
                        CheckpointReader::Open(AnyStorage().storage(), request.checkpoint));
  PAWL_ASSIGN_OR_RETURN(LoadedJob job, ServingJob(reader.manifest(), reader.folder(), request));
  std::unique_ptr<Predictor> predictor(new Predictor(std::move(reader), std::move(job)));
  PAWL_RETURN_IF_ERROR(predictor->FindShape());
  PAWL_RETURN_IF_ERROR(predictor->Load());
  return predictor;
}

bool Predictor::rereads_tables() const { return !std::ranges::all_of(tables_, &HeldRows::small); }

Status Predictor::Lacks(std::string_view name) const {
  return Status::BadInput(fmt::format("{} does not have '{}' as its job's built-in model needs it",
                                      reader_.folder().string(), name));
}

Status Predictor::FindShape() {
  const proto::Job& job = job_.settings;
  width_ = job.data().numeric_size();
  if (!IsMlp(job) || IsRegression(job)) return {};
  // The data decided these, and only the shapes remember them.
  const std::string last_name = fmt::format("layers.{}.bias", job.model().hidden_size());
  const std::optional<int> first = reader_.FindTensor("layers.0.weight");
  const std::optional<int> last = reader_.FindTensor(last_name);
  if (!first || reader_.Spec(*first).shape_size() != 2) return Lacks("layers.0.weight");
  if (!last || reader_.Spec(*last).shape_size() != 1) return Lacks(last_name);
  if (job.data().format() == proto::DataSettings::IDX) {
    width_ = static_cast<int64_t>(reader_.Spec(*first).shape(1));
  }
  const uint64_t classes = reader_.Spec(*last).shape(0);
  if (classes < 2 || classes > kMaxClasses) return Lacks(last_name);
  classes_ = static_cast<int32_t>(classes);
  return {};
}

Status Predictor::Load() {
  while (seats_.size() < team_.size()) {
    Seat& seat = seats_.emplace_back();
    PAWL_ASSIGN_OR_RETURN(seat.model, BuiltInModel::Make(seat.device, job_, width_, classes_));
  }
  const BuiltInModel& model = *seats_.front().model;
  const std::vector<Moments> unknown(job_.settings.data().numeric_size());
  for (InitialTensor& tensor : model.Initialize(0, unknown)) {
    const std::optional<int> found = reader_.FindTensor(tensor.name);
    if (!found || !std::ranges::equal(reader_.Spec(*found).shape(), tensor.shape) ||
        reader_.Spec(*found).dtype() != tensor.dtype) {
      return Lacks(tensor.name);
    }
    PAWL_RETURN_IF_ERROR(reader_.ReadArray({*found, 0}, tensor.values));
    weights_.push_back(std::move(tensor.values));
  }
  for (const IdTable& table : model.tables()) {
    const std::optional<int> found = reader_.FindTable(table.name);
    if (!found || reader_.manifest().model().tables(*found).dim() != table.dim) {
      return Lacks(table.name);
    }
    tables_.emplace_back(reader_, *found);
  }
  return {};
}

template <typename Value>
Status Predictor::Spread(std::span<Batch> batches,
                         Result<Value> (BuiltInModel::*compute)(Weights, const LookUpRows&, Batch&),
                         const std::function<void(size_t, Value)>& take) {
  for (HeldRows& rows : tables_) PAWL_RETURN_IF_ERROR(rows.Hold(batches));
  const std::vector<std::span<const float>> weights(weights_.begin(), weights_.end());
  const LookUpRows look_up = [this](size_t table, auto ids, auto rows) {
    const uint64_t unknown = tables_[table].LookUp(ids, rows);
    if (table == 0) {  // Every table gets the same ids.
      all_ids_ += ids.size();
      unknown_ids_ += unknown;
    }
    return Status();
  };
  std::atomic<size_t> next = 0;
  const auto work = [&](BuiltInModel& model) -> Status {
    for (size_t index = next++; index < batches.size(); index = next++) {
      if (StopSignal() != 0) return Status::Cancelled("interrupted");
      PAWL_ASSIGN_OR_RETURN(Value value, (model.*compute)(weights, look_up, batches[index]));
      take(index, std::move(value));
    }
    return {};
  };
  std::vector<Status> outcomes(seats_.size());
  team_.ForEach(seats_.size(), [&](size_t seat) { outcomes[seat] = work(*seats_[seat].model); });
  for (const Status& outcome : outcomes) PAWL_RETURN_IF_ERROR(outcome);
  return {};
}

Status Predictor::Predict(std::span<Batch> batches,
                          const std::function<void(size_t, std::vector<double>)>& take) {
  return Spread(batches, &BuiltInModel::Predict, take);
}

Status Predictor::Evaluate(std::span<Batch> batches,
                           const std::function<void(size_t, SliceReport)>& take) {
  return Spread(batches, &BuiltInModel::Evaluate, take);
}

}  // namespace pawl
