#ifndef PAWL_PS_SERVER_SHORTAGE_WATCH_H_
#define PAWL_PS_SERVER_SHORTAGE_WATCH_H_

#include <cstdint>

#include "common/os/shortage.h"
#include "common/shell/shell.h"
#include "ps/shard/shard.h"

// A shard that runs out of memory, threads or descriptors ends with a line that names the cause and
// the remedy. Its exit status is kExitDismissed, since a replacement may fare better.
namespace pawl {

// From now on that holds for an exception that nothing catches, and for ZeroMQ's abort().
void ExplainFatalShortages(uint32_t shard);

// Finds the shortages that nothing reports: ZeroMQ drops a frame that it has no memory for, and
// tries for ever to accept a connection that it has no descriptor for. It also logs the growth of
// the tables, because a shard that the kernel kills has no last words.
class ShortageWatch {
 public:
  // `shard` outlives it.
  explicit ShortageWatch(const Shard& shard) : shard_(shard) {}

  // Shell::Turn, with a look after each beat.
  bool Turn(Shell& shell);

 private:
  void Look();
  void NoteTables();

  const Shard& shard_;
  Time next_look_;
  int short_looks_ = 0;  // In a row.
  uint64_t next_told_bytes_ = 64 << 20;
};

}  // namespace pawl

#endif  // PAWL_PS_SERVER_SHORTAGE_WATCH_H_
