// The `pawl` command.

#include <string>
#include <vector>

#include "common/program/program.h"
#include "tools/ckpt/ckpt_command.h"
#include "tools/predict/predict_command.h"
#include "tools/report/report_command.h"
#include "tools/run/run_command.h"
#include "tools/status/status_command.h"

namespace pawl {
namespace {

constexpr std::string_view kUsage = R"(Usage:
  pawl run JOB [section.key=value ...]      start or resume a run on this host, and supervise it
  pawl report RUN_DIR --out FILE.html       draw a run as one page
  pawl predict CKPT --data FILE --out FILE  apply a built-in model to new samples
  pawl ckpt list|show|verify|diff|export    inspect checkpoints

Each command takes --help.)";

int Main(const std::vector<std::string>& arguments) {
  if (arguments.empty()) {
    return ExitStatus(
        Status::BadInput("expected a command, run, report, predict or ckpt; try --help"));
  }
  const std::string& command = arguments.front();
  const std::vector<std::string> rest(arguments.begin() + 1, arguments.end());
  if (command == "run") return RunRunCommand(rest);
  if (command == "report") return RunReportCommand(rest);
  if (command == "status") return RunStatusCommand(rest);
  if (command == "predict") return RunPredictCommand(rest);
  if (command == "ckpt") return RunCkptCommand(rest);
  if (const auto parsed = ParseFlags({command}, {}, kUsage); !parsed.ok()) {
    return ExitStatus(parsed.status());
  }
  return ExitStatus(Status::BadInput(
      fmt::format("unknown command '{}'; expected run, report, predict or ckpt", command)));
}

}  // namespace
}  // namespace pawl

int main(int argc, char** argv) {
  pawl::InitProgram(argv[0]);
  return pawl::Main({argv + 1, argv + argc});
}
