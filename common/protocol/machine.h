#ifndef PAWL_COMMON_PROTOCOL_MACHINE_H_
#define PAWL_COMMON_PROTOCOL_MACHINE_H_

#include <functional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "common/base/clock.h"
#include "common/protocol/message.h"
#include "common/protocol/timing.h"
#include "proto/events.pb.h"

namespace pawl {

// Runs on the machine's thread, through Machine::Complete.
using Completion = std::function<void()>;

// The lanes for disk jobs that training waits for, and for those that it does not. The second one's
// thread gives way to the others.
inline constexpr int kForegroundLane = 0;
inline constexpr int kBackgroundLane = 1;
// For the copy that a new twin gets, which must not wait behind a save or hold up a lookup.
inline constexpr int kCopyLane = 2;

// Blocking work for another thread. The jobs of a lane run one at a time, in order.
struct DiskJob {
  int lane = 0;
  std::function<Completion()> run;
};

// What a machine wants done. Its shell empties it after every input.
struct Outbox {
  // Replaces the link's connection, and drops what was queued on it. No address: hang up.
  struct Dial {
    Link link;
    proto::Endpoint endpoint;
  };
  struct Send {
    Peer peer;
    Message message;
  };

  // Returns the header to fill in, which is valid until the next call.
  proto::Envelope& SendTo(Peer peer, Buffer payload = {}) {
    return std::get<Send>(network.emplace_back(Send{peer, {{}, std::move(payload)}}))
        .message.header;
  }

  // `work` runs elsewhere, so it must not touch the machine. `done` gets its result.
  template <typename Work, typename Done>
  void OnDisk(int lane, Work work, Done done) {
    jobs.push_back({lane, [work = std::move(work), done = std::move(done)]() -> Completion {
                      return [done, result = work()]() mutable { done(std::move(result)); };
                    }});
  }

  // For work whose outcome does not matter.
  template <typename Work>
  void OnDisk(int lane, Work work) {
    jobs.push_back({lane, [work = std::move(work)]() -> Completion {
                      work();
                      return [] {};
                    }});
  }

  // Returns the event to fill in, which is valid until the next call.
  proto::Event& Emit(proto::Event::Kind kind) {
    auto& event = std::get<proto::Event>(log.emplace_back(proto::Event()));
    event.set_event(kind);
    ++events_emitted;
    return event;
  }

  void Note(std::string line) { log.emplace_back(std::move(line)); }

  using LogEntry = std::variant<std::string, proto::Event>;

  std::vector<std::variant<Dial, Send>> network;
  std::vector<DiskJob> jobs;
  std::vector<LogEntry> log;
  uint64_t events_emitted = 0;  // Ever.
};

// Protocol logic, with no I/O and no threads: inputs come with the time, and actions go into the
// outbox. The same classes run over ZeroMQ and in the simulator.
class Machine {
 public:
  Machine(const Machine&) = delete;
  Machine& operator=(const Machine&) = delete;
  virtual ~Machine() = default;

  void Receive(Time monotonic, Incoming incoming) {
    clock_.Observe(monotonic);
    OnIncoming(std::move(incoming));
    Advance();
  }

  // At least once a beat. A longer gap is taken for a pause of this process.
  void Tick(Time monotonic) {
    clock_.Observe(monotonic);
    OnTick();
    Advance();
  }

  void Complete(Time monotonic, const Completion& completion) {
    clock_.Observe(monotonic);
    completion();
    Advance();
  }

  Outbox& outbox() { return outbox_; }
  const Timing& timing() const { return timing_; }

 protected:
  explicit Machine(const proto::FaultSettings& faults)
      : timing_(faults), clock_(2 * timing_.beat) {}

  Time now() const { return clock_.now(); }

  virtual void OnIncoming(Incoming incoming) = 0;
  virtual void OnTick() = 0;
  // After every input: does whatever the new state allows.
  virtual void Advance() {}

 private:
  Timing timing_;
  RunningClock clock_;
  Outbox outbox_;
};

}  // namespace pawl

#endif  // PAWL_COMMON_PROTOCOL_MACHINE_H_
