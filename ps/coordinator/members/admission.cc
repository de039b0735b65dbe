#include "ps/coordinator/members/admission.h"

#include <algorithm>

#include "common/base/limits.h"
#include "common/base/strings.h"
#include "common/job/format.h"
#include "common/job/job.h"
#include "common/job/ranges.h"
#include "common/job/script_settings.h"
#include "common/model/model_spec.h"
#include "common/protocol/message.h"
#include "common/run_folder/run_record.h"
#include "common/transport/address.h"

namespace pawl {
namespace {

template <typename Value>
Status Differs(std::string_view what, const Value& in_run, const Value& in_newcomer) {
  return Status::BadInput(
      fmt::format("{} is {} in the run and {} in the newcomer", what, in_run, in_newcomer));
}

std::vector<std::string> OptimizerKeysSetIn(const proto::Job& job) {
  proto::Job plain = job;
  plain.mutable_optimizer()->Clear();
  for (const double beta : kDefaultBetas) plain.mutable_optimizer()->add_betas(beta);
  std::vector<std::string> keys;
  for (const JobDifference& difference : DifferencesOf(plain, job)) keys.push_back(difference.key);
  return keys;
}

Status FixedStreams(uint32_t slices) {
  return Status::BadInput(fmt::format(
      "train.slices is the number of streams, which is {} in the checkpoint and cannot change",
      slices));
}

// For a run whose data.follow changes.
Status CheckMayFollow(const proto::Manifest& resumed) {
  const bool followed = resumed.job().data().follow();
  if (!followed && !resumed.model().files().empty() && CheckRanges(resumed.job()).ok()) {
    const Batching batching(resumed.job(), resumed.model().samples());
    if (resumed.step() >= std::max(batching.total_steps(), batching.steps_per_epoch())) return {};
  }
  return Status::BadInput(fmt::format(
      "data.follow {}; start a new run with model.continue_from",
      followed ? "is set in the checkpoint, and cannot be turned off"
      : resumed.model().files().empty()
          ? "cannot be turned on, since the checkpoint does not list the files that it trained on"
          : "can be turned on only once the run has taken all its steps, and a whole epoch"));
}

}  // namespace

Admission::Admission(proto::Job job, std::string run_id, uint64_t parcel_elements)
    : given_(std::move(job)),
      job_(given_),
      run_id_(std::move(run_id)),
      parcel_elements_(parcel_elements) {}

Result<std::vector<JobChange>> Admission::Open(const std::optional<proto::Manifest>& resumed) {
  default_slices_ =
      std::max(1U, resumed ? resumed->job().train().slices() : given_.cluster().workers());
  if (resumed) saved_model_ = resumed->model();
  job_ = JobWith(saved_model_.value_or(proto::ModelSpec()).settings());
  std::vector<JobChange> changes;
  if (resumed) {
    PAWL_ASSIGN_OR_RETURN(changes, CompareJobs(resumed->job(), job_));
    if (saved_model_->streamed() && job_.train().slices() != default_slices_)
      return FixedStreams(default_slices_);
    if (resumed->job().data().follow() != job_.data().follow()) {
      PAWL_RETURN_IF_ERROR(CheckMayFollow(*resumed));
      saved_model_->set_samples(kMaxSamples);
    }
  }
  open_ = true;
  return changes;
}

proto::Job Admission::JobWith(const proto::Job& settings) const {
  proto::Job job = WithScriptSettings(given_, settings);
  if (!job.train().has_slices()) job.mutable_train()->set_slices(default_slices_);
  return job;
}

Status Admission::CheckSettings(const proto::ModelSpec& model) const {
  PAWL_RETURN_IF_ERROR(CheckScriptSettings(given_, model.settings()));
  const proto::Job theirs = JobWith(model.settings());
  if (plan_) {
    const std::vector<JobDifference> differences = DifferencesOf(job_, theirs);
    if (differences.empty()) return {};
    return Differs(differences[0].key, differences[0].first, differences[0].second);
  }
  if (!saved_model_) return {};
  if (model.streamed() && theirs.train().slices() != default_slices_)
    return FixedStreams(default_slices_);
  return CompareJobs(job_, theirs).status();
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
        fmt::format("it belongs to another run than the one now in {}", HomeOf(job_).string()));
  }
  PAWL_RETURN_IF_ERROR(hello.has_shard() ? Status() : CheckSettings(hello.model()));
  const proto::Job expected = JobWith(hello.model().settings());
  if (hello.seed() != expected.run().seed())
    return Differs("run.seed", expected.run().seed(), hello.seed());
  if (hello.batch_size() != expected.train().batch_size()) {
    return Differs("train.batch_size", expected.train().batch_size(), hello.batch_size());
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
  if (hello.replica() >= job_.cluster().replicas()) {
    return Status::BadInput(
        fmt::format("cluster.replicas is {} in the run, so there is no replica {}",
                    job_.cluster().replicas(), hello.replica()));
  }
  if (!hello.endpoint().address().starts_with("tcp://")) {
    return Status::BadInput("a shard's address starts with tcp://");
  }
  return Address::Parse(hello.endpoint().address()).status();
}

std::string Admission::Obstacle(const proto::Hello& hello) const {
  if (!hello.has_shard() || hello.has_run_id() || job_.checkpoint().has_store()) return {};
  return "every shard must share the run folder " + job_.run().dir();
}

Result<std::vector<std::string>> Admission::Adopt(const proto::ModelSpec& model) {
  if (plan_) return std::vector<std::string>();
  std::vector<std::string> lines = DescribeSettings(model);
  job_ = JobWith(model.settings());
  proto::ModelSpec adopted = model;
  if (saved_model_ && saved_model_->has_arithmetic())
    adopted.set_arithmetic(saved_model_->arithmetic());
  PAWL_ASSIGN_OR_RETURN(plan_, Plan::Make(job_, adopted, parcel_elements_));
  return lines;
}

std::vector<std::string> Admission::DescribeSettings(const proto::ModelSpec& model) const {
  const proto::Job job = JobWith(model.settings());
  std::vector<std::string> lines;
  if (!model.replicated() || !model.tables().empty()) {
    lines.push_back(DescribeOptimizer(job.optimizer()) +
                    (model.replicated() ? ", for the tables alone" : ""));
  } else if (const auto idle = OptimizerKeysSetIn(job); !idle.empty()) {
    lines.push_back(
        fmt::format("warning: the workers have their own update, which leaves {} without effect",
                    ListFew(idle)));
  }
  for (const JobDifference& overruled : OverruledSettings(given_, model.settings())) {
    lines.push_back(fmt::format("{} is {} in the job, which goes before the script's {}",
                                overruled.key, overruled.first, overruled.second));
  }
  if (!saved_model_) return lines;
  const Result<std::vector<JobChange>> changes = CompareJobs(job_, job);  // Check has passed them.
  for (const JobChange& change : *changes) lines.push_back(change.line);
  return lines;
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
  for (const auto& [name, ours, theirs] :
       {std::tuple("on_event", plan_->model.hears_events(), model.hears_events()),
        std::tuple("on_finish", plan_->model.has_finale(), model.has_finale())}) {
    if (ours != theirs)
      return Differs<std::string_view>(name, ours ? "given" : "missing",
                                       theirs ? "given" : "missing");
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
