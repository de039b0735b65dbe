#include "common/job/idle.h"

#include <algorithm>
#include <initializer_list>
#include <string_view>

namespace pawl {

std::vector<std::string> IdleSettings(const LoadedJob& job) {
  using Optimizer = proto::OptimizerSettings;
  const Optimizer& optimizer = job.settings.optimizer();
  const proto::TrainSettings& train = job.settings.train();
  const proto::ModelSettings& model = job.settings.model();
  const proto::Job defaults = ParseJob("", {job.file})->settings;
  const Optimizer& usual = defaults.optimizer();

  const auto uses = [&](std::initializer_list<Optimizer::Kind> kinds) {
    return std::ranges::any_of(kinds, [&](Optimizer::Kind kind) {
      return optimizer.kind() == kind ||
             std::ranges::any_of(optimizer.group(), [&](const Optimizer::Group& group) {
               return group.has_kind() && group.kind() == kind;
             });
    });
  };
  std::vector<std::string> warnings;
  const auto check = [&](std::string_view key, bool set, bool used, std::string_view without) {
    if (set && !used)
      warnings.push_back(
          fmt::format("warning: {}: has no effect without {}", job.Where(key), without));
  };

  check("optimizer.momentum", optimizer.momentum() != 0, uses({Optimizer::SGD, Optimizer::RMSPROP}),
        "sgd or rmsprop");
  check("optimizer.nesterov", optimizer.nesterov(), uses({Optimizer::SGD}), "sgd");
  check("optimizer.betas", !std::ranges::equal(optimizer.betas(), usual.betas()),
        uses({Optimizer::ADAM, Optimizer::ADAMW}), "adam or adamw");
  check("optimizer.eps", optimizer.eps() != usual.eps(),
        uses({Optimizer::ADAM, Optimizer::ADAMW, Optimizer::ADAGRAD, Optimizer::ROWWISE_ADAGRAD,
              Optimizer::RMSPROP}),
        "adam, adamw, adagrad or rmsprop");
  check("optimizer.alpha", optimizer.alpha() != usual.alpha(), uses({Optimizer::RMSPROP}),
        "rmsprop");
  check("optimizer.l1", optimizer.l1() != 0, uses({Optimizer::FTRL}), "ftrl");
  check("optimizer.l2", optimizer.l2() != 0, uses({Optimizer::FTRL}), "ftrl");

  const bool decays = optimizer.schedule() != Optimizer::CONSTANT;
  const bool in_steps = optimizer.schedule() == Optimizer::STEP;
  const bool plateau = optimizer.schedule() == Optimizer::PLATEAU;
  check("optimizer.min_lr", optimizer.min_lr() != 0, decays, "optimizer.schedule");
  check("optimizer.schedule_steps", optimizer.schedule_steps() != 0, decays && !plateau,
        plateau ? "a schedule that follows the steps" : "optimizer.schedule");
  check("optimizer.decay_every_steps", optimizer.decay_every_steps() != 0, in_steps,
        "the step schedule");
  check("optimizer.decay_factor", optimizer.decay_factor() != usual.decay_factor(),
        in_steps || plateau, "the step or plateau schedule");
  check("optimizer.plateau_patience", optimizer.plateau_patience() != usual.plateau_patience(),
        plateau, "the plateau schedule");
  check("optimizer.schedule", plateau, train.eval_every_steps() != 0, "train.eval_every_steps");
  check("train.patience", train.has_patience(), train.eval_every_steps() != 0,
        "train.eval_every_steps");
  check("train.monitor_goal", train.monitor_goal() != defaults.train().monitor_goal(),
        train.has_monitor(), "train.monitor");

  const bool async = train.mode() == proto::TrainSettings::ASYNC;
  check("train.slices", train.slices() > 1, !async, "sync mode");
  check("train.max_staleness", train.max_staleness() != defaults.train().max_staleness(), async,
        "async mode");
  check("train.clip_scope", train.clip_scope() != defaults.train().clip_scope(),
        train.clip_norm() > 0, "train.clip_norm");
  check("model.embedding_dim", model.embedding_dim() != defaults.model().embedding_dim(),
        model.kind() == proto::ModelSettings::DEEPFM, "the deepfm");

  const proto::DataSettings& data = job.settings.data();
  const bool built_in = model.has_kind();
  const bool may_have_tables = !built_in || data.format() == proto::DataSettings::LIBSVM ||
                               data.format() == proto::DataSettings::LIBFFM ||
                               !data.categorical().empty() || !data.lists().empty();
  check("model.min_count", model.min_count() > 1, may_have_tables, "a sparse table");
  check("model.expire_after_steps", model.expire_after_steps() != 0, may_have_tables,
        "a sparse table");
  const proto::ClusterSettings& cluster = job.settings.cluster();
  check("cluster.table_memory", cluster.has_table_memory(), may_have_tables, "a sparse table");
  check("cluster.scratch_dir", cluster.has_scratch_dir(), cluster.has_table_memory(),
        "cluster.table_memory");
  check("data.wait_for_files", data.wait_for_files() > 0, data.follow(), "data.follow");
  check("data.list_separator", data.list_separator() != defaults.data().list_separator(),
        !data.lists().empty(), "data.lists");
  check("data.group", data.has_group(), !data.eval().empty(), "data.eval");
  check("data.train", !data.train().empty(), built_in, "model.kind");
  check("data.eval", !data.eval().empty(), built_in, "model.kind");
  check("train.eval_every_steps", train.eval_every_steps() != 0, !built_in || !data.eval().empty(),
        "data.eval");
  check("run.metrics_host", job.settings.run().metrics_host() != defaults.run().metrics_host(),
        job.settings.run().has_metrics_port(), "run.metrics_port");
  return warnings;
}

}  // namespace pawl
