#include "tests/fuzz/relay.h"

#include <glog/logging.h>

#include <algorithm>
#include <cmath>
#include <csignal>

#include "common/model/model_spec.h"
#include "common/run_folder/event_log.h"

namespace pawl::fuzz {

bool Relay::Node::ended() const {
  if (coordinator != nullptr) return coordinator->done();
  return left || (shard != nullptr ? shard->ending() : session->ending()).has_value();
}

Relay::Relay(const proto::Job& job, proto::ModelSpec model, uint64_t parcel_elements)
    : job_(job),
      model_(std::move(model)),
      parcel_elements_(parcel_elements),
      nodes_(1 + seats() + job.cluster().workers()) {
  CHECK(disk_.MakeFolder(job_.run().dir()).ok());
  for (size_t index = 0; index < nodes(); ++index) Start(index);
}

void Relay::Start(size_t index) {
  Node& node = nodes_[index];
  node.machine.reset();
  node = {++last_incarnation_, fmt::format("tcp://node{}:1", index)};
  proto::Hello hello = MakeHello(job_, fmt::format("node{}", index), 1, "host");
  const auto keep = [&](auto machine) {
    auto* pointer = machine.get();
    node.machine = std::move(machine);
    return pointer;
  };
  if (index == 0) {
    const Coordinator::Options options = {job_, node.id, "run", parcel_elements_};
    node.coordinator = keep(std::make_unique<Coordinator>(options, disk_.storage()));
  } else if (index <= seats()) {
    hello.set_shard((index - 1) % job_.cluster().shards());
    hello.set_replica((index - 1) / job_.cluster().shards());
    hello.mutable_endpoint()->set_address(node.address);
    node.shard = keep(std::make_unique<Shard>(job_, node.id, hello, disk_.storage()));
  } else {
    *hello.mutable_model() = model_;
    node.memory = std::make_unique<WorkerMemory>(Layout(model_, 1).elements(), "");
    std::ranges::fill(node.memory->weights(), 1);
    node.session = keep(std::make_unique<Session>(job_, hello, *node.memory));
    node.session->BeginLoop();
  }
  Location location = {proto::Endpoint(), "run", true};
  location.coordinator->set_address(nodes_[0].address);
  if (node.shard != nullptr) node.shard->OnLocation(location);
  if (node.session != nullptr) node.session->OnLocation(location);
  AfterInput(index);
}

void Relay::Restart(size_t node) {
  std::erase_if(disk_jobs_, [&](const auto& job) { return job.first == node; });
  for (size_t listener = 0; listener <= seats(); ++listener) {
    queue_.push_back({listener, {Incoming::Kind::kGone, Peer::Caller(nodes_[node].id)}});
  }
  Start(node);
}

void Relay::RequestStop(size_t node) {
  if (nodes_[node].coordinator != nullptr) nodes_[node].coordinator->RequestStop(SIGTERM);
  if (nodes_[node].shard != nullptr) nodes_[node].shard->RequestStop(SIGTERM);
}

void Relay::Step() {
  if (!queue_.empty()) {
    Packet packet = std::move(queue_.front());
    queue_.pop_front();
    Deliver(std::move(packet));
  } else if (!disk_jobs_.empty() && !disk_hangs_) {
    const auto [index, job] = std::move(disk_jobs_.front());
    disk_jobs_.pop_front();
    nodes_[index].machine->Complete(now_, job.run());
    AfterInput(index);
  } else {
    Tick();
  }
}

void Relay::Deliver(Packet packet) {
  Node& node = nodes_[packet.to];
  if (node.ended() || node.flaw == Flaw::kDeaf) return;
  node.machine->Receive(now_, std::move(packet.incoming));
  AfterInput(packet.to);
}

void Relay::Tick() {
  now_ += nodes_[0].machine->timing().beat;
  for (size_t index = 0; index < nodes(); ++index) {
    Node& node = nodes_[index];
    if (!node.ended()) {
      node.machine->Tick(now_);
      AfterInput(index);
    } else if (!nodes_[0].coordinator->ending().has_kind()) {
      Restart(index);
    }
  }
}

void Relay::AfterInput(size_t index) {
  ++inputs_;
  Node& node = nodes_[index];
  if (node.session != nullptr && !node.ended()) Work(node);
  Outbox outbox = std::exchange(node.machine->outbox(), {});
  for (auto& action : outbox.network) {
    if (const auto* dial = std::get_if<Outbox::Dial>(&action)) {
      node.dialled[dial->link] = dial->endpoint.address();
    } else if (node.flaw != Flaw::kMute) {
      Route(node, std::move(std::get<Outbox::Send>(action)));
    }
  }
  for (DiskJob& job : outbox.jobs) disk_jobs_.emplace_back(index, std::move(job));
  for (const Outbox::LogEntry& entry : outbox.log) {
    const auto* event = std::get_if<proto::Event>(&entry);
    if (event == nullptr) continue;
    CHECK(!DescribeEvent(*event).empty());
    finished_ = finished_ || event->event() == proto::Event::RUN_FINISHED;
  }
}

void Relay::Work(Node& worker) {
  constexpr std::array<int64_t, 3> kIds = {-5, 7, 7};
  Session& session = *worker.session;
  while (session.duty_ready() && worker.flaw != Flaw::kStuck) {
    Snapshot snapshot = Snapshot::Allocate(worker.memory->weights().size(), 5);
    std::ranges::fill(snapshot.weights.mutable_values(), 1);
    std::ranges::fill(snapshot.state.mutable_values(), 0);
    session.EndDuty(now_, session.TakeDuty().kind, {.snapshot = std::move(snapshot)});
  }
  if (session.task_ready() && worker.flaw != Flaw::kStuck) {
    worker.task = &session.TakeTask();
    if (!model_.tables().empty()) session.BeginLookup(now_, 0, kIds);
  }
  if (!session.computing() || session.looking_up()) return;
  if (!model_.tables().empty()) {
    std::vector<float> rows(kIds.size() * model_.tables(0).dim());
    session.EndLookup(rows);
    session.AddRowGradients(0, kIds, rows);
  }
  Compute(worker, *worker.task);
}

void Relay::Compute(Node& worker, const Task& task) {
  Session& session = *worker.session;
  for (const uint64_t sample : task.indices) {
    CHECK_LT(sample, task.evaluation ? model_.eval_samples() : model_.samples());
  }
  if (worker.flaw == Flaw::kError || worker.flaw == Flaw::kLeave) {
    session.SayGoodbye(worker.flaw == Flaw::kError ? std::optional("an error") : std::nullopt);
    worker.left = true;
  } else if (task.evaluation) {
    session.Report(ReportOfMeans({{"accuracy", 1}}));
  } else {
    const int tensors = worker.flaw == Flaw::kSparse ? 1 : model_.tensors_size();
    for (int tensor = 0; tensor < tensors; ++tensor) {
      std::ranges::fill(session.contribution().Output(tensor),
                        worker.flaw == Flaw::kNaN ? NAN : 0.5F);
    }
    session.Push(now_, 1, {{"metric", 1}});
  }
}

void Relay::Route(const Node& from, Outbox::Send send) {
  const auto post = [&](size_t to, Peer peer) {
    queue_.push_back({to, {Incoming::Kind::kMessage, peer, std::move(send.message)}});
  };
  for (size_t to = 0; to < nodes(); ++to) {
    if (send.peer.kind == Peer::Kind::kDialled) {
      const auto address = from.dialled.find(send.peer.id);
      const bool listens = nodes_[to].session == nullptr;
      if (listens && address != from.dialled.end() && address->second == nodes_[to].address) {
        return post(to, Peer::Caller(from.id));
      }
    } else if (send.peer == Peer::Caller(nodes_[to].id)) {
      for (const auto& [link, address] : nodes_[to].dialled) {
        if (address == from.address) return post(to, Peer::Dialled(link));
      }
    }
  }
}

}  // namespace pawl::fuzz
