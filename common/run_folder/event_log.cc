#include "common/run_folder/event_log.h"

#include <absl/strings/ascii.h>
#include <fcntl.h>

#include <chrono>
#include <fstream>
#include <nlohmann/json.hpp>

#include "common/base/json.h"
#include "common/job/format.h"
#include "common/protocol/message.h"

namespace pawl {
namespace {

using google::protobuf::FieldDescriptor;
using proto::Event;

std::string DescribeMetrics(const Event& event) {
  std::string text;
  for (const proto::Metric& metric : event.metrics()) {
    text += fmt::format("  {} {:.4g}", metric.name(), metric.value());
  }
  return text;
}

}  // namespace

nlohmann::ordered_json TablesToJson(
    const google::protobuf::RepeatedPtrField<proto::TableSize>& tables) {
  auto list = nlohmann::ordered_json::array();
  for (const proto::TableSize& table : tables)
    list.push_back({{"name", table.name()}, {"rows", table.rows()}, {"bytes", table.bytes()}});
  return list;
}

std::string EventToLine(const Event& event, double unix_seconds) {
  nlohmann::ordered_json json = {{"time", unix_seconds}};
  std::vector<const FieldDescriptor*> fields;
  Event::GetReflection()->ListFields(event, &fields);
  for (const FieldDescriptor* field : fields) {
    if (!field->is_repeated()) json[std::string(field->name())] = ElementToJson(event, *field);
  }
  for (const std::string& worker : event.workers()) json["workers"].push_back(worker);
  if (!event.tables().empty()) json["tables"] = TablesToJson(event.tables());
  for (const proto::Metric& metric : event.metrics()) json.emplace(metric.name(), metric.value());
  return DumpJson(json) + "\n";
}

Result<EventLog> EventLog::Open(const Path& run_dir) {
  Path path = EventsFile(run_dir);
  Descriptor file(open(path.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  if (!file.valid()) return SystemError("cannot open " + path.string(), errno);
  // A power cut can leave half a line, which must not spoil the next one.
  const off_t size = lseek(file.get(), 0, SEEK_END);
  char last = '\n';
  if (size > 0 && pread(file.get(), &last, 1, size - 1) == 1 && last != '\n') {
    std::ignore = file.WriteAll("\n");
  }
  return EventLog(std::move(path), std::move(file));
}

Status EventLog::Append(const Event& event, double unix_seconds) {
  const std::string line = EventToLine(event, unix_seconds);
  const ssize_t written = write(file_.get(), line.data(), line.size());
  if (written == static_cast<ssize_t>(line.size())) return {};
  const int error_number = written < 0 ? errno : ENOSPC;
  if (written > 0) std::ignore = ftruncate(file_.get(), lseek(file_.get(), 0, SEEK_CUR) - written);
  return SystemError("cannot write " + path_.string(), error_number);
}

void ReadEvents(const Path& run_dir, uint64_t from,
                const std::function<void(const Event&)>& visit) {
  std::ifstream file(EventsFile(run_dir));
  file.seekg(static_cast<std::streamoff>(from));
  for (std::string line; std::getline(file, line);) {
    // Nearly all of a long run's lines, and not worth parsing.
    if (line.find(R"("event":"step")") != line.npos) continue;
    auto json = nlohmann::json::parse(line, nullptr, /*allow_exceptions=*/false);
    Event::Kind kind{};
    if (!json.is_object() || !json["event"].is_string() ||
        !Event::Kind_Parse(absl::AsciiStrToUpper(json["event"].get<std::string>()), &kind)) {
      continue;
    }
    Event event;
    event.set_event(kind);
    if (json["shard"].is_number_unsigned()) event.set_shard(json["shard"]);
    if (json["replica"].is_number_unsigned()) event.set_replica(json["replica"]);
    if (json["cause"].is_string()) event.set_cause(json["cause"].get<std::string>());
    visit(event);
  }
}

double UnixSeconds() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

std::string ReasonName(Event::Reason reason) {
  return ChoiceName(*Event::Reason_descriptor()->FindValueByNumber(reason));
}

std::string DescribeEvent(const Event& event) {
  const uint64_t step = event.step();
  switch (event.event()) {
    case Event::RUN_STARTED:
      return fmt::format("run started at step {}", step);
    case Event::SHARD_JOINED:
      return fmt::format("shard {} joined (pid {} on {}) at {}",
                         ShardLabel(event.shard(), event.replica()), event.pid(), event.host(),
                         event.address());
    case Event::WORKER_JOINED:
      return fmt::format("{} joined (pid {} on {})", event.worker(), event.pid(), event.host());
    case Event::STEP:
      return fmt::format("step {}  loss {:.4g}{}  grad_norm {:.3g}{}", step, event.loss(),
                         event.has_lr() ? fmt::format("  lr {:.3g}", event.lr()) : "",
                         event.grad_norm(), DescribeMetrics(event));
    case Event::EVAL:
      return fmt::format("evaluation at step {}:{}", step, DescribeMetrics(event));
    case Event::CHECKPOINT:
      return fmt::format("checkpoint at step {}, digest {}", step, event.digest());
    case Event::CHECKPOINT_FAILED:
      return fmt::format("warning: could not save step {}: {}", step, event.cause());
    case Event::STALL_WARNING:
    case Event::REPLICA_DIFFERS:
      return fmt::format("warning: {}", event.detail());
    case Event::AUDIT_FAILED:
      return fmt::format("warning: an audit failed: {}", event.detail());
    case Event::NOT_REPEATABLE:
      return fmt::format("warning: the job does not repeat: {}", event.detail());
    case Event::STEP_SKIPPED:
      return fmt::format("warning: skipping step {}: {}", step, event.cause());
    case Event::WORKER_EVICTED:
      return fmt::format("{} evicted ({}): {}", event.worker(), ReasonName(event.reason()),
                         event.detail());
    case Event::WORKER_LEFT:
      return fmt::format("{} left", event.worker());
    case Event::SHARD_LOST:
      return fmt::format("shard {} lost ({}): {}", ShardLabel(event.shard(), event.replica()),
                         ReasonName(event.reason()), event.detail());
    case Event::FAILED_OVER:
      return fmt::format("shard {} failed over, and the run goes on from step {}", event.shard(),
                         step);
    case Event::RESUMED:
      return fmt::format("resumed from the checkpoint at step {}", step);
    case Event::RUN_FINISHED:
      return fmt::format("run finished at step {}, digest {}", step, event.digest());
    case Event::RUN_STOPPED:
      return event.digest().empty()
                 ? "run stopped before its first checkpoint"
                 : fmt::format("run stopped at step {}, digest {}; the same command resumes it",
                               step, event.digest());
    case Event::RUN_FAILED:
      return fmt::format("run failed: {}", event.cause());
  }
  return {};
}

bool IsReservedMetricName(std::string_view name, bool evaluation) {
  if (name == "time" || name == "event" || name == "step") return true;
  return !evaluation &&
         (name == "loss" || name == "lr" || name == "grad_norm" || name == "pull_ms" ||
          name == "compute_ms" || name == "push_ms" || name == "barrier_ms");
}

}  // namespace pawl
