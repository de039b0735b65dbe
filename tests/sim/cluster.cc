#include "tests/sim/cluster.h"

#include <bit>
#include <cmath>
#include <numeric>

#include "common/run_folder/run_files.h"
#include "common/run_folder/run_record.h"
#include "common/store/stores.h"

namespace pawl::sim {

using Flaw = Cluster::WorkerProcess::Flaw;

Cluster::Cluster(const Scenario& scenario, Scheduler& scheduler, World& world, Referee& referee)
    : scenario_(scenario),
      scheduler_(scheduler),
      world_(world),
      referee_(referee),
      job_(scenario.job),
      router_(world.objects(), world.disk().storage()),
      tensors_(scenario.model, 1),
      batching_(scenario.job, scenario.model.samples()),
      fixed_addresses_(scheduler.Chance(0.5)),
      workers_(job_.cluster().workers()) {
  if (scenario.first_step > 0)
    Oracle(scenario, 0).Save(world.disk().storage(), scenario.first_step);
  Restart(job_.cluster().shards());
}

std::vector<Process*> Cluster::LiveProcesses() const {
  std::vector<Process*> live;
  for (const ShardProcess* shard : shards_) {
    if (shard != nullptr && shard->process->alive) live.push_back(shard->process);
  }
  for (const WorkerProcess* worker : workers_) {
    if (worker != nullptr && worker->process->alive) live.push_back(worker->process);
  }
  return live;
}

void Cluster::AddWorker() {
  workers_.emplace_back();
  StartWorker(workers_.size() - 1);
}

void Cluster::Restart(uint32_t shards) {
  for (Process* process : LiveProcesses()) world_.Kill(*process, true);
  ++restarts_;
  job_.mutable_cluster()->set_shards(shards);
  shards_.assign(size_t{shards} * job_.cluster().replicas(), nullptr);
  // In any order.
  const auto soon = [&](std::function<void()> start) {
    scheduler_.After(scheduler_.Seconds(0, 0.15),
                     [this, restarts = restarts_, start = std::move(start)] {
                       if (restarts == restarts_) start();
                     });
  };
  for (uint32_t i = 0; i < shards_.size(); ++i) soon([this, i] { StartShard(i); });
  for (size_t i = 0; i < workers_.size(); ++i) soon([this, i] { StartWorker(i); });
}

std::optional<std::string> Cluster::FinishedDigest() {
  const Result<proto::RunRecord> record =
      ReadRunRecord(job_.checkpoint().has_store() ? storage().files : world_.disk(), HomeOf(job_));
  if (!record.ok() || !record->has_finished()) return std::nullopt;
  return record->finished().digest();
}

Cluster::StoreClient::StoreClient(World& world, const proto::Job& job, const std::string& name,
                                  std::optional<Incarnation> owner)
    : store(WithRetries(world.store(), [](Duration) {})),
      owned(owner
                ? std::make_shared<OwnedStore>(*store, HomeOf(job), world.disk().storage(), *owner)
                : nullptr),
      router(*store, world.disk().storage(), Path(job.run().dir()) / kUploadsName / name, owned) {}

Storage Cluster::StorageOf(const Process& process, std::optional<Incarnation> owner) {
  if (!job_.checkpoint().has_store()) return world_.disk().storage();
  return store_clients_.emplace_back(world_, job_, process.name, owner).router.storage();
}

void Cluster::StartShard(uint32_t seat) {
  const uint32_t index = seat % shard_count();
  const uint32_t replica = seat / shard_count();
  Process& process =
      world_.Spawn("shard-" + ShardLabel(index, replica), scenario_.HostOf(index + replica, true));
  const Incarnation id = scheduler_.random().Next() | 1;
  proto::Hello hello = MakeHello(job_, process.name, 0, process.host);
  hello.set_shard(index);
  hello.set_replica(replica);
  const std::string address =
      fmt::format("tcp://shard{}:{}", seat, fixed_addresses_ ? 1 : all_shards_.size());
  hello.mutable_endpoint()->set_address(address);
  auto machine =
      std::make_unique<Shard>(job_, id, hello, StorageOf(process), SharingGroup(process));
  Shard& shard = *machine;
  Node& node = world_.Add(process, std::move(machine), Peer::Caller(id), address);
  shards_[seat] = &all_shards_.emplace_back(ShardProcess{&process, &node, &shard});
  if (seat == 0) StartCoordinator(process);

  auto pulse = std::make_shared<Pulse>();
  AddHeartbeats(process, id, pulse);
  node.before_tick = [this, &shard, pulse] {
    if (!shard.searching()) return;
    shard.OnLocation(Locate());
    pulse->coordinator = published_;
  };
  node.after_input = [this, &shard, &process, id, index, seat,
                      layout = Layout(scenario_.model, job_.cluster().shards(),
                                      scenario_.parcel_elements)](const proto::Generation* pushed) {
    referee_.CheckShard(id, shard, layout, index, pushed);
    if (shard.ending() && (seat != 0 || !coordinator_->ending().has_kind())) Exit(process);
  };
  RestartLater(process, [this, seat] { StartShard(seat); });
}

void Cluster::StartCoordinator(Process& process) {
  const Incarnation id = scheduler_.random().Next() | 1;
  referee_.OnCoordinatorStarted(id);
  std::ignore = world_.disk().MakeFolder(job_.run().dir());
  auto machine = std::make_unique<Coordinator>(
      Coordinator::Options{job_, id, "run", scenario_.parcel_elements}, StorageOf(process, id));
  const auto owned = store_clients_.empty() ? nullptr : store_clients_.back().owned;
  Coordinator& coordinator = *(coordinator_ = machine.get());
  published_.emplace().set_address(
      fmt::format("tcp://coordinator:{}", fixed_addresses_ ? 1 : all_shards_.size()));
  Node& node = world_.Add(process, std::move(machine), Peer::Caller(id), published_->address());
  node.after_input = [this, &coordinator, &process, owned](const proto::Generation* /*pushed*/) {
    if (owned && owned->lost()) coordinator.Abort(owned->Loss());
    if (scenario_.supervised) KillDismissed(coordinator.outbox());
    if (coordinator.done()) Exit(process);
  };
}

void Cluster::StartWorker(size_t index) {
  WorkerProcess& worker = *(workers_[index] = &all_workers_.emplace_back());
  Process& process = *(worker.process = &world_.Spawn(fmt::format("worker-{}", index),
                                                      scenario_.HostOf(index, false)));
  const Incarnation id = scheduler_.random().Next() | 1;
  worker.memory = std::make_unique<WorkerMemory>(tensors_.elements(), SharingGroup(process));
  const int variant = scheduler_.Chance(0.5) ? 1 : 0;
  std::ranges::copy(InitialWeights(scenario_, variant), worker.memory->weights().begin());
  DeclareFrozen(worker, variant);
  proto::Hello hello = MakeHello(job_, process.name, 0, process.host);
  *hello.mutable_model() = scenario_.model;
  auto machine = std::make_unique<Session>(job_, hello, *worker.memory);
  worker.session = machine.get();
  worker.session->BeginLoop();
  if (scenario_.model.replicated()) worker.replica.emplace();
  worker.node = &world_.Add(process, std::move(machine), Peer::Caller(id));

  auto pulse = std::make_shared<Pulse>();
  AddHeartbeats(process, id, pulse);
  worker.node->before_tick = [this, &worker, pulse] {
    if (!worker.session->searching()) return;
    worker.session->OnLocation(Locate());
    pulse->coordinator = published_;
  };
  worker.node->after_input = [this, &worker, pulse](const proto::Generation* /*pushed*/) {
    AfterWorkerInput(worker);
    pulse->activity = worker.session->activity();
  };
  RestartLater(process, [this, index] { StartWorker(index); });
  // After its session has gone. A segment that no shard has opened yet dies with it.
  process.on_death = [this, &worker, restart = std::move(process.on_death)] {
    scheduler_.After(std::chrono::microseconds(1), [&worker] { worker.memory.reset(); });
    restart();
  };
}

void Cluster::AddHeartbeats(Process& process, Incarnation incarnation,
                            std::shared_ptr<Pulse> pulse) {
  auto machine = std::make_unique<Heartbeater>(job_.faults());
  Heartbeater& heartbeater = *machine;
  world_.Add(process, std::move(machine), {Peer::Kind::kHeartbeat, incarnation}).before_tick =
      [this, &heartbeater, pulse = std::move(pulse)] { heartbeater.Set(scheduler_.now(), *pulse); };
}

void Cluster::RestartLater(Process& process, std::function<void()> start) {
  process.on_death = [this, restarts = restarts_, start = std::move(start)] {
    scheduler_.After(scheduler_.Seconds(0.01, scheduler_.Chance(0.8) ? 0.2 : 1.5), [=, this] {
      if (restarts == restarts_ && !FinishedDigest()) start();
    });
  };
}

void Cluster::DeclareFrozen(WorkerProcess& worker, int variant) {
  worker.frozen = InitialFrozenBytes(scenario_, variant);
  for (size_t index = 0; index < worker.frozen.size(); ++index) {
    const std::span<std::byte> own = worker.frozen[index];
    Tensor tensor;
    tensor.read = [own](uint64_t offset, std::span<std::byte> bytes) {
      std::ranges::copy(own.subspan(offset, bytes.size()), bytes.begin());
      return Status();
    };
    tensor.write = [this, &worker, own](uint64_t offset, std::span<const std::byte> bytes) {
      referee_.Expect(!worker.session->computing(), "a frozen tensor changed during a task");
      std::ranges::copy(bytes, own.subspan(offset).begin());
      return Status();
    };
    std::ignore = worker.memory->frozen().Add(index, tensor, own.size());
  }
}

void Cluster::ChangeFrozen(WorkerProcess& worker) {
  const size_t tensor = scheduler_.random().Below(worker.frozen.size());
  if (worker.frozen[tensor].empty() || worker.session->pushing() || worker.session->ending())
    return;
  referee_.Count("frozen tensor changed");
  worker.frozen[tensor].back() ^= std::byte{1};
  referee_.Expect(*worker.memory->frozen().Recheck(tensor), "a change went unnoticed");
  worker.session->OnFrozenChanged(scheduler_.now());
}

void Cluster::AfterWorkerInput(WorkerProcess& worker) {
  Session& session = *worker.session;
  if (session.ending()) {
    referee_.OnHeard(session.TakeEvents());
    if (session.has_final_weights()) {
      referee_.Count("final weights");
      referee_.CheckFinalWeights(worker.weights());
      referee_.CheckFrozen(worker.frozen);
    }
    worker.node->busy = true;
    return Exit(*worker.process);
  }
  if (session.duty_ready()) {
    if (!worker.node->backlog.empty()) return;  // A real worker hears the run between duties.
    const Duration time =
        scheduler_.Seconds(0, scheduler_.Chance(0.03) ? 0.3 : scenario_.slowest_task_seconds / 8);
    return Occupy(worker, time,
                  [this, &worker, duty = session.TakeDuty()] { DoDuty(worker, duty); });
  }
  if (worker.next_seed && !session.pushing()) {
    referee_.Count("prefetch for the next step");
    Prefetch(worker, *std::exchange(worker.next_seed, std::nullopt));
  }
  if (session.task_ready()) {
    worker.task = &session.TakeTask();
    worker.rows.clear();
    if (!session.rows_on_their_way() && worker.task->seed % 4 == 0)
      Prefetch(worker, worker.task->seed);
    // Shared weights move on once others have done a task's slices.
    if (worker.replica || !referee_.IsPast(session.generation(), worker.task->step)) {
      referee_.CheckWeights(worker.task->step, worker.weights());
      referee_.CheckFrozen(worker.frozen);
    }
  }
  if (worker.task == nullptr || !LookUpRows(worker)) return;
  const Task& task = *std::exchange(worker.task, nullptr);
  Duration time = scheduler_.Seconds(0.002, scenario_.slowest_task_seconds);
  if (worker.flaw == Flaw::kSlow) time = scheduler_.Seconds(0.3, 1);
  if (worker.flaw == Flaw::kStuck) time = scheduler_.Seconds(2, 5);
  Occupy(worker, time, [this, &worker, &task] {
    Compute(worker, task);
    if (!scenario_.one_base && !worker.session->computing() && scheduler_.Chance(0.2))
      ChangeFrozen(worker);
  });
}

void Cluster::Occupy(WorkerProcess& worker, Duration time, std::function<void()> work) {
  worker.node->busy = true;
  scheduler_.After(time, [this, &worker, work = std::move(work)] {
    // Ahead of the messages that arrived meanwhile.
    auto waiting = std::exchange(worker.node->backlog, {});
    world_.Input(*worker.node, work);
    std::ranges::move(waiting, std::back_inserter(worker.node->backlog));
    world_.SetBusy(*worker.node, false);
  });
}

void Cluster::DoDuty(WorkerProcess& worker, const Duty& duty) {
  Duty::Outcome outcome;
  switch (duty.kind) {
    case Duty::Kind::kRestore:
      worker.replica->Restore(duty.snapshot);
      // Until its first checkpoint, a new run may begin again with other weights.
      if (duty.step > 0) referee_.CheckWeights(duty.step, worker.weights());
      break;
    case Duty::Kind::kEvaluated:
      worker.replica->Hear(scenario_, duty.step, duty.record.evaluation().metrics(1).value(),
                           duty.seed);
      break;
    case Duty::Kind::kUpdate:
      worker.replica->Update(scenario_, duty.step, duty.sum.values(), duty.present, duty.seed);
      referee_.CheckWeights(duty.step + 1, worker.weights());
      break;
    case Duty::Kind::kSnapshot:
      outcome.snapshot = worker.replica->Copy();
      break;
    case Duty::Kind::kEvents:
      referee_.OnHeard(duty.events);
      break;
    case Duty::Kind::kSurvey:
      referee_.Count("survey");
      if (!scheduler_.Chance(0.2)) *outcome.survey.mutable_next() = NextFile(duty.files);
      break;
    case Duty::Kind::kFinale:
      referee_.Count("finale");
      referee_.OnFinale();
      if (duty.has_final_weights) referee_.CheckFinalWeights(worker.weights());
      break;
  }
  outcome.stop = worker.replica && worker.replica->stop;
  worker.session->EndDuty(scheduler_.now(), duty.kind, std::move(outcome));
}

proto::DataFile Cluster::NextFile(std::span<const proto::DataFile> trained) {
  for (size_t i = 0; i < trained.size(); ++i)
    referee_.Expect(trained[i].path() == std::to_string(i), "a file was lost, or taken twice");
  proto::DataFile file;
  file.set_path(std::to_string(trained.size()));
  file.set_samples(BatchesInFile(trained.size()) * job_.train().batch_size());
  return file;
}

std::vector<int64_t> Cluster::SamplesOf(const WorkerProcess& worker, const Task& task) const {
  std::vector<int64_t> samples(task.indices.begin(), task.indices.end());
  if (!job_.data().follow()) return samples;
  for (int file = std::stoi(worker.session->file().path()); file-- > 0;) {
    for (int64_t& sample : samples)
      sample += static_cast<int64_t>(BatchesInFile(file) * job_.train().batch_size());
  }
  return samples;
}

bool Cluster::ReadStream(WorkerProcess& worker, const Task& task) {
  const auto position = [&](uint64_t step) { return fmt::format("{} of {}", step, task.slice); };
  // A step that is skipped for NaN may leave an older one.
  if (!scenario_.nan_step && task.step > scenario_.first_step) {
    referee_.Expect(worker.session->stream_position() == position(task.step - 1),
                    "a stream's position was not that of the step before");
  }
  const bool ended =
      scenario_.early_end == Scenario::EarlyEnd::kStreams && task.step >= scenario_.early_step;
  worker.session->SetStreamPosition(position(task.step), ended);
  if (!ended) return true;
  referee_.Count("streams ended");
  worker.session->contribution().SetWeight(0);
  worker.session->Push(scheduler_.now(), 0, {});
  return false;
}

void Cluster::Prefetch(WorkerProcess& worker, uint64_t seed) {
  std::vector<std::vector<int64_t>> ids(scenario_.model.tables_size());
  std::vector<TableIds> wanted(ids.size());
  for (size_t table = 0; table < ids.size(); ++table)
    wanted[table] = {table, ids[table] = IdsOfSlice(table, seed)};
  if (!wanted.empty()) worker.session->Prefetch(wanted);
}

bool Cluster::LookUpRows(WorkerProcess& worker) {
  if (worker.session->rows_on_their_way()) worker.session->AwaitRows(scheduler_.now());
  while (!worker.session->looking_up()) {
    const int table = std::ssize(worker.rows);
    if (table > 0) worker.session->EndLookup(worker.rows.back());
    if (table == scenario_.model.tables_size()) return true;
    const std::vector<int64_t> ids = IdsOfSlice(table, worker.task->seed);
    if (worker.session->looks_ahead())
      worker.session->LookAhead(table, IdsOfSlice(table, worker.task->seed + 1));
    worker.rows.emplace_back(ids.size() * scenario_.model.tables(table).dim());
    worker.session->BeginLookup(scheduler_.now(), table, ids);
  }
  return false;
}

void Cluster::Compute(WorkerProcess& worker, const Task& task) {
  Session& session = *worker.session;
  Flaw flaw = std::exchange(worker.flaw, Flaw::kNone);
  const auto& bad = scenario_.bad_worker;
  const bool is_bad = bad && bad->name == worker.process->name &&
                      (task.step >= bad->from_step || bad_worker_began_);
  bad_worker_began_ = bad_worker_began_ || is_bad;
  const bool lies = is_bad && bad->kind == Scenario::BadWorker::Kind::kLies;
  if (is_bad && !lies) flaw = Flaw::kError;
  if (flaw == Flaw::kError || flaw == Flaw::kLeave) {
    if (flaw == Flaw::kLeave) referee_.OnGoodbye(worker.process->name);
    session.SayGoodbye(flaw == Flaw::kError ? std::optional("a simulated error") : std::nullopt);
    worker.node->busy = true;
    return Exit(*worker.process);
  }
  if (task.evaluation) {
    const double sum = std::accumulate(task.indices.begin(), task.indices.end(), 0.0);
    return session.Report(ReportOfMeans({{"mean", sum / static_cast<double>(task.indices.size())},
                                         {"score", scenario_.ScoreAt(task.step)}}));
  }
  if (scenario_.model.streamed() && !ReadStream(worker, task)) return;
  // The last tensor is never empty or frozen.
  const size_t last = tensors_.tensors().size() - 1;
  const bool nan = flaw == Flaw::kNaN ||
                   (scenario_.nan_step && task.seed == batching_.SliceSeed(*scenario_.nan_step, 0));
  if (const std::optional<double> weight = scenario_.WeightOf(task.seed))
    session.contribution().SetWeight(*weight);
  std::vector<float> gradient;
  for (size_t tensor = 0; tensor < tensors_.tensors().size(); ++tensor) {
    const Extent& extent = tensors_.tensors()[tensor];
    gradient.resize(extent.size);
    const std::span<const float> start = extent.In({}, worker.weights());
    if (ComputeGradient(scenario_.async(), scenario_.model, tensor, start, SamplesOf(worker, task),
                        task.seed, gradient)) {
      const proto::TensorSpec& spec = scenario_.model.tensors(static_cast<int>(tensor));
      if (worker.replica && spec.buffer() && !spec.has_dtype())
        std::ranges::transform(start, gradient, gradient.begin(), std::minus());
      std::ranges::copy(gradient, session.contribution().Output(tensor).begin());
    }
    if (lies && tensor == last) {
      // One bit, and another each time.
      referee_.OnLie();
      std::ranges::copy(gradient, session.contribution().Output(tensor).begin());
      float& value = session.contribution().Output(tensor)[scheduler_.random().Below(extent.size)];
      value = std::bit_cast<float>(std::bit_cast<uint32_t>(value) ^
                                   (1U << scheduler_.random().Below(23)));
    }
    if (nan && tensor == last) std::ranges::fill(session.contribution().Output(tensor), NAN);
    if (scheduler_.Chance(0.3)) session.Close(tensor);
  }
  for (size_t table = 0; table < worker.rows.size(); ++table) {
    ComputeRowGradients(scenario_.async(), table, task.seed, worker.rows[table]);
    session.AddRowGradients(table, IdsOfSlice(table, task.seed), worker.rows[table]);
  }
  if (const auto next = session.Preview(task.step + 1, task.slice);
      next && !worker.rows.empty() && task.seed % 2 == 1) {
    worker.next_seed = next->seed;
  }
  session.Push(scheduler_.now(), 1, {{"pulled_at", static_cast<double>(task.step)}});
}

// Once its last messages are out.
void Cluster::Exit(Process& process) {
  scheduler_.After(Duration(), [this, &process] { world_.Kill(process, true); });
}

void Cluster::KillDismissed(const Outbox& outbox) {
  for (const auto& action : outbox.network) {
    const auto* send = std::get_if<Outbox::Send>(&action);
    if (send == nullptr || send->message.header.order().ending().kind() != proto::Ending::EVICTED)
      continue;
    for (Process* process : LiveProcesses()) {
      if (process->nodes.front()->identity == send->peer) Exit(*process);
    }
  }
}

std::string Cluster::SharingGroup(const Process& process) const {
  return scenario_.shares_memory ? process.host : "";
}

Location Cluster::Locate() { return {published_, "run", true, FinishedDigest().has_value()}; }

}  // namespace pawl::sim
