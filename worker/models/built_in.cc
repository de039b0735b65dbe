#include "worker/models/built_in.h"

#include <glog/logging.h>

#include <algorithm>
#include <cmath>
#include <iterator>

#include "common/base/limits.h"
#include "worker/models/report.h"

namespace pawl {
namespace {

// Small, so that a new id adds next to nothing to a logit.
constexpr double kEmbeddingInitScale = 0.01;

Result<DeepFm::Shape> DeepFmShape(const LoadedJob& job) {
  const proto::ModelSettings& model = job.settings.model();
  const proto::DataSettings& data = job.settings.data();
  DeepFm::Shape shape = {.width = data.numeric_size(),
                         .fields = data.categorical_size() + data.lists_size()};
  if (model.kind() == proto::ModelSettings::DEEPFM) {
    shape.dim = model.embedding_dim();
    shape.hidden.assign(model.hidden().begin(), model.hidden().end());
  }
  const std::vector<int64_t> widths = shape.DeepWidths();
  uint64_t elements = 0;
  for (size_t k = 0; k + 1 < widths.size(); ++k) {
    elements += (widths[k] + 1) * widths[k + 1];
    if (widths[k] > kMaxMatrixDimension || elements > kMaxModelElements) {
      return Status::BadInput(fmt::format("{}: with {} inputs the layers are too large",
                                          job.Where("model.hidden"), widths[0]));
    }
  }
  return shape;
}

}  // namespace

Result<std::unique_ptr<BuiltInModel>> BuiltInModel::Make(Device& device, const LoadedJob& job,
                                                         int64_t width, int64_t classes) {
  const proto::DataSettings& data = job.settings.data();
  const int64_t outputs = IsRegression(job.settings) ? 1 : classes;
  if (outputs > 2 && data.has_group()) {
    return Status::BadInput(
        fmt::format("{}: is for gauc, which ranks two classes, and there are {}",
                    job.Where("data.group"), outputs));
  }
  std::unique_ptr<BuiltInModel> model(new BuiltInModel(data, outputs));
  if (IsMlp(job.settings)) {
    PAWL_ASSIGN_OR_RETURN(auto widths, LayerWidths(job, width, outputs));
    model->mlp_ = std::make_unique<Mlp>(device, std::move(widths));
    return model;
  }
  PAWL_ASSIGN_OR_RETURN(DeepFm::Shape shape, DeepFmShape(job));
  if (HasIndexedIds(data) || shape.fields > 0) {
    model->tables_.push_back({"linear.ids", 1, 0});
  }
  if (shape.dim > 0) {
    model->tables_.push_back({"embedding", static_cast<uint32_t>(shape.dim), kEmbeddingInitScale});
  }
  model->deep_fm_ = std::make_unique<DeepFm>(device, std::move(shape));
  return model;
}

std::vector<InitialTensor> BuiltInModel::Initialize(uint64_t seed,
                                                    std::span<const Moments> moments) const {
  std::vector<InitialTensor> initial = mlp_ ? mlp_->Initialize(seed) : deep_fm_->Initialize(seed);
  std::ranges::move(scaling_.Initialize(moments), std::back_inserter(initial));
  return initial;
}

Result<Weights> BuiltInModel::Prepare(Weights weights, const LookUpRows& look_up, Batch& batch) {
  CHECK_EQ(batch.targets.size(), regression() ? batch.labels.size() : 0);
  scaling_.Apply(weights.subspan(trained_tensors()), batch.features);
  for (size_t table = 0; table < tables_.size(); ++table) {
    std::vector<float>& rows = table == 0 ? rows_.weights : rows_.embeddings;
    rows.resize(batch.ids.size() * tables_[table].dim);
    PAWL_RETURN_IF_ERROR(look_up(table, batch.ids, rows));
  }
  return weights.first(trained_tensors());
}

Result<Score> BuiltInModel::Differentiate(Weights weights, const LookUpRows& look_up, Batch& batch,
                                          Gradients gradients, const OnGradient& ready,
                                          const AddRowGradients& add) {
  PAWL_ASSIGN_OR_RETURN(weights, Prepare(weights, look_up, batch));
  if (mlp_) return mlp_->Differentiate(weights, batch, gradients, ready);
  PAWL_ASSIGN_OR_RETURN(const Score score, deep_fm_->Differentiate(weights, rows_, batch, gradients,
                                                                   row_gradients_, ready));
  for (size_t table = 0; table < tables_.size(); ++table) {
    add(table, batch.ids, table == 0 ? row_gradients_.weights : row_gradients_.embeddings);
  }
  return score;
}

Result<SliceReport> BuiltInModel::Evaluate(Weights weights, const LookUpRows& look_up,
                                           Batch& batch) {
  PAWL_ASSIGN_OR_RETURN(const Score score, Forward(weights, look_up, batch));
  if (regression()) return ReportRegression(batch, score);
  return outputs_ == 2 ? ReportTwoClasses(batch, score, logits()) : ReportClasses(batch, score);
}

Result<Score> BuiltInModel::Forward(Weights weights, const LookUpRows& look_up, Batch& batch) {
  PAWL_ASSIGN_OR_RETURN(weights, Prepare(weights, look_up, batch));
  if (deep_fm_) return deep_fm_->Evaluate(weights, rows_, batch);
  if (outputs_ > 2) return mlp_->Evaluate(weights, batch);
  const size_t samples = batch.labels.size();
  logits_.resize(outputs_ * samples);
  PAWL_ASSIGN_OR_RETURN(const Score score, mlp_->Evaluate(weights, batch, logits_));
  if (regression()) return score;
  for (size_t i = 0; i < samples; ++i) logits_[i] = logits_[2 * i + 1] - logits_[2 * i];
  logits_.resize(samples);
  return score;
}

Result<std::vector<double>> BuiltInModel::Predict(Weights weights, const LookUpRows& look_up,
                                                  Batch& batch) {
  std::vector<double> predictions;
  if (outputs_ <= 2) {
    if (regression()) batch.targets.resize(batch.labels.size());
    PAWL_RETURN_IF_ERROR(Forward(weights, look_up, batch).status());
    for (const double logit : logits())
      predictions.push_back(regression() ? logit : ProbabilityOf(logit));
    return predictions;
  }
  PAWL_ASSIGN_OR_RETURN(weights, Prepare(weights, look_up, batch));
  logits_.resize(batch.labels.size() * outputs_);
  PAWL_RETURN_IF_ERROR(mlp_->Evaluate(weights, batch, logits_).status());
  for (auto row = logits_.begin(); row != logits_.end(); row += outputs_) {
    const bool broken = std::any_of(row, row + outputs_, [](float x) { return std::isnan(x); });
    predictions.push_back(broken ? std::nan("") : std::max_element(row, row + outputs_) - row);
  }
  return predictions;
}

}  // namespace pawl
