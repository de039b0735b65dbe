#include "tests/unit/protocol/bench.h"

#include <algorithm>

#include "common/job/job.h"

namespace pawl {

Bench::Bench(uint64_t elements, std::vector<std::string> overrides,
             const std::string& sharing_group, bool with_table)
    : memory(elements, sharing_group) {
  const proto::Job job = ParseJob(R"(
      train = {steps = 1000, slices = 1}
      faults = {heartbeat_timeout = 1, stall_timeout = 2, startup_timeout = 4, audit = false})",
                                  {"/job.toml", std::move(overrides)})
                             ->settings;
  job_ = job;
  coordinator =
      std::make_unique<Coordinator>(Coordinator::Options{job, kCoordinator, "run"}, disk.storage());

  proto::Hello hello = MakeHello(job, "shard-0", 1, "host");
  hello.set_shard(0);
  hello.mutable_endpoint()->set_address("tcp://shard:1");
  shard = std::make_unique<Shard>(job, kShard, hello, disk.storage(), sharing_group);

  hello = MakeHello(job, "worker", 2, "host");
  hello.mutable_model()->set_samples(1000);
  proto::TensorSpec& tensor = *hello.mutable_model()->add_tensors();
  tensor.set_name("w");
  tensor.add_shape(elements);
  if (with_table) {
    hello.mutable_model()->add_tables()->set_name("e");
    hello.mutable_model()->mutable_tables(0)->set_dim(1);
  }
  worker = std::make_unique<Session>(job, hello, memory);

  shard->OnLocation({proto::Endpoint(), "run"});
  worker->OnLocation({proto::Endpoint(), "run"});
}

void Bench::Beat() {
  now_ += coordinator->timing().beat;
  for (const Incarnation id : {kCoordinator, kShard, kWorker}) MachineOf(id).Tick(now_);
  Settle();
}

bool Bench::RunUntil(const std::function<bool()>& condition) {
  for (const Time end = now_ + std::chrono::minutes(1); now_ < end && !condition();) Beat();
  return condition();
}

void Bench::Work() {
  if (!RunUntil([&] { return worker->task_ready(); })) return;
  worker->TakeTask();
  std::ranges::fill(worker->contribution().Output(0), 1.0F);
  worker->Push(now_, 1, {});
  Settle();
}

const proto::Event* Bench::Find(proto::Event::Kind kind) const {
  const auto found = std::find_if(events_.rbegin(), events_.rend(),
                                  [&](const proto::Event& event) { return event.event() == kind; });
  return found == events_.rend() ? nullptr : &*found;
}

void Bench::DeliverToWorker(Message message) {
  worker->Receive(now_, {Incoming::Kind::kMessage, Peer::Dialled(0), std::move(message)});
}

void Bench::StartAnotherRun() {
  coordinator =
      std::make_unique<Coordinator>(Coordinator::Options{job_, 99, "new"}, other_disk_.storage());
  worker->OnLocation({proto::Endpoint(), "new"});
}

void Bench::Settle() {
  while (Relay(kCoordinator) || Relay(kShard) || Relay(kWorker)) {
  }
}

bool Bench::Relay(Incarnation from) {
  Outbox outbox = std::exchange(MachineOf(from).outbox(), {});
  for (Outbox::LogEntry& entry : outbox.log) {
    if (auto* event = std::get_if<proto::Event>(&entry)) {
      events_.push_back(*event);
    } else {
      notes += std::get<std::string>(entry) + "\n";
    }
  }
  for (const DiskJob& job : outbox.jobs) {
    if (!disk_hangs || from != kCoordinator) MachineOf(from).Complete(now_, job.run());
  }
  for (auto& action : outbox.network) {
    auto* send = std::get_if<Outbox::Send>(&action);
    if (send == nullptr || (tamper && !tamper(from, send->message))) continue;
    const bool dialled = send->peer.kind == Peer::Kind::kDialled;
    const Incarnation listener = send->peer.id == kCoordinatorLink ? kCoordinator : kShard;
    const Peer sender =
        dialled ? Peer::Caller(from) : Peer::Dialled(from == kCoordinator ? kCoordinatorLink : 0);
    MachineOf(dialled ? listener : send->peer.id)
        .Receive(now_, {Incoming::Kind::kMessage, sender, std::move(send->message)});
  }
  return !outbox.jobs.empty() || !outbox.network.empty();
}

Machine& Bench::MachineOf(Incarnation id) {
  if (id == kCoordinator) return *coordinator;
  if (id == kShard) return *shard;
  return *worker;
}

}  // namespace pawl
