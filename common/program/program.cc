#include "common/program/program.h"

#include <gflags/gflags.h>
#include <glog/logging.h>
#include <malloc.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <set>

#include "common/base/strings.h"

namespace pawl {
namespace {

std::atomic<int> first_stop_signal{0};

void OnStopSignal(int signal) {
  int none = 0;
  first_stop_signal.compare_exchange_strong(none, signal);
}

void PrintHelp(const std::vector<std::string>& flags, std::string_view usage) {
  fmt::print("{}\n", usage);
  if (!flags.empty()) fmt::print("\nFlags:\n");
  for (const std::string& flag : flags) {
    fmt::print("  --{:<12} {}\n", flag,
               gflags::GetCommandLineFlagInfoOrDie(flag.c_str()).description);
  }
}

}  // namespace

void InitProgram(const char* name) {
  FLAGS_logtostderr = true;
  FLAGS_log_prefix = false;
  google::InitGoogleLogging(name);
  std::signal(SIGPIPE, SIG_IGN);
  // ZeroMQ allocates each frame that it receives. By default glibc would map and unmap every large
  // one, and page faults would take most of a step.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 1 << 30);
}

void EndProgram(int status) {
  // Not every stream: a thread that waits for a full pipe holds the lock of standard error.
  std::fflush(stdout);
  std::quick_exit(status);
}

// gflags' own parser exits 1 on a bad flag or on --help, and accepts every library's flags.
Result<std::vector<std::string>> ParseFlags(const std::vector<std::string>& arguments,
                                            const std::vector<std::string>& flags,
                                            std::string_view usage) {
  std::vector<std::string> rest;
  std::set<std::string> seen;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::string& argument = arguments[i];
    if (argument == "--help" || argument == "-h") {
      PrintHelp(flags, usage);
      std::exit(0);
    }
    if (argument == "--version") {
      fmt::print("pawl {}\n", PAWL_VERSION);
      std::exit(0);
    }
    if (!argument.starts_with('-')) {
      rest.push_back(argument);
      continue;
    }
    const size_t equals = argument.find('=');
    const std::string flag = argument.substr(0, equals);
    const std::string name = flag.starts_with("--") ? flag.substr(2) : flag;
    if (std::ranges::find(flags, name) == flags.end()) {
      return Status::BadInput(fmt::format("unknown flag {}; try --help", flag));
    }
    if (!seen.insert(name).second) return Status::BadInput(fmt::format("{} is given twice", flag));
    std::string value = "true";
    if (equals != std::string::npos) {
      value = argument.substr(equals + 1);
    } else if (gflags::GetCommandLineFlagInfoOrDie(name.c_str()).type != "bool") {
      if (++i == arguments.size() || arguments[i].starts_with("--"))
        return Status::BadInput(fmt::format("{} needs a value", flag));
      value = arguments[i];
    }
    if (gflags::SetCommandLineOption(name.c_str(), value.c_str()).empty()) {
      return Status::BadInput(fmt::format("'{}' is not a valid value for {}", value, flag));
    }
  }
  return rest;
}

void CatchStopSignals() {
  struct sigaction action = {};
  action.sa_handler = OnStopSignal;
  action.sa_flags = SA_RESTART;  // poll() is interrupted all the same.
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
}

int StopSignal() { return first_stop_signal; }

Result<std::filesystem::path> OwnProgram() {
  std::error_code error;
  std::filesystem::path program = std::filesystem::read_symlink("/proc/self/exe", error);
  if (error) return SystemError("cannot read /proc/self/exe", error.value());
  return program;
}

void PrintNote(std::string_view line) {
  std::fputs((Printable(line, "\t\n") + '\n').c_str(), stderr);
}

int ExitStatus(const Status& status) {
  if (status.ok()) return 0;
  PrintNote("error: " + status.message());
  if (status.code() == Status::Code::kBadInput) return kExitBadInput;
  return status.code() == Status::Code::kDismissed ? kExitDismissed : kExitFailed;
}

}  // namespace pawl
