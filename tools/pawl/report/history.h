#ifndef PAWL_TOOLS_PAWL_REPORT_HISTORY_H_
#define PAWL_TOOLS_PAWL_REPORT_HISTORY_H_

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tools/pawl/report/log_reader.h"
#include "tools/pawl/report/series.h"

// What a run's events add up to. Times that end in _s are RunClock's. No text here is escaped.
namespace pawl::report {

struct Mark {
  // In the order of drawing, so that the graver one is on top.
  enum Kind { kCheckpoint, kJoined, kLeft, kRollback, kStall, kFailedSave, kLost };

  Kind kind = kCheckpoint;
  double time_s = 0;
  uint64_t step = 0;
};

struct Span {
  double begin_s = 0;
  double end_s = 0;
};

// Times for which something held, in order.
class Spans {
 public:
  // Each does nothing if that is already so.
  void Open(double time_s);
  void Close(double time_s);

  const std::vector<Span>& closed() const { return closed_; }

 private:
  std::vector<Span> closed_;
  std::optional<double> open_since_s_;
};

struct Lane {
  Spans member;
  std::vector<Mark> marks;
};

// A row of the table.
struct Notice {
  std::optional<Mark::Kind> mark;
  double time_s = 0;
  double unix_seconds = 0;
  uint64_t step = 0;
  std::string what;
  std::string who;
  std::string detail;
};

struct NamedCurve {
  std::string name;
  Curve curve;
};

struct History {
  enum class State { kEmpty, kUnfinished, kFinished, kStopped, kFailed };
  struct Checkpoint {
    uint64_t step = 0;
    std::string digest;
  };
  struct Evaluation {
    uint64_t step = 0;
    Numbers metrics;
  };

  State state = State::kEmpty;
  std::string cause;  // Of a failure.
  uint64_t step = 0;
  std::optional<Checkpoint> checkpoint;
  std::optional<Evaluation> evaluation;
  double first_unix_seconds = 0;
  double last_unix_seconds = 0;
  double duration_s = 0;
  double left_out_s = 0;

  std::vector<SizedTable> tables;  // At the latest save.

  uint64_t evictions = 0;
  uint64_t lost_shards = 0;
  uint64_t coordinator_restarts = 0;
  uint64_t failed_saves = 0;
  uint64_t stall_warnings = 0;
  uint64_t rollbacks = 0;
  uint64_t undone_steps = 0;  // As far as they were logged.
  uint64_t checkpoints = 0;

  // Without what a rollback undid.
  std::vector<NamedCurve> step_curves;
  std::vector<NamedCurve> evaluation_curves;
  bool more_metrics = false;

  // With it.
  Pace pace;
  PartsMs parts_ms = {};
  uint64_t timed_steps = 0;

  Lane run;
  Spans replays;
  std::vector<double> breaks_s;                          // Where the clock left time out.
  std::map<std::pair<uint64_t, uint64_t>, Lane> shards;  // By index and replica.
  std::map<std::string, Lane> workers;

  std::vector<Notice> first_notices;
  uint64_t dropped_notices = 0;
  std::deque<Notice> last_notices;

  uint64_t bad_lines = 0;
  uint64_t first_bad_line = 0;
  uint64_t unknown_events = 0;
};

Result<History> ReadHistory(const LogReader& log);

}  // namespace pawl::report

#endif  // PAWL_TOOLS_PAWL_REPORT_HISTORY_H_
