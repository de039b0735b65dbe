#ifndef PAWL_COMMON_PROGRAM_PROGRAM_H_
#define PAWL_COMMON_PROGRAM_PROGRAM_H_

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"

// What Pawl's programs share: flags, logging, signals and exit statuses.
namespace pawl {

inline constexpr int kExitFailed = 1;
inline constexpr int kExitBadInput = 2;
// sysexits.h's "try again": this process was put out of a run that may go on.
inline constexpr int kExitDismissed = 75;
inline constexpr int kExitSignalBase = 128;

// Sends glog to standard error, ignores SIGPIPE, and tunes malloc for large frames.
void InitProgram(const char* name);

// Ends the process without the static destructors, since a thread that waits for a disk or a store
// may still be inside a library.
[[noreturn]] void EndProgram(int status);

// Sets the gflags named in `flags` from "--name=value", "--name value" or, for a boolean, "--name",
// and returns the other arguments. Any other flag, or a repeated one, is kBadInput. On --help or
// --version it prints `usage` with those flags alone, or the version, and exits 0.
Result<std::vector<std::string>> ParseFlags(const std::vector<std::string>& arguments,
                                            const std::vector<std::string>& flags,
                                            std::string_view usage);

// From now on SIGINT and SIGTERM only interrupt waits.
void CatchStopSignals();
// The first one caught, or 0.
int StopSignal();

Result<std::filesystem::path> OwnProgram();

// To standard error, in one write. It never throws, even if that is closed or full.
void PrintNote(std::string_view line);

// Prints "error: message" for a failure, and returns the exit status that goes with it.
int ExitStatus(const Status& status);

}  // namespace pawl

#endif  // PAWL_COMMON_PROGRAM_PROGRAM_H_
