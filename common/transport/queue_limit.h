#ifndef PAWL_COMMON_TRANSPORT_QUEUE_LIMIT_H_
#define PAWL_COMMON_TRANSPORT_QUEUE_LIMIT_H_

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>

#include "common/base/clock.h"

namespace pawl {

// Decides when a connection gets a small buffer for sending. A step's pushes and pulls are bursts
// on connections that share links. On a slow link TCP lets each of them queue far more than the
// link holds, so some lose packets or fall behind, and the link idles while the last one finishes.
// Small buffers keep them level. A link that is fast or long needs large ones, and keeps them.
class QueueLimit {
 public:
  static constexpr int kBytes = 44 << 10;

  struct Sample {
    Time time;
    uint64_t bytes = 0;  // Moved so far, in both directions.
    uint32_t segment_bytes = 0;
    Duration round_trip{};
    Duration least_round_trip{};
  };

  // Returns whether the limit is now on, if that has changed.
  std::optional<bool> Take(const Sample& sample) {
    constexpr Duration kLongQueue = std::chrono::milliseconds(10);
    constexpr Duration kOthersQueue = std::chrono::milliseconds(60);
    constexpr uint32_t kLeastSegments = 5;
    constexpr Duration kSlack = std::chrono::milliseconds(1);
    if (const std::optional<Sample> last = std::exchange(last_, sample);
        last && sample.time > last->time) {
      const auto moved = static_cast<double>(sample.bytes - last->bytes);
      best_rate_ = std::max(best_rate_, moved / ToSeconds(sample.time - last->time));
    }
    queued_ = queued_ || sample.round_trip > sample.least_round_trip + kLongQueue;
    // A queue that the limit does not shorten is someone else's, and takes large buffers to cross.
    const bool crowded = on_ && sample.round_trip > sample.least_round_trip + kOthersQueue;
    if (!crowded) uncrowded_at_ = sample.time;
    given_up_ = given_up_ || sample.time - uncrowded_at_ > std::chrono::seconds(1);
    // So the limit leaves room for twice the best rate, and a link that gets faster lifts it.
    const bool enough = best_rate_ * ToSeconds(2 * sample.least_round_trip + kSlack) < kBytes;
    // With room for few segments, as on loopback, the peer would delay its acknowledgements.
    const bool on =
        queued_ && !given_up_ && enough && kLeastSegments * sample.segment_bytes <= kBytes;
    return std::exchange(on_, on) == on ? std::nullopt : std::optional(on);
  }

 private:
  std::optional<Sample> last_;
  double best_rate_ = 0;  // In bytes a second.
  bool queued_ = false;
  Time uncrowded_at_;
  bool given_up_ = false;
  bool on_ = false;
};

}  // namespace pawl

#endif  // PAWL_COMMON_TRANSPORT_QUEUE_LIMIT_H_
