#include "ps/monitor/metrics_server.h"

#include <prometheus/exposer.h>
#include <prometheus/metric_family.h>

#include <algorithm>
#include <map>
#include <mutex>

#include "common/job/format.h"
#include "common/os/lane.h"
#include "common/run_folder/event_log.h"
#include "ps/monitor/scalars.h"

namespace pawl {
namespace {

using prometheus::MetricFamily;
using prometheus::MetricType;
using Labels = std::vector<prometheus::ClientMetric::Label>;

// Writes families one after the other.
class Families {
 public:
  Families& Begin(const char* name, const char* help, MetricType type = MetricType::Gauge) {
    families_.push_back({name, help, type, {}});
    return *this;
  }

  void Add(double value, Labels labels = {}) {
    prometheus::ClientMetric& metric = families_.back().metric.emplace_back();
    metric.label = std::move(labels);
    metric.gauge.value = metric.counter.value = value;
  }

  void AddIf(bool known, double value) {
    if (known) Add(value);
  }

  std::vector<MetricFamily> Take() {
    std::erase_if(families_, [](const MetricFamily& family) { return family.metric.empty(); });
    return std::move(families_);
  }

 private:
  std::vector<MetricFamily> families_;
};

void AddStatus(const proto::RunStatus& status, Families& out) {
  out.Begin("pawl_step", "Committed steps.").Add(status.step());
  out.Begin("pawl_final_step", "The run's length.")
      .AddIf(status.total_steps() > 0, status.total_steps());
  out.Begin("pawl_steps_per_second", "Over the latest steps.")
      .AddIf(status.has_steps_per_second(), status.steps_per_second());
  out.Begin("pawl_step_age_seconds", "Since the last commit, or the coordinator's start.")
      .Add(status.seconds_since_step());
  out.Begin("pawl_checkpoint_step", "Of the newest checkpoint.")
      .AddIf(status.has_checkpoint_step(), status.checkpoint_step());
  out.Begin("pawl_checkpoint_age_seconds", "Since this coordinator's last checkpoint.")
      .AddIf(status.has_checkpoint_age_seconds(), status.checkpoint_age_seconds());
  out.Begin("pawl_table_rows", "Of a sparse table, on all shards.");
  for (const proto::TableSize& table : status.tables())
    out.Add(table.rows(), {{"table", ReplaceInvalidUtf8(table.name())}});
  out.Begin("pawl_table_bytes", "Of its rows and counts, in memory or not, without an index.");
  for (const proto::TableSize& table : status.tables())
    out.Add(table.bytes(), {{"table", ReplaceInvalidUtf8(table.name())}});

  const auto shards =
      std::ranges::count_if(status.members(), &proto::RunStatus::Process::has_shard);
  out.Begin("pawl_members", "Processes in the run.").Add(shards, {{"role", "shard"}});
  out.Add(status.members_size() - shards, {{"role", "worker"}});

  // Two names may differ only in bytes that are not UTF-8.
  std::map<std::string, double> silences;
  for (const proto::RunStatus::Process& member : status.members()) {
    double& silence = silences[ReplaceInvalidUtf8(member.name())];
    if (member.silent()) silence = member.for_seconds();
  }
  out.Begin("pawl_member_silence_seconds", "How long a member's heartbeat has been missed.");
  for (const auto& [name, seconds] : silences) out.Add(seconds, {{"name", name}});
}

}  // namespace

class MetricsServer::Facts final : public prometheus::Collectable {
 public:
  std::vector<MetricFamily> Collect() const override {
    const std::lock_guard lock(mutex);
    Families out;
    AddStatus(status, out);
    out.Begin("pawl_train", "The values of the latest step event.");
    for (const auto& [name, value] : ScalarsOf(step)) out.Add(value, {{"name", name}});
    out.Begin("pawl_eval", "The values of the latest eval event.");
    for (const auto& [name, value] : ScalarsOf(evaluation)) out.Add(value, {{"name", name}});
    out.Begin("pawl_step_part_seconds", "Where a step's time goes, in the latest step event.");
    for (const auto& [part, ms] : PartsOfStep(step)) {
      if (step.has_event()) out.Add(ms / 1e3, {{"part", part}});
    }

    // Each starts at zero, so that its first rise shows.
    using proto::Event;
    out.Begin("pawl_events_total", "Events since the coordinator started.", MetricType::Counter);
    for (int kind = 0; kind < Event::Kind_ARRAYSIZE; ++kind) {
      const std::string name = ChoiceName(*Event::Kind_descriptor()->FindValueByNumber(kind));
      if (kind != Event::WORKER_EVICTED && kind != Event::SHARD_LOST) {
        out.Add(counts[kind][0], {{"event", name}});
        continue;
      }
      for (int reason = 0; reason < Event::Reason_ARRAYSIZE; ++reason) {
        out.Add(counts[kind][reason],
                {{"event", name}, {"reason", ReasonName(static_cast<Event::Reason>(reason))}});
      }
    }
    return out.Take();
  }

  mutable std::mutex mutex;
  proto::RunStatus status;
  proto::Event step;
  proto::Event evaluation;
  uint64_t counts[proto::Event::Kind_ARRAYSIZE][proto::Event::Reason_ARRAYSIZE] = {};
};

MetricsServer::MetricsServer() : facts_(std::make_shared<Facts>()) {}

MetricsServer::~MetricsServer() = default;

Result<std::unique_ptr<MetricsServer>> MetricsServer::Start(const proto::RunSettings& settings) {
  std::string host = settings.metrics_host();
  if (host.find(':') != host.npos && !host.starts_with('[')) host = '[' + host + ']';
  const std::string address = fmt::format("{}:{}", host, settings.metrics_port());
  std::unique_ptr<MetricsServer> server(new MetricsServer);
  // Its threads then take no signals.
  StartQuietThread([&] {
    try {
      // An empty host would mean every interface, and a comma a second address.
      if (host.empty() || host.find(',') != host.npos) return;
      server->exposer_ = std::make_unique<prometheus::Exposer>(std::vector<std::string>{
          "listening_ports", address, "num_threads", "2", "request_timeout_ms", "3000"});
    } catch (const std::exception&) {
      server->exposer_.reset();
    }
  }).join();
  if (!server->exposer_) {
    return Status::BadInput(
        fmt::format("run.metrics_port: cannot listen on {}; the port is in use, or "
                    "run.metrics_host is not this host",
                    address));
  }
  server->exposer_->RegisterCollectable(server->facts_);
  server->url_ =
      fmt::format("http://{}:{}/metrics", host, server->exposer_->GetListeningPorts().front());
  return server;
}

void MetricsServer::OnEvent(const proto::Event& event) {
  const std::lock_guard lock(facts_->mutex);
  ++facts_->counts[event.event()][event.reason()];
  if (event.event() == proto::Event::STEP) facts_->step = event;
  if (event.event() == proto::Event::EVAL) facts_->evaluation = event;
}

void MetricsServer::OnStatus(const proto::RunStatus& status) {
  const std::lock_guard lock(facts_->mutex);
  facts_->status = status;
}

}  // namespace pawl
