#include "tools/pawl/report/history.h"

#include <algorithm>
#include <cmath>

#include "common/base/checked_state.h"
#include "common/job/format.h"
#include "common/protocol/message.h"
#include "proto/events.pb.h"
#include "tools/pawl/report/run_clock.h"
#include "tools/pawl/report/text.h"

namespace pawl::report {
namespace {

using proto::Event;
using State = History::State;

constexpr size_t kMostCurves = 24;
constexpr size_t kNoticesAtEachEnd = 150;
constexpr size_t kCheckpointsRemembered = 100;
// Two processes write the log, so times may be a little out of order with no clock at fault.
constexpr double kSmallestJumpSeconds = 1;
constexpr std::array<std::string_view, 4> kPartKeys = {"pull_ms", "compute_ms", "push_ms",
                                                       "barrier_ms"};

std::optional<Event::Kind> KindOf(const Record& record) {
  static const auto kinds = [] {
    std::map<std::string, Event::Kind, std::less<>> by_name;
    for (int i = 0; i < Event::Kind_descriptor()->value_count(); ++i) {
      const auto& value = *Event::Kind_descriptor()->value(i);
      by_name[ChoiceName(value)] = static_cast<Event::Kind>(value.number());
    }
    return by_name;
  }();
  const auto found = kinds.find(record.Text("event"));
  return found == kinds.end() ? std::nullopt : std::optional(found->second);
}

// Whether it has the key without which it means nothing.
bool IsWhole(Event::Kind kind, const Record& record) {
  switch (kind) {
    case Event::SHARD_JOINED:
    case Event::SHARD_LOST:
      return record.Count("shard").has_value();
    case Event::WORKER_JOINED:
    case Event::WORKER_EVICTED:
    case Event::WORKER_LEFT:
      return !record.Text("worker").empty();
    case Event::CHECKPOINT_FAILED:
    case Event::STALL_WARNING:
    case Event::RUN_FAILED:
      return true;
    default:
      return record.Count("step").has_value();
  }
}

// Knows in advance which steps a later line undoes, so that no curve has to take a value back.
class Rollbacks {
 public:
  Status Find(const LogReader& log) {
    Record record;
    return log.ForEachLine([&](uint64_t number, std::string_view line) {
      const auto has = [&](std::string_view word) { return line.find(word) != line.npos; };
      if (!(has("resumed") || has("run_started") || has("failed_over")) || !record.Parse(line))
        return;
      const std::optional<Event::Kind> kind = KindOf(record);
      const std::optional<uint64_t> step = record.Count("step");
      if (!step || !kind || !IsOneOf(*kind, Event::RESUMED, Event::RUN_STARTED, Event::FAILED_OVER))
        return;
      // A coordinator starts at the checkpoint, and only then learns that it can fail over.
      if (std::exchange(latest_, *kind) == Event::RUN_STARTED && *kind == Event::FAILED_OVER)
        returns_ = before_start_;
      if (*kind == Event::RUN_STARTED) before_start_ = returns_;
      while (!returns_.empty() && returns_.back().step >= *step) returns_.pop_back();
      returns_.push_back({number, *step});
    });
  }

  bool Undo(uint64_t line, uint64_t step) const {
    const auto next = std::ranges::upper_bound(returns_, line, {}, &Return::line);
    return next != returns_.end() && step > next->step;
  }

 private:
  struct Return {
    uint64_t line;
    uint64_t step;
  };
  std::vector<Return> returns_;  // Both fields rise.
  std::vector<Return> before_start_;
  Event::Kind latest_ = Event::RESUMED;
};

class Historian {
 public:
  explicit Historian(const Rollbacks& rollbacks) : rollbacks_(rollbacks) {}

  void AddLine(uint64_t number, std::string_view line) {
    const bool parsed = record_.Parse(line);
    const std::optional<Event::Kind> kind = parsed ? KindOf(record_) : std::nullopt;
    if (parsed && !kind) {
      ++history_.unknown_events;
    } else if (!kind || !IsWhole(*kind, record_)) {
      if (history_.bad_lines++ == 0) history_.first_bad_line = number;
    } else {
      line_ = number;
      Tick(*kind);
      Apply(*kind, record_.Count("step").value_or(history_.step));
    }
  }

  History Finish() && {
    CloseLanes();
    DrawEvaluation();
    history_.duration_s = now_s();
    if (!saved_.empty()) history_.checkpoint = saved_.back();
    return std::move(history_);
  }

 private:
  double now_s() const { return clock_.now_s(); }
  bool ended() const {
    return history_.state != State::kEmpty && history_.state != State::kUnfinished;
  }

  void Tick(Event::Kind kind) {
    if (history_.state == State::kEmpty) history_.first_unix_seconds = record_.time;
    history_.last_unix_seconds = record_.time;
    RunClock::Before before = RunClock::Before::kRunning;
    if (kind == Event::RUN_STARTED) {
      CloseLanes();
      before = RunClock::Before::kRestarting;
    }
    if (ended()) before = RunClock::Before::kEnded;

    const double left_out_s = clock_.Advance(record_.time, before);
    if (left_out_s == 0) return;
    pace_is_known_ = false;
    if (ended() && kind != Event::RUN_STARTED && left_out_s < kSmallestJumpSeconds) return;
    if (left_out_s < 0 && left_out_s > -kSmallestJumpSeconds) return;
    history_.breaks_s.push_back(now_s());
    history_.left_out_s += std::max(0.0, left_out_s);
    if (left_out_s < 0) {
      Note({}, "Clock went back", "", "by " + Lasting(-left_out_s));
    } else if (before == RunClock::Before::kRunning) {
      Note({}, "Silence", "",
           Lasting(left_out_s) + " left out: the run was paused, or the clock jumped");
    } else {
      Note({}, "Break", "", Lasting(left_out_s) + " left out");
    }
  }

  void Apply(Event::Kind kind, uint64_t step) {
    if (kind == Event::RUN_STARTED) return OnStart(step);
    // The log's beginning may have been cut off.
    if (history_.state == State::kEmpty) Begin();
    switch (kind) {
      case Event::SHARD_JOINED:
        return Join(history_.shards[shard()]);
      case Event::WORKER_JOINED:
        // Waiting for the first worker is no part of a step.
        if (std::exchange(awaiting_worker_, false) && starting_) pace_since_s_ = now_s();
        return Join(history_.workers[worker()]);
      case Event::STEP:
        return OnStep(step);
      case Event::EVAL:
        return OnEvaluation(step);
      case Event::CHECKPOINT:
        ++history_.checkpoints;
        history_.tables = record_.tables;
        starting_ = false;
        history_.step = std::max(history_.step, step);
        history_.run.marks.push_back({Mark::kCheckpoint, now_s(), step});
        return Remember(step);
      case Event::CHECKPOINT_FAILED:
        ++history_.failed_saves;
        history_.run.marks.push_back({Mark::kFailedSave, now_s(), step});
        return Note(Mark::kFailedSave, "Save failed", "", record_.Text("cause"), step);
      case Event::STALL_WARNING:
        return OnStall(step);
      case Event::WORKER_EVICTED:
        ++history_.evictions;
        Depart(history_.workers[worker()], Mark::kLost);
        return Note(Mark::kLost, "Evicted", worker(), Reason());
      case Event::WORKER_LEFT:
        Depart(history_.workers[worker()], Mark::kLeft);
        return Note(Mark::kLeft, "Left", worker(), "");
      case Event::SHARD_LOST:
        ++history_.lost_shards;
        Depart(history_.shards[shard()], Mark::kLost);
        return Note(Mark::kLost, "Lost", "shard " + ShardLabel(shard().first, shard().second),
                    Reason());
      case Event::RESUMED:
        return OnResume(step);
      case Event::FAILED_OVER:
        return OnFailover(step);
      case Event::RUN_FINISHED:
      case Event::RUN_STOPPED:
        history_.step = step;
        Remember(step);
        if (kind == Event::RUN_STOPPED) return End(State::kStopped, "Stopped", "");
        return End(State::kFinished, "Finished", "");
      case Event::RUN_FAILED:
        // A job that fails before it starts leaves a finished run finished.
        if (history_.state == State::kFinished)
          return Note({}, "Could not start", "", record_.Text("cause"));
        history_.cause = record_.Text("cause");
        return End(State::kFailed, "Failed", history_.cause);
      default:
        ++history_.unknown_events;
    }
  }

  std::pair<uint64_t, uint64_t> shard() const {
    return {record_.Count("shard").value_or(0), record_.Count("replica").value_or(0)};
  }
  std::string worker() const { return std::string(record_.Text("worker")); }

  std::string Reason() const {
    const std::string_view detail = record_.Text("detail");
    return fmt::format("{}{}{}", record_.Text("reason"), detail.empty() ? "" : ": ", detail);
  }

  void Begin() {
    history_.state = State::kUnfinished;
    history_.run.member.Open(now_s());
  }

  void OnStart(uint64_t step) {
    if (history_.state == State::kUnfinished) {
      // Nobody is left to log the loss of the shard that writes the log.
      ++history_.coordinator_restarts;
      history_.shards[{0, 0}].marks.push_back({Mark::kLost, lanes_closed_s_, history_.step});
      Note(Mark::kLost, "Restarted", "shard 0", "the coordinator had ended without a word");
    } else {
      starting_ = awaiting_worker_ = true;
      Note({}, "Started", "", "", step);
    }
    Begin();
    ReturnTo(step);
  }

  void OnResume(uint64_t step) {
    ReturnTo(step);
    const uint64_t undone = std::exchange(undone_, 0);
    if (std::exchange(starting_, false) && undone == 0) {
      return Note({}, "Resumed", "", "from the checkpoint");
    }
    ++history_.rollbacks;
    history_.run.marks.push_back({Mark::kRollback, now_s(), step});
    Note(Mark::kRollback, "Rolled back", "",
         undone == 0 ? "to the checkpoint" : fmt::format("from step {}", Grouped(step + undone)));
    if (step < highest_step_) history_.replays.Open(now_s());
  }

  void OnFailover(uint64_t step) {
    // What a new coordinator's start seemed to undo is still there.
    const uint64_t kept = std::min(std::exchange(undone_, 0), step - std::min(step, history_.step));
    history_.undone_steps -= kept;
    history_.step = step;
    if (kept > 0) RestartPace(step);
    starting_ = false;
    Note({}, "Failed over", fmt::format("shard {}", shard().first), "with no rollback");
  }

  void ReturnTo(uint64_t step) {
    highest_step_ = std::max(highest_step_, history_.step);
    const uint64_t undone = std::max(history_.step, step) - step;
    undone_ += undone;
    history_.undone_steps += undone;
    history_.step = step;
    while (!saved_.empty() && saved_.back().step > step) saved_.pop_back();
    if (pace_is_known_) history_.pace.Add(pace_since_s_, now_s(), 0, {});
    RestartPace(step);
  }

  void RestartPace(uint64_t step) {
    pace_step_ = step;
    pace_since_s_ = now_s();
    pace_is_known_ = true;
  }

  void OnStep(uint64_t step) {
    starting_ = false;
    history_.step = step;
    clock_.OnStep();
    if (step >= highest_step_) history_.replays.Close(now_s());
    if (pace_step_ && step > *pace_step_) {
      const uint64_t steps = step - *pace_step_;
      const PartsMs parts_ms = CountParts(steps);
      if (pace_is_known_) history_.pace.Add(pace_since_s_, now_s(), steps, parts_ms);
    }
    RestartPace(step);
    if (rollbacks_.Undo(line_, step)) return;
    for (const auto& [name, value] : record_.numbers) {
      if (name == "time" || name == "step" || std::ranges::count(kPartKeys, name) > 0) continue;
      Draw(history_.step_curves, name, step, value);
    }
  }

  // Returns what the parts took in all these steps, or zeros if the event does not say.
  PartsMs CountParts(uint64_t steps) {
    PartsMs parts_ms = {};
    for (size_t i = 0; i < parts_ms.size(); ++i) {
      parts_ms[i] = record_.Number(kPartKeys[i]).value_or(NAN) * steps;
      if (std::isnan(parts_ms[i])) return {};
      parts_ms[i] = std::max(0.0, parts_ms[i]);
    }
    for (size_t i = 0; i < parts_ms.size(); ++i) history_.parts_ms[i] += parts_ms[i];
    history_.timed_steps += steps;
    return parts_ms;
  }

  void OnEvaluation(uint64_t step) {
    history_.step = std::max(history_.step, step);
    if (rollbacks_.Undo(line_, step)) return;
    // After a resume the same step may be evaluated again, and the later result stands.
    if (history_.evaluation && history_.evaluation->step != step) DrawEvaluation();
    Numbers metrics = record_.numbers;
    std::erase_if(metrics,
                  [](const auto& pair) { return pair.first == "time" || pair.first == "step"; });
    history_.evaluation = {step, std::move(metrics)};
  }

  void DrawEvaluation() {
    if (!history_.evaluation) return;
    for (const auto& [name, value] : history_.evaluation->metrics) {
      Draw(history_.evaluation_curves, name, history_.evaluation->step, value);
    }
  }

  void Draw(std::vector<NamedCurve>& curves, const std::string& name, uint64_t step, double value) {
    const auto found = std::ranges::find(curves, name, &NamedCurve::name);
    if (found != curves.end()) {
      found->curve.Add(step, value);
    } else if (curves.size() < kMostCurves || name == "loss") {
      curves.emplace_back(NamedCurve{name}).curve.Add(step, value);
    } else {
      history_.more_metrics = true;
    }
  }

  void OnStall(uint64_t step) {
    ++history_.stall_warnings;
    std::string names;
    for (const std::string& name : record_.workers) {
      history_.workers[name].marks.push_back({Mark::kStall, now_s(), step});
      names += (names.empty() ? "" : ", ") + name;
    }
    Note(Mark::kStall, "Stalled", names, record_.Text("detail"), step);
  }

  void Remember(uint64_t step) {
    if (record_.Text("digest").empty()) return;
    saved_.push_back({step, std::string(record_.Text("digest"))});
    if (saved_.size() > kCheckpointsRemembered) saved_.pop_front();
  }

  void Join(Lane& lane) {
    lane.member.Open(now_s());
    lane.marks.push_back({Mark::kJoined, now_s(), history_.step});
  }

  void Depart(Lane& lane, Mark::Kind kind) {
    lane.member.Close(now_s());
    lane.marks.push_back({kind, now_s(), history_.step});
  }

  void End(State state, std::string_view what, std::string_view detail) {
    history_.state = state;
    pace_is_known_ = false;
    CloseLanes();
    Note({}, what, "", detail);
  }

  void CloseLanes() {
    lanes_closed_s_ = now_s();
    history_.run.member.Close(now_s());
    history_.replays.Close(now_s());
    for (auto& [index, lane] : history_.shards) lane.member.Close(now_s());
    for (auto& [name, lane] : history_.workers) lane.member.Close(now_s());
  }

  void Note(std::optional<Mark::Kind> mark, std::string_view what, std::string_view who,
            std::string_view detail, std::optional<uint64_t> step = {}) {
    Notice notice = {mark,
                     now_s(),
                     record_.time,
                     step.value_or(history_.step),
                     std::string(what),
                     Shorten(who, 200),
                     Shorten(detail, 600)};
    if (history_.first_notices.size() < kNoticesAtEachEnd) {
      return history_.first_notices.push_back(std::move(notice));
    }
    history_.last_notices.push_back(std::move(notice));
    if (history_.last_notices.size() <= kNoticesAtEachEnd) return;
    history_.last_notices.pop_front();
    ++history_.dropped_notices;
  }

  const Rollbacks& rollbacks_;
  History history_;
  RunClock clock_;
  Record record_;
  uint64_t line_ = 0;

  std::deque<History::Checkpoint> saved_;
  bool starting_ = false;  // Loading a checkpoint now is no rollback.
  bool awaiting_worker_ = false;
  uint64_t undone_ = 0;        // Since the last `resumed`.
  uint64_t highest_step_ = 0;  // Before the last rollback.
  double lanes_closed_s_ = 0;

  // Where the next step event's stretch begins.
  std::optional<uint64_t> pace_step_;
  double pace_since_s_ = 0;
  bool pace_is_known_ = false;
};

}  // namespace

void Spans::Open(double time_s) {
  if (!open_since_s_) open_since_s_ = time_s;
}

void Spans::Close(double time_s) {
  if (open_since_s_) closed_.push_back({*open_since_s_, time_s});
  open_since_s_.reset();
}

Result<History> ReadHistory(const LogReader& log) {
  Rollbacks rollbacks;
  PAWL_RETURN_IF_ERROR(rollbacks.Find(log));
  Historian historian(rollbacks);
  PAWL_RETURN_IF_ERROR(log.ForEachLine(
      [&](uint64_t number, std::string_view line) { historian.AddLine(number, line); }));
  return std::move(historian).Finish();
}

}  // namespace pawl::report
