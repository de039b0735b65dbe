#include "tests/sim/world.h"

namespace pawl::sim {
namespace {

bool Blocked(const Node& node) { return node.busy || node.process->pauses > 0; }

bool Remote(const Node& one, const Node& other) { return one.process->host != other.process->host; }

// Null once it has been thrown away or reset.
Node::Connection* ConnectionOf(const Node::Caller& caller) {
  Node::Connection& connection = caller.node->connections[caller.link];
  return connection.serial == caller.serial ? &connection : nullptr;
}

Incoming Gone(const Node& caller, const Node& listener) {
  return {
      .kind = Incoming::Kind::kGone, .peer = caller.identity, .remote = Remote(caller, listener)};
}

}  // namespace

Process& World::Spawn(std::string name, std::string host) {
  Process& process = processes_.emplace_back();
  process.name = std::move(name);
  process.host = std::move(host);
  return process;
}

Node& World::Add(Process& process, std::unique_ptr<Machine> machine, Peer identity,
                 const std::string& listen_address) {
  Node& node = *process.nodes.emplace_back(std::make_unique<Node>());
  node.process = &process;
  node.machine = std::move(machine);
  node.identity = identity;
  node.address = listen_address;
  if (!listen_address.empty()) listeners_[listen_address] = &node;
  scheduler_.After(Duration(), [this, &node] { Tick(node); });
  return node;
}

void World::Kill(Process& process, bool noticed) {
  if (!std::exchange(process.alive, false)) return;
  referee_.Trace(process.name, "ends");
  for (const std::unique_ptr<Node>& node : process.nodes) {
    listeners_.erase(node->address);
    for (const auto& [link, connection] : node->connections) {
      const auto listener = listeners_.find(connection.address);
      if (!noticed || listener == listeners_.end()) continue;
      // After what it has already sent, as on TCP.
      scheduler_.After(
          std::chrono::milliseconds(2),
          [this, to = listener->second, from = node.get()] { Deliver(*to, Gone(*from, *to)); });
    }
    // Not at once: this may be one of its own inputs.
    scheduler_.After(Duration(), [node = node.get()] {
      node->backlog.clear();
      node->machine.reset();
    });
  }
  if (process.on_death) process.on_death();
}

void World::ResetFarLink() {
  std::vector<std::pair<Node*, Incoming>> news;
  for (const Process& process : processes_) {
    for (const std::unique_ptr<Node>& node : process.nodes) {
      for (auto& [link, connection] : node->connections) {
        const auto listener = listeners_.find(connection.address);
        if (!process.alive || !connection.ready || listener == listeners_.end() ||
            !CrossesFarLink(*node, *listener->second)) {
          continue;
        }
        connection = {connection.address, ++connections_};
        news.emplace_back(listener->second, Gone(*node, *listener->second));
        news.emplace_back(node.get(), Incoming{Incoming::Kind::kReset, Peer::Dialled(link)});
        referee_.Count("connection reset");
      }
    }
  }
  for (auto& [node, incoming] : news) Deliver(*node, std::move(incoming));
}

void World::Resume(Process& process) {
  if (process.pauses > 0) --process.pauses;
  for (const std::unique_ptr<Node>& node : process.nodes) Drain(*node);
}

void World::Input(Node& node, std::function<void()> input) {
  if (!node.process->alive) return;
  node.backlog.push_back([this, &node, input = std::move(input)] {
    input();
    Flush(node);
  });
  Drain(node);
}

void World::SetBusy(Node& node, bool busy) {
  node.busy = busy;
  if (!busy) Drain(node);
}

void World::Tick(Node& node) {
  if (!node.process->alive) return;
  scheduler_.After(node.machine->timing().beat, [this, &node] { Tick(node); });
  if (Blocked(node)) return;
  if (node.before_tick) node.before_tick();
  node.machine->Tick(scheduler_.now());
  Flush(node);
}

void World::Drain(Node& node) {
  while (node.process->alive && !Blocked(node) && !node.backlog.empty()) {
    const std::function<void()> next = std::move(node.backlog.front());
    node.backlog.pop_front();
    next();
  }
}

void World::Flush(Node& node, const proto::Generation* pushed) {
  if (node.after_input) node.after_input(pushed);
  Outbox& outbox = node.machine->outbox();
  for (auto& action : outbox.network) {
    if (const auto* dial = std::get_if<Outbox::Dial>(&action)) {
      node.connections[dial->link] = {dial->endpoint.address(), ++connections_};
    } else {
      Send(node, std::move(std::get<Outbox::Send>(action)));
    }
  }
  for (DiskJob& job : outbox.jobs) {
    Time& busy_until = node.lanes_busy_until[job.lane];
    busy_until = std::max(busy_until, scheduler_.now()) +
                 scheduler_.Seconds(0.001, conditions_.slowest_disk_seconds);
    scheduler_.After(busy_until - scheduler_.now(), [this, &node, job = std::move(job)] {
      Input(node, [this, &node, job] { RunOnDisk(node, job); });
    });
  }
  for (const Outbox::LogEntry& entry : outbox.log) referee_.OnLog(node.process->name, entry);
  outbox.network.clear();
  outbox.jobs.clear();
  outbox.log.clear();
}

void World::Send(Node& from, Outbox::Send send) {
  const bool bulk = !send.message.payload.empty();
  if (send.peer.kind == Peer::Kind::kDialled) {
    const auto link = static_cast<Link>(send.peer.id);
    const auto connection = from.connections.find(link);
    if (connection == from.connections.end()) return;
    const auto listener = listeners_.find(connection->second.address);
    if (listener == listeners_.end()) return;
    Node& to = *listener->second;
    const Node::Caller caller = {&from, link, connection->second.serial};
    Travel(caller, to, /*back=*/false, bulk,
           [this, &to, caller, message = std::move(send.message)]() mutable {
             Node::Caller& known = to.callers[caller.node->identity];
             if (caller.serial > known.serial) known = caller;
             Deliver(to, {.peer = caller.node->identity,
                          .message = std::move(message),
                          .remote = Remote(*caller.node, to)});
           });
  } else if (const auto found = from.callers.find(send.peer); found != from.callers.end()) {
    Travel(found->second, from, /*back=*/true, bulk,
           [this, caller = found->second, message = std::move(send.message)]() mutable {
             // A connection that was thrown away takes its replies with it.
             if (ConnectionOf(caller) == nullptr) return;
             Deliver(*caller.node,
                     {Incoming::Kind::kMessage, Peer::Dialled(caller.link), std::move(message)});
           });
  }
}

bool World::CrossesFarLink(const Node& one, const Node& other) const {
  const std::optional<FarLink>& far = conditions_.far_link;
  return far && (one.process->host == far->host) != (other.process->host == far->host);
}

void World::Travel(const Node::Caller& caller, const Node& listener, bool back, bool bulk,
                   std::function<void()> arrive) {
  constexpr int kHandshakeRoundTrips = 4;
  const Node& from = back ? listener : *caller.node;
  const Node& to = back ? *caller.node : listener;
  const Time now = scheduler_.now();
  Node::Connection* connection = ConnectionOf(caller);
  if (connection == nullptr || connection->broken) return;
  if (!CrossesFarLink(from, to)) {
    if (!connection->ready) connection->ready = now;
    return Carry(from, to, std::move(arrive));
  }

  const FarLink& far = *conditions_.far_link;
  if (!connection->ready) {
    const Time start = std::max(now, far.down_until);
    connection->ready = start + kHandshakeRoundTrips * far.round_trip;
    TellUntil(caller, Incoming::Kind::kStirred, start, *connection->ready, far.round_trip);
  }
  Time& sent = connection->busy_until[back ? 1 : 0];
  sent = std::max({sent, now, *connection->ready});
  if (bulk && sent < far.congested_until) {
    referee_.Count("crawling payload");
    TellUntil(caller, Incoming::Kind::kMoving, sent, far.congested_until,
              from.machine->timing().beat);
    sent = far.congested_until;
  }
  scheduler_.After(sent + far.round_trip / 2 - now, [this, caller, &from, &to,
                                                     arrive = std::move(arrive)]() mutable {
    Node::Connection* kept = ConnectionOf(caller);
    if (kept == nullptr || kept->broken) return;
    kept->broken = CrossesFarLink(from, to) && scheduler_.now() < conditions_.far_link->down_until;
    if (!kept->broken) Carry(from, to, std::move(arrive));
  });
}

void World::TellUntil(const Node::Caller& caller, Incoming::Kind news, Time from, Time until,
                      Duration period) {
  for (Time time = from + period; time <= until; time += period) {
    scheduler_.After(time - scheduler_.now(), [this, caller, news] {
      if (ConnectionOf(caller) != nullptr)
        Deliver(*caller.node, {news, Peer::Dialled(caller.link)});
    });
  }
}

void World::Carry(const Node& from, const Node& to, std::function<void()> arrive) {
  if (scheduler_.Chance(conditions_.loss) ||
      (!conditions_.cuts.empty() &&
       conditions_.cuts.contains({from.process->name, to.process->name}))) {
    return;
  }
  const auto delay = [&] {
    if (!scheduler_.Chance(conditions_.late)) return scheduler_.Seconds(0.0001, 0.001);
    return scheduler_.Seconds(0.001, scheduler_.Chance(0.3) ? 3 : 0.1);
  };
  if (scheduler_.Chance(conditions_.duplication)) scheduler_.After(delay(), arrive);
  scheduler_.After(delay(), std::move(arrive));
}

void World::Deliver(Node& to, Incoming incoming) {
  if (!to.process->alive) return;
  auto receive = [this, &to, incoming = std::move(incoming)]() mutable {
    std::optional<proto::Generation> pushed;
    if (incoming.message.header.has_push()) pushed = incoming.message.header.push().generation();
    referee_.OnMessage(incoming.message.header);
    to.machine->Receive(scheduler_.now(), std::move(incoming));
    Flush(to, pushed ? &*pushed : nullptr);
  };
  if (Blocked(to)) {
    to.backlog.emplace_back(std::move(receive));
  } else {
    receive();
  }
}

void World::RunOnDisk(Node& node, const DiskJob& job) {
  Process& process = *node.process;
  const bool fatal = process.dies_on_disk && scheduler_.Chance(0.4);
  if (fatal) {
    const uint64_t calls = scheduler_.random().Below(12);
    disk_.FailAfter(calls);
    store_.calls_left = calls;
  }
  const Completion completion = job.run();
  store_.calls_left.reset();
  referee_.CheckStore(objects_);
  if (!fatal) return node.machine->Complete(scheduler_.now(), completion);
  referee_.Count(disk_.StopFailing() ? "death within a disk job" : "death after a disk job");
  last_death_on_disk_ = scheduler_.now();
  Kill(process, true);
}

}  // namespace pawl::sim
