#include "ps/server/shortage_watch.h"

#include <glog/logging.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <exception>
#include <mutex>
#include <new>
#include <system_error>

#include "common/base/strings.h"
#include "common/program/program.h"

namespace pawl {
namespace {

// A burst of connections passes sooner. At the default timeouts this comes before any deadline that
// would blame the network.
constexpr int kLooksOfShortage = 10;

// What the last line needs. By then nothing can be allocated.
uint32_t own_shard = 0;
std::mutex tables_mutex;
std::array<char, 1024> tables_note = {};
std::terminate_handler earlier_terminate = nullptr;

[[noreturn]] void ExitFor(Shortage shortage) {
  // Never unlocked: a second thread that fails waits here for the exit.
  tables_mutex.lock();
  const bool with_tables = shortage == Shortage::kMemory && tables_note[0] != '\0';
  std::array<char, 2048> line;
  const auto end =
      fmt::format_to_n(line.data(), line.size(), "error: shard {} ran out of {}; {}{}{}\n",
                       own_shard, NameOf(shortage), RemedyFor(shortage), with_tables ? "; " : "",
                       with_tables ? tables_note.data() : "");
  std::ignore = write(STDERR_FILENO, line.data(), end.out - line.data());
  _exit(kExitDismissed);
}

// For a failure that does not say what it lacked. A thread needs memory too.
void ExitIfShort() {
  if (LacksDescriptors()) ExitFor(Shortage::kDescriptors);
  if (LacksMemory()) ExitFor(Shortage::kMemory);
  if (LacksThreads()) ExitFor(Shortage::kThreads);
}

// A shard close to its limit is well for as long as malloc can reuse what was freed.
bool LacksRoomForAFrame() {
  if (!LacksMemory()) return false;
  void* volatile frame = std::malloc(2 << 20);
  const bool lacks = frame == nullptr;
  std::free(frame);
  return lacks;
}

void OnTerminate() {
  try {
    if (std::current_exception()) throw;
  } catch (const std::bad_alloc&) {
    ExitFor(Shortage::kMemory);
  } catch (const std::system_error& error) {
    if (error.code() == std::errc::resource_unavailable_try_again) {
      ExitFor(LacksMemory() ? Shortage::kMemory : Shortage::kThreads);
    }
  } catch (...) {  // NOLINT(bugprone-empty-catch): the earlier handler describes it.
  }
  earlier_terminate();
}

void OnAbort(int signal) {
  alarm(5);  // The abort may have come with a lock held that starting a thread needs.
  ExitIfShort();
  raise(signal);
}

}  // namespace

void ExplainFatalShortages(uint32_t shard) {
  own_shard = shard;
  earlier_terminate = std::set_terminate(OnTerminate);
  struct sigaction action = {};
  action.sa_handler = OnAbort;
  action.sa_flags = SA_RESETHAND;
  sigaction(SIGABRT, &action, nullptr);
}

bool ShortageWatch::Turn(Shell& shell) {
  try {
    const bool ticked = shell.Turn();
    if (ticked && Now() >= next_look_) Look();
    return ticked;
  } catch (const std::bad_alloc&) {
    NoteTables();
    ExitFor(Shortage::kMemory);
  }
}

void ShortageWatch::Look() {
  next_look_ = Now() + shard_.timing().beat;
  NoteTables();
  const bool descriptors = LacksDescriptors();
  short_looks_ = descriptors || LacksRoomForAFrame() ? short_looks_ + 1 : 0;
  if (short_looks_ < kLooksOfShortage) return;
  ExitFor(descriptors ? Shortage::kDescriptors : Shortage::kMemory);
}

void ShortageWatch::NoteTables() {
  if (shard_.parameters() == nullptr) return;
  const Tables& tables = shard_.parameters()->tables();
  const uint64_t bytes = tables.Bytes();
  if (bytes == 0) return;
  const std::string note = Printable(tables.DescribeGrowth());
  {
    const std::lock_guard lock(tables_mutex);
    tables_note[note.copy(tables_note.data(), tables_note.size() - 1)] = '\0';
  }
  if (bytes < next_told_bytes_) return;
  next_told_bytes_ = 2 * bytes;
  LOG(INFO) << "shard " << own_shard << ": " << note;
}

}  // namespace pawl
