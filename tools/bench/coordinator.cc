#include "ps/coordinator/coordinator.h"

#include <fmt/ranges.h>

#include <fmt/format.h>

#include <ctime>

#include "common/base/hash.h"
#include "ps/checkpoint/format/names.h"
#include "tools/bench/programs.h"

namespace pawl::bench {
namespace {

constexpr Incarnation kCoordinatorId = 1;
constexpr uint32_t kModelChunks = 4;
constexpr char kRunId[] = "bench";

double ThreadSeconds() {
  timespec used = {};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
  return static_cast<double>(used.tv_sec) + static_cast<double>(used.tv_nsec) / 1e9;
}

proto::Job MakeJob(const std::string& run_dir, uint32_t workers) {
  proto::Job job;
  job.mutable_run()->set_dir(run_dir);
  job.mutable_cluster()->set_workers(workers);
  job.mutable_cluster()->set_min_workers(workers);
  job.mutable_train()->set_batch_size(workers);
  job.mutable_train()->set_steps(uint64_t{1} << 40);
  job.mutable_checkpoint()->set_interval(1e8);
  return job;
}

// Plays one shard, which is member 0, and the workers, with one slice each. The time that it
// returns is the coordinator's CPU time, with the decoding and encoding of its messages.
class ScriptedRun {
 public:
  ScriptedRun(const std::string& run_dir, uint32_t workers)
      : run_dir_(run_dir),
        coordinator_({MakeJob(run_dir, workers), kCoordinatorId, kRunId}, RealStorage()),
        orders_(workers + 1) {}

  // Up to the first tasks.
  Status Start() {
    Deliver();
    for (size_t member = 0; member < orders_.size(); ++member) SayHello(member);
    Deliver();
    AnswerProbe();
    Deliver();
    ShardReport(0);
    Deliver();
    PAWL_RETURN_IF_ERROR(Save());
    Deliver();
    return CheckTasks(0);
  }

  double Step(uint64_t step) {
    for (size_t member = 1; member < orders_.size(); ++member) {
      proto::TaskResult& result = *Report(member).mutable_worker()->mutable_result();
      result.set_task(orders_[member].task().id());
      result.set_outcome(proto::TaskResult::DONE);
      result.add_slices()->set_loss(1);
    }
    ShardReport(step).mutable_ready()->mutable_squared_norms()->Resize(kModelChunks, 1);
    return Deliver();
  }

  // A heartbeat from each member, and the check of every deadline.
  double Beat() {
    now_ += coordinator_.timing().beat;
    for (size_t member = 0; member < orders_.size(); ++member) {
      Queue({Peer::Kind::kHeartbeat, IdOf(member)})
          .mutable_heartbeat()
          ->set_activity(proto::COMPUTING);
    }
    AnswerProbe();
    return Deliver(true);
  }

  Status CheckTasks(uint64_t step) const {
    for (size_t member = 1; member < orders_.size(); ++member) {
      const proto::Task& task = orders_[member].task();
      if (task.kind() == proto::Task::TRAIN && task.step() == step) continue;
      return Status::Failed(fmt::format("worker {} has no task for step {}, but this order: {}",
                                        member, step, orders_[member].ShortDebugString()));
    }
    return {};
  }

 private:
  // Scattered, as real ones are. Only the low half tells the member.
  static Incarnation IdOf(size_t member) { return (member + 1) * 0x9e3779b900000000 + member; }

  proto::Envelope& Queue(Peer peer) { return queue_.emplace_back(peer, proto::Envelope()).second; }

  proto::Report& Report(size_t member) {
    proto::Report& report = *Queue(Peer::Caller(IdOf(member))).mutable_report();
    report.set_sequence(++sequence_);
    report.set_coordinator(kCoordinatorId);
    *report.mutable_generation() = orders_[member].generation();
    return report;
  }

  proto::ShardReport& ShardReport(uint64_t step) {
    proto::ShardReport& report = *Report(0).mutable_shard();
    report.set_state(proto::ShardReport::SERVING);
    report.set_step(step);
    return report;
  }

  void AnswerProbe() { Queue(Peer::Dialled(0)).mutable_probe()->set_shard_incarnation(IdOf(0)); }

  void SayHello(size_t member) {
    proto::Hello& hello = *Report(member).mutable_hello();
    hello.set_protocol_version(kProtocolVersion);
    hello.set_run_id(kRunId);
    hello.set_name(fmt::format("member-{}", member));
    hello.set_batch_size(orders_.size() - 1);
    if (member == 0) {
      hello.set_shard(0);
      hello.mutable_endpoint()->set_address("tcp://127.0.0.1:1");  // Nothing dials it.
      return;
    }
    hello.mutable_model()->set_samples(hello.batch_size());
    proto::TensorSpec& tensor = *hello.mutable_model()->add_tensors();
    tensor.set_name("weights");
    tensor.add_shape(kModelChunks * kChunkElements);
  }

  // Training starts only once step 0 is saved.
  Status Save() {
    const proto::ShardOrder::Save& order = orders_[0].shard().save();
    proto::ShardReport::Save& save = *ShardReport(0).mutable_save();
    save.set_id(order.id());
    for (uint32_t index = 0; index < kModelChunks; ++index) {
      proto::SavedChunk& chunk = *save.mutable_saved()->add_chunks();
      chunk.set_index(index);
      chunk.add_hashes(std::string(kHashBytes, 0));
    }
    return RealFileSystem().MakeFolder(run_dir_ / kCheckpointsName / order.folder_name() /
                                       ShardName(0));
  }

  double Deliver(bool tick = false) {
    std::vector<std::pair<Peer, std::string>> received;
    for (const auto& [peer, header] : std::exchange(queue_, {})) {
      received.emplace_back(peer, header.SerializeAsString());
    }
    const double began = ThreadSeconds();
    for (const auto& [peer, bytes] : received) {
      Incoming incoming = {.peer = peer};
      incoming.message.header.ParseFromString(bytes);
      coordinator_.Receive(now_, std::move(incoming));
      Drain();
    }
    if (tick) coordinator_.Tick(now_);
    Drain();
    const double seconds = ThreadSeconds() - began;
    for (const auto& [peer, bytes] : std::exchange(sent_, {})) {
      proto::Envelope header;
      if (!header.ParseFromString(bytes) || !header.has_order()) continue;
      orders_[static_cast<uint32_t>(peer.id)] = header.order();
    }
    return seconds;
  }

  void Drain() {
    Outbox& outbox = coordinator_.outbox();
    while (!outbox.jobs.empty()) {
      for (const DiskJob& job : std::exchange(outbox.jobs, {})) {
        coordinator_.Complete(now_, job.run());
      }
    }
    for (const auto& action : outbox.network) {
      if (const auto* send = std::get_if<Outbox::Send>(&action)) {
        sent_.emplace_back(send->peer, send->message.header.SerializeAsString());
      }
    }
    outbox.network.clear();
    outbox.log.clear();
  }

  const Path run_dir_;
  Coordinator coordinator_;
  Time now_;
  uint64_t sequence_ = 0;
  std::vector<proto::Order> orders_;  // Each member's latest.
  std::vector<std::pair<Peer, proto::Envelope>> queue_;
  std::vector<std::pair<Peer, std::string>> sent_;
};

}  // namespace

Status RunCoordinator(const std::string& run_dir, uint32_t workers, uint64_t steps) {
  PAWL_RETURN_IF_ERROR(RealFileSystem().MakeFolder(run_dir));
  ScriptedRun run(run_dir, workers);
  PAWL_RETURN_IF_ERROR(run.Start());
  std::vector<double> step_seconds;
  std::vector<double> beat_seconds;
  for (uint64_t step = 0; step < steps; ++step) {
    beat_seconds.push_back(run.Beat());
    step_seconds.push_back(run.Step(step));
    PAWL_RETURN_IF_ERROR(run.CheckTasks(step + 1));
  }
  fmt::print("{{\"step_seconds\": [{}], \"beat_seconds\": [{}]}}\n", fmt::join(step_seconds, ", "),
             fmt::join(beat_seconds, ", "));
  return {};
}

}  // namespace pawl::bench
