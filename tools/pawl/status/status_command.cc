#include <cstdlib>
#include <future>
#include <thread>

#include "common/base/json.h"
#include "common/program/program.h"
#include "tools/pawl/command/commands.h"
#include "tools/pawl/command/flags.h"
#include "tools/pawl/command/terminal.h"
#include "tools/pawl/status/observe.h"

namespace pawl {
namespace {

constexpr std::string_view kStatusUsage = R"(Usage: pawl status RUN_DIR [--json]

Says within two seconds whether the run is live, frozen, dead, finished, stopped or failed, how far
it is, what each member does, and what it is waiting for.)";

Status PrintStatus(const std::vector<std::string>& arguments) {
  PAWL_ASSIGN_OR_RETURN(const auto words, ParseFlags(arguments, {"json"}, kStatusUsage));
  if (words.size() != 1) return Status::BadInput("expected one run folder; try --help");
  std::packaged_task observe([run_dir = words[0]] { return status::Observe(run_dir); });
  auto observed = observe.get_future();
  std::thread(std::move(observe)).detach();
  if (observed.wait_for(status::kSignOfLife + std::chrono::milliseconds(400)) ==
      std::future_status::timeout) {
    std::_Exit(ExitStatus(Status::Failed("the disk of " + words[0] + " does not answer")));
  }
  PAWL_ASSIGN_OR_RETURN(const nlohmann::ordered_json run, observed.get());
  const std::string text = FLAGS_json ? DumpJson(run, 2) + '\n' : status::Describe(run);
  return Print(text);
}

}  // namespace

int RunStatusCommand(const std::vector<std::string>& arguments) {
  return ExitStatus(PrintStatus(arguments));
}

}  // namespace pawl
