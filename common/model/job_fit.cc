#include "common/model/job_fit.h"

#include <string_view>

namespace pawl {

Status CheckJobFits(const proto::Job& job, const proto::ModelSpec& model) {
  const proto::TrainSettings& train = job.train();
  if (job.data().drop_last() && model.samples() < train.batch_size()) {
    return Status::BadInput(
        fmt::format("data.drop_last leaves nothing to train on: train.batch_size is {}, and there "
                    "are {} samples",
                    train.batch_size(), model.samples()));
  }
  const bool async = train.mode() == proto::TrainSettings::ASYNC;
  const bool passes = job.faults().on_nonfinite() == proto::FaultSettings::UPDATE;
  const bool streamed = model.streamed();
  const proto::OptimizerSettings& optimizer = job.optimizer();
  const bool follows_length = optimizer.schedule_steps() == 0 &&
                              (optimizer.schedule() == proto::OptimizerSettings::COSINE ||
                               optimizer.schedule() == proto::OptimizerSettings::LINEAR);
  const std::pair<bool, std::string_view> misfits[] = {
      {train.has_patience() && !train.has_monitor(),
       R"(train.patience needs train.monitor, a metric of the evaluation such as "loss")"},
      {optimizer.schedule() == proto::OptimizerSettings::PLATEAU && !train.has_monitor(),
       R"(optimizer.schedule = "plateau" needs train.monitor, a metric of the evaluation)"},
      {job.checkpoint().keep_best() && !train.has_monitor(),
       R"(checkpoint.keep_best needs train.monitor, a metric of the evaluation such as "loss")"},
      {train.has_monitor() && model.eval_samples() == 0,
       "train.monitor needs an evaluation, and the workers have none"},
      {async && model.replicated(),
       R"(train.mode = "async" cannot be used with the workers' own update)"},
      {train.weight_dtype() == proto::TrainSettings::INT8 && !model.replicated(),
       R"(train.weight_dtype = "int8" needs workers that join with their own update, which pull )"
       R"(gradients and not weights; use "bf16")"},
      {passes && !model.replicated(),
       R"(faults.on_nonfinite = "update" needs workers that join with their own update)"},
      {passes && !model.tables().empty(),
       R"(faults.on_nonfinite = "update" cannot be used with tables, which the shards update)"},
      {streamed && async, R"(train.mode = "async" cannot be used with streams)"},
      {streamed && train.epochs() > 1,
       "train.epochs cannot be used with streams, which are read once; repeat the data in them"},
      {streamed && job.data().drop_last(), "data.drop_last cannot be used with streams"},
      {streamed && train.slices() > train.batch_size(),
       "train.slices is above train.batch_size, so some streams would never be read"},
      {streamed && follows_length && !train.has_steps(),
       "optimizer.schedule needs the run's length, which streams do not tell; set train.steps or "
       "optimizer.schedule_steps"},
  };
  for (const auto& [holds, complaint] : misfits) {
    if (holds) return Status::BadInput(std::string(complaint));
  }
  return {};
}

}  // namespace pawl
