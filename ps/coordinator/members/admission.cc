#include "ps/coordinator/members/admission.h"

#include <algorithm>

#include "common/base/limits.h"
#include "common/base/strings.h"
#include "common/job/format.h"
#include "common/model/model_spec.h"
#include "common/protocol/message.h"
#include "common/transport/address.h"

namespace pawl {
namespace {

template <typename Value>
Status Differs(std::string_view what, const Value& in_run, const Value& in_newcomer) {
  return Status::BadInput(
      fmt::format("{} is {} in the run and {} in the newcomer", what, in_run, in_newcomer));
}

}  // namespace

Admission::Admission(proto::Job job, std::string run_id, uint64_t parcel_elements)
    : job_(std::move(job)), run_id_(std::move(run_id)), parcel_elements_(parcel_elements) {}

Result<std::vector<JobChange>> Admission::Open(const std::optional<proto::Manifest>& resumed) {
  std::vector<JobChange> changes;
  if (resumed) {
    PAWL_ASSIGN_OR_RETURN(changes, CompareJobs(resumed->job(), job_));
    saved_model_ = resumed->model();
  }
  if (!job_.train().has_slices()) {
    job_.mutable_train()->set_slices(
        std::max(1U, resumed ? resumed->job().train().slices() : job_.cluster().workers()));
  }
  open_ = true;
  return changes;
}

Status Admission::Check(const proto::Hello& hello, size_t workers) const {
  Status fits = CheckFit(hello);
  if (fits.ok() && !hello.has_shard() && workers >= kMaxWorkers) {
    fits = Status::Failed(fmt::format("a run has at most {} workers", kMaxWorkers));
  }
  if (fits.ok()) return fits;
  return fits.Within(fmt::format("{} (pid {} on {}) was refused",
                                 hello.name().substr(0, kMaxNameBytes), hello.pid(),
                                 hello.host().substr(0, kMaxNameBytes)));
}

Status Admission::CheckFit(const proto::Hello& hello) const {
  if (hello.protocol_version() != kProtocolVersion) {
    return Differs("the protocol version", kProtocolVersion, hello.protocol_version());
  }
  if (hello.name().empty() || std::max(hello.name().size(), hello.host().size()) > kMaxNameBytes) {
    return Status::BadInput(fmt::format("a name has 1 to {} bytes", kMaxNameBytes));
  }
  if (hello.has_run_id() && hello.run_id() != run_id_) {
    return Status::BadInput(
        fmt::format("it belongs to another run than the one now in {}", job_.run().dir()));
  }
  if (hello.seed() != job_.run().seed())
    return Differs("run.seed", job_.run().seed(), hello.seed());
  if (hello.batch_size() != job_.train().batch_size()) {
    return Differs("train.batch_size", job_.train().batch_size(), hello.batch_size());
  }
  if (hello.numeric_transform() != job_.data().numeric_transform()) {
    const auto name = [](int transform) {
      return ChoiceName(
          *proto::DataSettings::NumericTransform_descriptor()->FindValueByNumber(transform));
    };
    return Differs("data.numeric_transform", name(job_.data().numeric_transform()),
                   name(hello.numeric_transform()));
  }
  if (!hello.has_shard()) return CheckWorker(hello.model());
  if (hello.shard() >= job_.cluster().shards()) {
    return Status::BadInput(fmt::format("cluster.shards is {} in the run, so there is no shard {}",
                                        job_.cluster().shards(), hello.shard()));
  }
  if (!hello.endpoint().address().starts_with("tcp://")) {
    return Status::BadInput("a shard's address starts with tcp://");
  }
  return Address::Parse(hello.endpoint().address()).status();
}

std::string Admission::Obstacle(const proto::Hello& hello) const {
  if (!hello.has_shard() || hello.has_run_id()) return {};
  return "every shard must share the run folder " + job_.run().dir();
}

Status Admission::Adopt(const proto::ModelSpec& model) {
  if (plan_) return {};
  proto::ModelSpec adopted = model;
  if (saved_model_ && saved_model_->has_arithmetic())
    adopted.set_arithmetic(saved_model_->arithmetic());
  PAWL_ASSIGN_OR_RETURN(plan_, Plan::Make(job_, adopted, parcel_elements_));
  return {};
}

std::optional<std::string> Admission::NoteArithmetic(const proto::Hello& hello) {
  constexpr size_t kMostWarnings = 64;
  const std::string& own = hello.model().arithmetic();
  if (own == plan_->model.arithmetic() || other_arithmetics_.size() >= kMostWarnings ||
      !other_arithmetics_.insert(own).second) {
    return std::nullopt;
  }
  return fmt::format(
      "warning: {} on {} computes with '{}', and the run began with '{}'; they may round "
      "differently, so the result now depends on which worker gets which slice",
      hello.name(), hello.host(), Excerpt(own), Excerpt(plan_->model.arithmetic()));
}

bool Admission::ChangesData(const proto::ModelSpec& model) const {
  return !plan_ && saved_model_ && saved_model_->has_data_version() && model.has_data_version() &&
         saved_model_->data_version() != model.data_version();
}

Status Admission::CheckWorker(const proto::ModelSpec& model) const {
  PAWL_RETURN_IF_ERROR(CheckModel(model));
  if (!plan_) return saved_model_ ? CheckSameModel(*saved_model_, model) : Status();
  PAWL_RETURN_IF_ERROR(CheckSameModel(plan_->model, model));
  if (model.eval_samples() != plan_->model.eval_samples()) {
    return Differs("the number of evaluation samples", plan_->model.eval_samples(),
                   model.eval_samples());
  }
  if (model.data_version() != plan_->model.data_version()) {
    return Status::BadInput(fmt::format(
        "its training data ('{}') is not what the run began with ('{}'); restore the data, or stop "
        "and resume the run to go on with the new",
        model.data_version(), plan_->model.data_version()));
  }
  return CheckSameFreezing(plan_->model, model);
}

}  // namespace pawl
