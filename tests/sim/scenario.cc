#include "tests/sim/scenario.h"

#include <fmt/format.h>

#include <initializer_list>

#include "common/base/limits.h"
#include "common/base/random.h"

namespace pawl::sim {
namespace {

class Dice {
 public:
  explicit Dice(uint64_t seed) : random_(seed) {}

  uint32_t Between(uint32_t low, uint32_t high) {
    return low + static_cast<uint32_t>(random_.Below(high - low + 1));
  }
  bool OneIn(uint64_t count) { return random_.Below(count) == 0; }
  template <typename T>
  T Pick(std::initializer_list<T> choices) {
    return choices.begin()[random_.Below(choices.size())];
  }

 private:
  Random random_;
};

void ChooseCluster(Dice& dice, Scenario& scenario) {
  const bool huge = dice.OneIn(400);
  const bool large = huge || dice.OneIn(40);
  proto::ClusterSettings& cluster = *scenario.job.mutable_cluster();
  cluster.set_shards(large ? dice.Between(3, huge ? 16 : 8) : dice.Between(1, 3));
  cluster.set_workers(huge ? dice.Pick({64U, 100U, 256U}) : dice.Between(1, large ? 20 : 4));
  if (dice.OneIn(6)) cluster.set_min_workers(dice.Between(1, cluster.workers()));
  // More slices than workers, or spares.
  scenario.job.mutable_train()->set_slices(
      dice.Between(1, cluster.workers() + (dice.OneIn(4) ? 7 : 2)));

  for (uint32_t i = dice.Between(1, large ? cluster.shards() + 2 : 5); i > 0; --i) {
    proto::TensorSpec& tensor = *scenario.model.add_tensors();
    tensor.set_name(fmt::format("t{}", i));
    tensor.add_shape(
        i > 1 && dice.OneIn(15) ? 0 : dice.Between(1, !large && dice.OneIn(40) ? 3000 : 20));
    tensor.set_frozen(i > 1 && dice.OneIn(10));
    tensor.set_buffer(i > 1 && !tensor.frozen() && dice.OneIn(5));
    if (tensor.buffer() && dice.OneIn(2)) tensor.set_dtype("U8");
  }
  scenario.parcel_elements = dice.Pick({8, 24, 1000});

  const uint32_t batch = dice.Between(1, 3 * scenario.job.train().slices());
  scenario.job.mutable_train()->set_batch_size(batch);
  scenario.model.set_samples(dice.OneIn(10) ? (uint64_t{1} << 33) + 5 : dice.Between(1, 6 * batch));
  if (dice.OneIn(3)) scenario.model.set_eval_samples(dice.Between(1, 8));
  if (dice.OneIn(10)) scenario.first_step = (uint64_t{1} << dice.Pick({31, 32})) - 3;
  scenario.job.mutable_train()->set_steps(scenario.first_step + dice.Between(4, large ? 8 : 24));
}

void ChooseTraining(Dice& dice, Scenario& scenario) {
  using Optimizer = proto::OptimizerSettings;
  Optimizer& optimizer = *scenario.job.mutable_optimizer();
  optimizer.set_kind(dice.Pick({Optimizer::SGD, Optimizer::ADAM, Optimizer::ADAMW,
                                Optimizer::ADAGRAD, Optimizer::RMSPROP, Optimizer::FTRL}));
  optimizer.add_betas(0.9);
  optimizer.add_betas(0.999);
  optimizer.set_momentum(dice.Pick({0.0, 0.9}));
  optimizer.set_weight_decay(dice.Pick({0.0, 0.01}));
  optimizer.set_warmup_steps(dice.Between(0, 3));
  optimizer.set_schedule(dice.Pick({Optimizer::CONSTANT, Optimizer::COSINE}));

  proto::TrainSettings& train = *scenario.job.mutable_train();
  train.set_clip_norm(dice.Pick({0.0, 0.5}));
  train.set_clip_scope(dice.Pick({proto::TrainSettings::GLOBAL, proto::TrainSettings::TENSOR}));
  if (dice.OneIn(6)) train.set_gradient_dtype(proto::TrainSettings::BF16);
  if (dice.OneIn(6)) train.set_weight_dtype(proto::TrainSettings::BF16);
  train.set_eval_every_steps(dice.Pick({0, 5}));
  if (dice.OneIn(8)) {
    scenario.nan_step = scenario.first_step + dice.Between(0, 3);
    scenario.job.mutable_faults()->set_on_nonfinite(proto::FaultSettings::SKIP);
  }
}

void ChooseResilience(Dice& dice, Scenario& scenario) {
  proto::CheckpointSettings& checkpoint = *scenario.job.mutable_checkpoint();
  checkpoint.set_interval(dice.Pick({0.3, 1.0, 60.0}));
  checkpoint.set_every_steps(dice.Pick({0, 0, 0, 1, 3, 7}));
  checkpoint.set_keep(dice.Between(1, 3));

  proto::FaultSettings& faults = *scenario.job.mutable_faults();
  faults.set_on_worker_loss(
      dice.Pick({proto::FaultSettings::ROLLBACK, proto::FaultSettings::CONTINUE}));
  faults.set_backup_tasks(dice.OneIn(2));
  faults.set_heartbeat_timeout(1);
  faults.set_stall_warning(0.8);
  faults.set_stall_timeout(1.5);
  faults.set_startup_timeout(3);
  // Beyond the end of the simulation: giving up must not hide a hang.
  faults.set_give_up_after(1000);

  scenario.supervised = dice.OneIn(2);
  scenario.slowest_task_seconds = dice.Pick({0.02, 0.1, 0.25});
  scenario.weather = dice.OneIn(20)   ? Scenario::Weather::kCalm
                     : dice.OneIn(12) ? Scenario::Weather::kHarmless
                                      : Scenario::Weather::kEverything;
}

void ChooseTables(Dice& dice, Scenario& scenario) {
  for (uint32_t i = dice.Between(1, 2); i > 0; --i) {
    proto::TableSpec& table = *scenario.model.add_tables();
    table.set_name(fmt::format("e{}", i));
    table.set_dim(dice.Between(1, 3));
    table.set_init_scale(0.1);
    table.set_frozen(i > 1 && dice.OneIn(10));
  }
  scenario.job.mutable_model()->set_min_count(dice.Pick({1, 1, 2, 4}));
  scenario.job.mutable_model()->set_expire_after_steps(dice.Pick({0, 0, 1, 3}));
}

// After all other choices, which a seed thus keeps.
void ChooseTableLimits(Dice& dice, Scenario& scenario) {
  if (scenario.model.tables().empty()) return;
  // Room for about nine records.
  if (dice.OneIn(2)) scenario.job.mutable_cluster()->set_table_memory(1024);
  if (scenario.async() || !dice.OneIn(2)) return;
  proto::TableSettings& entry = *scenario.job.add_table();
  entry.add_match(scenario.model.tables(0).name());
  entry.set_max_rows(dice.Between(1, 8));
  if (!dice.OneIn(2)) return;
  proto::OptimizerSettings::Group& group = *scenario.job.mutable_optimizer()->add_group();
  group.add_match(entry.match(0));
  group.set_kind(proto::OptimizerSettings::ROWWISE_ADAGRAD);
}

// Files of whole batches, in order, hold the samples that the oracle expects.
void ChooseFollowing(Dice& dice, Scenario& scenario) {
  if (scenario.async() || scenario.model.replicated() || scenario.model.streamed() ||
      scenario.job.train().has_monitor() || scenario.first_step > 0 || !dice.OneIn(4)) {
    return;
  }
  proto::DataSettings& data = *scenario.job.mutable_data();
  data.set_follow(true);
  data.set_shuffle(false);
  data.set_wait_for_files(1e6);
  scenario.model.set_samples(kMaxSamples);
}

// Whole numbers are added up, so the final weights do not depend on the order of the batches, and
// still show one that is lost or counted twice.
void ChooseAsync(Dice& dice, Scenario& scenario) {
  proto::TrainSettings& train = *scenario.job.mutable_train();
  train.set_mode(proto::TrainSettings::ASYNC);
  train.set_max_staleness(dice.Pick({0, 1, 3, 8}));
  // Workers take steps side by side, and the run must last long enough to meet its faults.
  train.set_steps(train.steps() + 20);
  train.clear_clip_norm();
  proto::OptimizerSettings plain;
  plain.set_lr(1);
  *plain.mutable_betas() = scenario.job.optimizer().betas();
  *scenario.job.mutable_optimizer() = plain;
  scenario.job.clear_model();
  for (proto::TensorSpec& tensor : *scenario.model.mutable_tensors()) {
    tensor.clear_buffer();
    tensor.clear_dtype();
  }
  for (proto::TableSpec& table : *scenario.model.mutable_tables()) table.clear_init_scale();
}

void ChooseFrozenBytes(Dice& dice, Scenario& scenario) {
  scenario.one_base = dice.OneIn(2);
  for (uint32_t i = dice.Between(1, 4); i > 0; --i) {
    proto::TensorSpec& tensor = *scenario.model.add_tensors();
    tensor.set_name(fmt::format("f{}", i));
    tensor.add_shape(dice.Between(0, 70));
    tensor.set_frozen(true);
    tensor.set_dtype(dice.Pick({"U8", "BF16", "F32"}));
    tensor.set_form(proto::TensorSpec::BYTES);
    const int last = scenario.model.tensors_size() - 1;
    scenario.model.mutable_tensors()->SwapElements(last, last - 1);
  }
}

void ChooseAuditsAndABadWorker(Dice& dice, Scenario& scenario) {
  const proto::ClusterSettings& cluster = scenario.job.cluster();
  const double audit = scenario.async() ? 0 : dice.Pick({-1.0, 0.0, 0.0, 0.1, 0.3, 1.0});
  scenario.job.mutable_faults()->set_audit(audit);
  if (cluster.min_workers() >= cluster.workers() || !dice.OneIn(audit > 0 ? 2 : 5)) return;
  using Kind = Scenario::BadWorker::Kind;
  const auto steps = static_cast<uint32_t>(scenario.job.train().steps() - scenario.first_step);
  scenario.bad_worker = {fmt::format("worker-{}", dice.Between(0, cluster.workers() - 1)),
                         audit > 0 && !dice.OneIn(4) ? Kind::kLies : Kind::kFails,
                         scenario.first_step + dice.Between(0, steps - 1)};
  // So that such runs often have nothing else to blame.
  if (dice.OneIn(3)) scenario.weather = Scenario::Weather::kHarmless;
}

void ChooseReplicas(Dice& dice, Scenario& scenario) {
  scenario.model.set_replicated(true);
  scenario.one_base = true;
  // The fewer, the fewer sums the shards keep.
  scenario.parcel_elements = dice.Pick({1, 1, 3, 8, 1000});
  if (scenario.job.cluster().workers() <= 4 && dice.OneIn(100)) scenario.ballast = 600'000;
  if (dice.OneIn(4))
    scenario.early_end =
        dice.Pick({Scenario::EarlyEnd::kStopInUpdate, Scenario::EarlyEnd::kStopInEvaluation});
}

void ChooseSteering(Dice& dice, Scenario& scenario) {
  scenario.model.set_eval_samples(dice.Between(1, 8));
  proto::TrainSettings& train = *scenario.job.mutable_train();
  train.set_eval_every_steps(dice.Between(1, 4));
  train.set_monitor("score");
  train.set_monitor_goal(dice.Pick({proto::TrainSettings::MIN, proto::TrainSettings::MAX}));
  if (dice.OneIn(2)) train.set_patience(dice.Between(1, 4));
  scenario.job.mutable_checkpoint()->set_keep_best(dice.OneIn(2));
  if (dice.OneIn(2)) return;
  scenario.job.mutable_optimizer()->set_schedule(proto::OptimizerSettings::PLATEAU);
  scenario.job.mutable_optimizer()->set_plateau_patience(dice.Between(0, 1));
}

void ChooseStreams(Scenario& scenario) {
  scenario.model.set_streamed(true);
  scenario.model.set_samples(kMaxSamples);
  proto::TrainSettings& train = *scenario.job.mutable_train();
  train.set_batch_size(std::max<uint64_t>(train.batch_size(), train.slices()));
  if (scenario.early_end == Scenario::EarlyEnd::kNothing)
    scenario.early_end = Scenario::EarlyEnd::kStreams;
}

void ChooseOwnRecipe(Dice& dice, Scenario& scenario) {
  scenario.model.set_hears_events(dice.OneIn(5));
  scenario.model.set_has_finale(dice.OneIn(5));
  if (scenario.async()) return;
  const auto steps = static_cast<uint32_t>(scenario.job.train().steps() - scenario.first_step);
  scenario.early_step = scenario.first_step + dice.Between(1, steps + 1);
  if (dice.OneIn(2)) ChooseReplicas(dice, scenario);
  if (dice.OneIn(4)) ChooseSteering(dice, scenario);
  if (dice.OneIn(6)) ChooseStreams(scenario);
}

void ChooseFailover(Dice& dice, Scenario& scenario) {
  if (dice.OneIn(3)) scenario.job.mutable_cluster()->set_replicas(2);
  const bool fails_over =
      scenario.has_twins() || (scenario.model.replicated() && scenario.model.tables().empty());
  if (fails_over && !scenario.bad_worker && dice.OneIn(4))
    scenario.weather = Scenario::Weather::kOneShard;
}

void ChooseNarrowing(Dice& dice, Scenario& scenario) {
  proto::TrainSettings& train = *scenario.job.mutable_train();
  if (train.has_gradient_dtype() && !scenario.async() && dice.OneIn(2))
    train.set_gradient_dtype(proto::TrainSettings::INT8);
  if (train.has_weight_dtype() && scenario.model.replicated() && dice.OneIn(2))
    train.set_weight_dtype(proto::TrainSettings::INT8);
  if (!scenario.model.tables().empty() && !scenario.async() && dice.OneIn(4))
    train.set_row_dtype(proto::TrainSettings::ROW_DTYPE_BF16);
}

}  // namespace

double Scenario::ScoreAt(uint64_t step) const {
  return Dice(DeriveSeed(job.run().seed(), step)).Between(1, 6);
}

std::string Scenario::HostOf(size_t index, bool shard) const {
  return fmt::format("host{}", (index + (shard ? 0 : 1)) % hosts);
}

std::optional<double> Scenario::WeightOf(uint64_t slice_seed) const {
  if (!weighted) return std::nullopt;
  return Dice(slice_seed).Pick<std::optional<double>>({std::nullopt, 0, 0.3, 7, 1000});
}

double Scenario::WeightOf(const Batching& batching, uint64_t step, uint32_t slice) const {
  return WeightOf(batching.SliceSeed(step, slice)).value_or(batching.SliceSize(step, slice));
}

double Scenario::TotalWeight(const Batching& batching, uint64_t step) const {
  double total = 0;
  for (uint32_t slice = 0; slice < batching.Slices(step); ++slice) {
    total += WeightOf(batching, step, slice);
  }
  return total;
}

Scenario Scenario::FromSeed(uint64_t seed) {
  Dice dice(Scramble(seed));
  Scenario scenario;
  scenario.job.mutable_run()->set_dir("/run");
  scenario.job.mutable_run()->set_seed(seed);
  scenario.job.mutable_run()->set_log_every_steps(1);
  ChooseCluster(dice, scenario);
  ChooseTraining(dice, scenario);
  ChooseResilience(dice, scenario);
  if (dice.OneIn(3)) ChooseTables(dice, scenario);
  if (dice.OneIn(4)) ChooseAsync(dice, scenario);
  if (dice.OneIn(3)) ChooseFrozenBytes(dice, scenario);
  scenario.weighted = !scenario.async() && !scenario.nan_step && dice.OneIn(3);
  scenario.hosts = dice.Between(1, 3);
  scenario.shares_memory = !dice.OneIn(3);
  ChooseAuditsAndABadWorker(dice, scenario);
  ChooseOwnRecipe(dice, scenario);
  ChooseTableLimits(dice, scenario);
  ChooseFollowing(dice, scenario);
  if (scenario.first_step == 0 && dice.OneIn(4))
    scenario.job.mutable_checkpoint()->set_store("s3://bucket/run");
  ChooseFailover(dice, scenario);
  ChooseNarrowing(dice, scenario);
  return scenario;
}

}  // namespace pawl::sim
