#include "ps/coordinator/deadlines.h"

#include <algorithm>
#include <utility>

#include "common/base/strings.h"
#include "ps/coordinator/rounds/describe_slice.h"

namespace pawl {
namespace {

using proto::Event;

std::vector<std::string> MissingTensors(const Roster& roster, const Plan& plan,
                                        const proto::Task& task) {
  std::set<uint32_t> tensors;
  for (uint32_t index = 0; index < roster.shards(); ++index) {
    const proto::ShardReport& report = roster.shard(index)->report;
    if (report.step() != task.step()) continue;
    for (const proto::ShardReport::Missing& missing : report.missing()) {
      for (const uint32_t parcel : missing.parcels()) {
        if (missing.slice() >> task.level() != task.slice() ||
            parcel >= plan.layout.parcels().size())
          continue;
        for (const Chunk& chunk : plan.layout.ChunksOf(plan.layout.parcels()[parcel])) {
          tensors.insert(chunk.tensor);
        }
      }
    }
  }
  std::vector<std::string> names;
  names.reserve(tensors.size());
  for (const uint32_t tensor : tensors)
    names.push_back(plan.model.tensors(static_cast<int>(tensor)).name());
  return names;
}

}  // namespace

std::vector<Verdict> Deadlines::CheckTasks(Time now, TaskBoard& board, Outbox& outbox) const {
  std::vector<Verdict> stalled;
  for (const auto& [id, worker] : run_.roster.members()) {
    Assignment* assignment = board.TaskOf(id);
    if (assignment == nullptr || assignment->awaits_turn()) continue;
    const Duration age = now - assignment->slice_began;
    if (age <= std::min(run_.timing.stall_warning, run_.timing.stall_timeout)) continue;
    if (!assignment->warned && worker.heartbeat.activity() != proto::PAUSED &&
        age > board.WarningAge(*assignment)) {
      assignment->warned = true;
      const std::string detail = DescribeTask(now, worker, *assignment);
      Event& event = outbox.Emit(Event::STALL_WARNING);
      event.set_step(assignment->task.step());
      event.add_workers(worker.name);
      event.set_detail(detail);
    }
    const Time start = run_.roster.AfterOutage(worker, assignment->clock_start);
    if (run_.roster.IsOverdue(now, worker, start + board.Deadline(*assignment))) {
      stalled.push_back({id, Event::STALLED, DescribeTask(now, worker, *assignment)});
    }
  }
  return stalled;
}

std::optional<Verdict> Deadlines::CheckShards(Time now) {
  if (!run_.recovery.in_generation()) return std::nullopt;
  if (!run_.stepper ||
      std::exchange(attempt_, run_.stepper->attempt()) != run_.stepper->attempt() ||
      !run_.stepper->at_barrier() || barrier_since_ < step_began_) {
    barrier_since_.reset();
  }
  if (run_.stepper && run_.stepper->at_barrier() && !barrier_since_) barrier_since_ = now;

  for (uint32_t index = 0; index < run_.roster.shards(); ++index) {
    const Member& shard = *run_.roster.shard(index);
    const auto overdue = [&](Time since) {
      return run_.roster.IsOverdue(now, shard, since + run_.timing.shard_timeout);
    };
    const proto::ShardReport::State state = shard.report.state();
    const bool current = run_.recovery.InGeneration(shard);
    const bool at_step =
        current && state == proto::ShardReport::SERVING && shard.report.step() == run_.step();
    std::string_view failing;
    if (!run_.stepper) {
      const bool busy = current && (state == proto::ShardReport::LOADING ||
                                    state == proto::ShardReport::AWAITING_WEIGHTS);
      if (!at_step && !busy && overdue(run_.recovery.load_began())) failing = "load";
    } else if (!at_step && overdue(step_began_)) {
      failing = "reach";
    } else if (barrier_since_ && overdue(*barrier_since_) && !run_.stepper->IsReady(shard)) {
      failing = "sum the gradients of";
    }
    if (!failing.empty()) {
      return Verdict{shard.id, Event::STALLED,
                     fmt::format("it did not {} step {} within {}", failing, run_.step(),
                                 FormatDuration(run_.timing.shard_timeout))};
    }
  }
  return std::nullopt;
}

std::string Deadlines::DescribeTask(Time now, const Member& worker,
                                    const Assignment& assignment) const {
  const Plan& plan = *run_.admission.plan();
  const bool silent = now - worker.heard > run_.timing.grace;
  std::string text =
      fmt::format("{} has had {} for {}, and {} {}", worker.name,
                  DescribeSlice(plan, assignment.task), FormatDuration(now - assignment.handed),
                  silent ? "fell silent while" : "is", ActivityName(worker.heartbeat));
  if (worker.silent_shard)
    text += fmt::format("; shard {} does not answer it", *worker.silent_shard);
  if (assignment.standing == TaskStanding::kBeaten)
    return text + "; another worker has done that slice, so no tensor is missing";
  if (!assignment.current() || assignment.task.kind() != proto::Task::TRAIN || plan.async())
    return text;
  const std::vector<std::string> missing = MissingTensors(run_.roster, plan, assignment.task);
  return missing.empty() ? text : text + "; still missing: " + ListFew(missing);
}

}  // namespace pawl
