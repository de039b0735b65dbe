#include "tests/sim/faults.h"

#include <algorithm>
#include <csignal>
#include <functional>

#include "common/run_folder/run_record.h"
#include "ps/checkpoint/format/names.h"

namespace pawl::sim {
namespace {

using WorkerFlaw = Cluster::WorkerProcess::Flaw;

struct Fault {
  const char* name;
  std::function<void()> inject;
};

}  // namespace

Faults::Faults(const Scenario& scenario, Scheduler& scheduler, World& world, Cluster& cluster,
               Referee& referee)
    : scenario_(scenario),
      scheduler_(scheduler),
      world_(world),
      cluster_(cluster),
      referee_(referee) {
  nobody_.alive = false;
  if (scenario.weather == Scenario::Weather::kCalm) return;
  // About as long as the run would take undisturbed, or longer, to hit its recoveries too.
  const auto steps = static_cast<double>(scenario.job.train().steps() - scenario.first_step) /
                     (scenario.async() ? 2 : 1);
  const double span =
      (0.6 + steps * scenario.slowest_task_seconds * 0.7) * (scheduler.Chance(0.5) ? 1 : 2);
  healed_ = scheduler.now() + FromSeconds(span + kLongestSeconds);
  if (scenario.weather == Scenario::Weather::kOneShard) {
    LoseOneShard(scheduler.now() + FromSeconds(2 * span));
    healed_ += FromSeconds(span);
    return;
  }
  const bool harmless = scenario.weather == Scenario::Weather::kHarmless;
  for (uint64_t count = 1 + scheduler.random().Below(harmless ? 3 : 10); count > 0; --count) {
    scheduler.After(scheduler.Seconds(0.1, span),
                    [this, harmless] { harmless ? InjectHarmless() : InjectAny(); });
  }
  if (!harmless) referee.AllowFailuresUntil(healed_ + std::chrono::seconds(5));
}

void Faults::LoseOneShard(Time until) {
  if (scheduler_.now() > until) return;
  Duration pause = scheduler_.Seconds(0.001, 0.3);
  const auto& shards = cluster_.shards();
  const size_t seat = scheduler_.random().Below(shards.size());
  if (shards[seat] != nullptr && shards[seat]->process->alive && referee_.AllShardsHaveJoined()) {
    referee_.Count("fault: one shard");
    Process& victim = *shards[seat]->process;
    if (scheduler_.Chance(0.2)) {
      Pause({&victim});
      pause += FromSeconds(kLongestSeconds + 1);
    } else if (scenario_.has_twins() && scheduler_.Chance(0.5)) {
      // Its twin gets nothing of what it does in its last moments.
      const Duration length = scheduler_.Seconds(0.05, 0.3);
      const Process& twin = *shards[(seat + cluster_.shard_count()) % shards.size()]->process;
      const auto cut = world_.conditions().cuts.emplace(victim.name, twin.name);
      scheduler_.After(length, [this, cut, &victim] {
        world_.conditions().cuts.erase(cut);
        KillShard(victim);
      });
      pause += length;
    } else {
      KillShard(victim);
    }
  }
  scheduler_.After(pause, [this, until] { LoseOneShard(until); });
}

void Faults::KillShard(Process& shard) {
  referee_.OnShardKilled(shard.name);
  world_.Kill(shard, scheduler_.Chance(0.8));
}

void Faults::InjectHarmless() {
  const std::vector<Fault> faults = {
      {"pause of everything", [&] { Pause(cluster_.LiveProcesses()); }},
      {"new worker", [&] { cluster_.AddWorker(); }},
      {"slow worker", [&] { GiveFlaw(WorkerFlaw::kSlow); }},
      {"leaving worker", [&] { GiveFlaw(WorkerFlaw::kLeave); }},
      {"resets", [&] { TroubleLink(LinkTrouble::kResets); }},
      {"short outage", [&] { TroubleLink(LinkTrouble::kOutage); }},
      {"congestion", [&] { TroubleLink(LinkTrouble::kCongestion); }},
      {"pause of shard 0",
       [&] {
         if (cluster_.shards()[0] != nullptr) Pause({cluster_.shards()[0]->process});
       }},
  };
  const Fault& fault = faults[scheduler_.random().Below(faults.size())];
  referee_.Count(std::string("fault: ") + fault.name);
  fault.inject();
}

void Faults::InjectAny() {
  const std::vector<Fault> faults = {
      {"bad network", [&] { DisturbNetwork(); }},
      {"bad network", [&] { DisturbNetwork(); }},
      {"bad network", [&] { DisturbNetwork(); }},
      {"one-way cut", [&] { Cut(false); }},
      {"partition", [&] { Cut(true); }},
      {"pause", [&] { Pause({&AnyProcess()}); }},
      {"crash", [&] { world_.Kill(AnyProcess(), true); }},
      {"crash", [&] { world_.Kill(AnyProcess(), true); }},
      {"lost host", [&] { world_.Kill(AnyProcess(), false); }},
      {"crash on disk", [&] { AnyShard().dies_on_disk = true; }},
      {"crash on disk", [&] { AnyShard().dies_on_disk = true; }},
      {"power cut", [&] { PowerCut(); }},
      {"full disk", [&] { DisturbDisk(true); }},
      {"slow disk", [&] { DisturbDisk(false); }},
      {"damaged checkpoint", [&] { DamageNewestCheckpoint(); }},
      {"stuck worker", [&] { GiveFlaw(WorkerFlaw::kStuck); }},
      {"failing worker", [&] { GiveFlaw(WorkerFlaw::kError); }},
      // A job that skips cannot tell a lone faulty worker from a step that diverges.
      {"NaN worker", [&] { GiveFlaw(scenario_.nan_step ? WorkerFlaw::kError : WorkerFlaw::kNaN); }},
      {"signal", [&] { Signal(); }},
      {"another kind", [&] { InjectHarmless(); }},
  };
  const Fault& fault = faults[scheduler_.random().Below(faults.size())];
  referee_.Count(std::string("fault: ") + fault.name);
  fault.inject();
}

void Faults::DisturbNetwork() {
  World::Conditions& conditions = world_.conditions();
  const auto rate = [&] {
    return scheduler_.Chance(0.6) ? 0.4 * scheduler_.random().Uniform() : 0;
  };
  conditions.loss = rate();
  conditions.duplication = rate();
  conditions.late = rate();
  scheduler_.After(
      AWhile(), [&conditions] { conditions.loss = conditions.duplication = conditions.late = 0; });
}

void Faults::TroubleLink(LinkTrouble trouble) {
  std::optional<World::FarLink>& far = world_.conditions().far_link;
  // One at a time, since two short outages in a row are a long one.
  if (far || scenario_.hosts == 1) return;
  far = {.host = scenario_.HostOf(scheduler_.random().Below(scenario_.hosts), true),
         .round_trip = scheduler_.Seconds(0.02, 0.13)};
  const double timeout = scenario_.job.faults().heartbeat_timeout();
  Duration length = scheduler_.Seconds(0.1, timeout);
  if (trouble == LinkTrouble::kResets) {
    world_.ResetFarLink();
    if (scheduler_.Chance(0.5)) scheduler_.After(length, [this] { world_.ResetFarLink(); });
  } else if (trouble == LinkTrouble::kOutage) {
    far->down_until = scheduler_.now() + length;
    if (scheduler_.Chance(0.3)) world_.ResetFarLink();
  } else {
    // Up to far beyond every timeout.
    length = scheduler_.Seconds(0.5, 8 * timeout);
    far->congested_until = scheduler_.now() + length;
  }
  scheduler_.After(length + FromSeconds(2 * timeout), [&far] { far.reset(); });
}

void Faults::Cut(bool both_ways) {
  std::vector<std::pair<std::string, std::string>> cuts;
  const std::string one = AnyShard().name;
  const double share = scheduler_.Chance(0.5) ? 0.3 : 1;
  const bool outward = scheduler_.Chance(0.5);
  for (const Process* other : cluster_.LiveProcesses()) {
    if (other->name == one || !scheduler_.Chance(share)) continue;
    if (both_ways || outward) cuts.emplace_back(one, other->name);
    if (both_ways || !outward) cuts.emplace_back(other->name, one);
  }
  auto& all = world_.conditions().cuts;
  all.insert(cuts.begin(), cuts.end());
  scheduler_.After(AWhile(), [&all, cuts] {
    for (const auto& cut : cuts) all.erase(all.find(cut));
  });
}

void Faults::Pause(const std::vector<Process*>& processes) {
  for (Process* process : processes) world_.Pause(*process);
  scheduler_.After(AWhile(), [this, processes] {
    for (Process* process : processes) world_.Resume(*process);
  });
}

void Faults::GiveFlaw(WorkerFlaw flaw) {
  const auto& workers = cluster_.workers();
  Cluster::WorkerProcess* worker = workers[scheduler_.random().Below(workers.size())];
  if (worker == nullptr) return;
  worker->flaw = flaw;
  scheduler_.After(FromSeconds(kLongestSeconds), [worker] { worker->flaw = WorkerFlaw::kNone; });
}

void Faults::Signal() {
  const auto& shards = cluster_.shards();
  Cluster::ShardProcess* shard = shards[scheduler_.random().Below(shards.size())];
  if (shard != nullptr) world_.Input(*shard->node, [shard] { shard->shard->RequestStop(SIGTERM); });
}

void Faults::PowerCut() {
  const uint32_t shards = cluster_.shard_count();
  cluster_.Restart(scheduler_.Chance(0.5)
                       ? shards
                       : 1 + static_cast<uint32_t>(scheduler_.random().Below(shards + 1)));
  world_.disk().PowerCut(scheduler_.random());
  if (!scenario_.job.checkpoint().has_store()) return;
  referee_.Count("every folder wiped");
  std::ignore = world_.disk().Lose(scenario_.job.run().dir());
}

void Faults::DisturbStore() {
  referee_.Count("store troubled");
  world_.store().failures = scheduler_.Chance(0.5) ? 1 : 0.9 * scheduler_.random().Uniform();
  const Duration length = AWhile();
  scheduler_.After(length, [this] { world_.store().failures = 0; });
  scheduler_.After(length + AWhile() / 2, [this] {
    world_.store().Deliver();
    referee_.CheckStore(world_.objects());
  });
  if (scheduler_.Chance(0.3)) world_.Kill(AnyShard(), true);
}

void Faults::DisturbDisk(bool full) {
  if (scenario_.job.checkpoint().has_store() && scheduler_.Chance(0.8)) return DisturbStore();
  if (full) {
    world_.disk().SetFull(true);
  } else {
    world_.conditions().slowest_disk_seconds = scheduler_.Chance(0.5) ? 0.3 : 2;
  }
  scheduler_.After(AWhile(), [this] {
    world_.disk().SetFull(false);
    world_.conditions().slowest_disk_seconds = World::Conditions().slowest_disk_seconds;
  });
}

// Once, and only while a whole one stays behind it.
void Faults::DamageNewestCheckpoint() {
  const Path folder = HomeOf(scenario_.job) / kCheckpointsName;
  const bool stored = scenario_.job.checkpoint().has_store();
  const auto names = (stored ? cluster_.storage().files : world_.disk()).List(folder);
  if (damaged_ || scenario_.job.checkpoint().keep() < 2 || !names.ok()) return;
  const std::vector<uint64_t> steps = StepsAmong(*names);
  if (steps.size() < 2) return;
  damaged_ = true;
  referee_.AllowDamage();
  std::vector<Path> files = world_.disk().FilesUnder(folder / StepName(steps.back()));
  std::map<Path, std::string> objects;
  if (stored) {
    StoreIndex index = (*FetchIndex(world_.objects(), HomeOf(scenario_.job)))->index;
    for (const auto& [rest, entry] : index.Take(Path(kCheckpointsName) / StepName(steps.back()))) {
      if (entry.bytes > 0)
        objects[files.emplace_back(rest)] = HomeOf(scenario_.job) / kFilesFolder / entry.object;
    }
  }
  // Every checkpoint has the same frozen files, so only a worker can make up for them. Few runs can
  // lose one, so those that can mostly do.
  const auto frozen = [](const Path& file) {
    return file.parent_path().string().ends_with("-frozen");
  };
  if (!scenario_.one_base) {
    std::erase_if(files, frozen);
  } else if (std::ranges::any_of(files, frozen) && scheduler_.Chance(0.8)) {
    std::erase_if(files, std::not_fn(frozen));
  }
  const uint64_t offset = scheduler_.random().Next();
  const Path& file = files[scheduler_.random().Below(files.size())];
  if (stored) {
    std::string& bytes = world_.objects().objects.at(objects.at(file));
    bytes[offset % bytes.size()] ^= 1;
  } else {
    std::ignore = world_.disk().FlipByte(file, offset);
  }
  world_.Kill(AnyShard(), true);
}

Process& Faults::AnyProcess() {
  const std::vector<Process*> live = cluster_.LiveProcesses();
  return live.empty() ? nobody_ : *live[scheduler_.random().Below(live.size())];
}

Process& Faults::AnyShard() {
  const auto& shards = cluster_.shards();
  Cluster::ShardProcess* shard = shards[scheduler_.random().Below(shards.size())];
  return shard == nullptr ? nobody_ : *shard->process;
}

}  // namespace pawl::sim
