#ifndef PAWL_TOOLS_PAWL_RUN_POLICY_DEPARTURE_H_
#define PAWL_TOOLS_PAWL_RUN_POLICY_DEPARTURE_H_

#include <string>
#include <string_view>

namespace pawl::run {

// How a process ended.
struct Exit {
  static Exit WithStatus(int status) { return {.status = status}; }
  static Exit BySignal(int signal) { return {.signal = signal}; }

  bool HasStatus(int wanted) const { return signal == 0 && status == wanted; }
  // It exited by itself with 128 + a signal.
  bool IsStop() const;
  // The signal that killed or stopped it, or 0.
  int Cause() const;
  // For shard 0: this is the end of the run, and not the loss of a shard.
  bool EndsTheRun() const;
  // For a worker: somebody asked it to go.
  bool IsOnPurpose() const;

  int signal = 0;  // The one that killed it, or 0.
  int status = 0;
  // It died of SIGKILL just as the kernel killed some process for memory.
  bool for_memory = false;
};

// "SIGKILL"
std::string SignalName(int signal);

// Picks, from a process's standard error, the line that best explains its end.
class LastWords {
 public:
  void Hear(std::string_view line);

  // Its closing "error: MESSAGE". Failing that its last line, which is where Python puts an
  // exception, unless the end cannot have come from within. After a kill for memory, what it
  // last said of its tables. May be empty.
  std::string Explain(Exit exit) const;

 private:
  std::string error_;
  std::string line_;
  std::string tables_;
  int lines_since_error_ = 0;
};

// The end of one life of a child.
struct Departure {
  // "exited with status 1: out of memory"
  std::string What() const;
  // The same, after the name.
  std::string Describe() const { return name + " " + What(); }

  std::string name;
  Exit exit;
  std::string error;       // Its last words.
  std::string killed_for;  // Why the supervisor killed it, if it did.
};

}  // namespace pawl::run

#endif  // PAWL_TOOLS_PAWL_RUN_POLICY_DEPARTURE_H_
