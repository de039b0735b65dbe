#include <cstdlib>
#include <future>
#include <thread>

#include "common/base/json.h"
#include "common/os/url.h"
#include "common/program/program.h"
#include "common/store/stores.h"
#include "tools/pawl/command/commands.h"
#include "tools/pawl/command/flags.h"
#include "tools/pawl/command/stored_run.h"
#include "tools/pawl/command/terminal.h"
#include "tools/pawl/status/observe.h"

namespace pawl {
namespace {

constexpr std::string_view kStatusUsage = R"(Usage: pawl status RUN_DIR [--json]

Says within two seconds whether the run is live, frozen, dead, finished, stopped or failed, how far
it is, what each member does, and what it is waiting for. RUN_DIR may be the run's store.)";

Result<nlohmann::ordered_json> ObserveAny(const Path& run_dir) {
  PAWL_ASSIGN_OR_RETURN(const std::optional<Path> store, AsStore(run_dir));
  return store ? status::ObserveStore(RealStore(), *store) : status::Observe(run_dir);
}

Status PrintStatus(const std::vector<std::string>& arguments) {
  PAWL_ASSIGN_OR_RETURN(const auto words, ParseFlags(arguments, {"json"}, kStatusUsage));
  if (words.size() != 1) return Status::BadInput("expected one run folder; try --help");
  std::packaged_task observe([run_dir = words[0]] { return ObserveAny(run_dir); });
  auto observed = observe.get_future();
  std::thread(std::move(observe)).detach();
  // A call to a URL has deadlines of its own.
  if (!IsUrl(words[0]) && observed.wait_for(status::kSignOfLife + std::chrono::milliseconds(400)) ==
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
