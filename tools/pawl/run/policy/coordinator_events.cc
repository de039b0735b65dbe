#include "tools/pawl/run/policy/coordinator_events.h"

#include "common/run_folder/event_log.h"

namespace pawl::run {

uint64_t CoordinatorEvents::EndOfLog(const Path& run_dir) {
  std::error_code error;
  const uint64_t size = std::filesystem::file_size(EventsFile(run_dir), error);
  return error ? 0 : size;
}

CoordinatorEvents CoordinatorEvents::Read(const Path& run_dir, uint64_t from) {
  CoordinatorEvents events;
  if (EndOfLog(run_dir) <= from) return events;
  using proto::Event;
  ReadEvents(run_dir, from, [&](const Event& event) {
    const Event::Kind kind = event.event();
    if (kind == Event::CHECKPOINT || kind == Event::RESUMED || kind == Event::FAILED_OVER) {
      events.has_checkpoint = true;
    } else if ((kind == Event::SHARD_LOST || kind == Event::SHARD_JOINED) && event.has_shard() &&
               event.shard() == 0 && event.replica() == 0) {
      events.reported_own_loss = kind == Event::SHARD_LOST;
    } else if (kind == Event::RUN_FAILED) {
      events.reported_failure = event.cause();
    }
  });
  return events;
}

}  // namespace pawl::run
