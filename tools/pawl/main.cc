// The `pawl` command.

#include <string>
#include <utility>
#include <vector>

#include "common/program/program.h"
#include "tools/pawl/command/commands.h"

namespace pawl {
namespace {

constexpr std::string_view kUsage = R"(Usage:
  pawl run JOB [section.key=value ...]      start or resume a run on this host, and supervise it
  pawl run JOB --role shard|worker          supervise this host's part of a run that spans hosts
  pawl status RUN_DIR [--json]              step, speed, members, and what the run is waiting for
  pawl report RUN_DIR --out FILE.html       draw a run as one page
  pawl launch slurm|kubernetes JOB          print a batch script, or manifests
  pawl predict CKPT --data FILE --out FILE  apply a built-in model to new samples
  pawl eval CKPT --data FILE [--json]       measure it on labelled ones
  pawl ckpt COMMAND ...                     list, show, verify, diff, export or copy checkpoints

Each command takes --help.)";

constexpr std::pair<std::string_view, int (*)(const std::vector<std::string>&)> kCommands[] = {
    {"run", RunRunCommand},       {"status", RunStatusCommand},   {"report", RunReportCommand},
    {"launch", RunLaunchCommand}, {"predict", RunPredictCommand}, {"eval", RunEvalCommand},
    {"ckpt", RunCkptCommand}};

int Main(const std::vector<std::string>& arguments) {
  if (arguments.empty()) return ExitStatus(Status::BadInput("expected a command; try --help"));
  const std::string& command = arguments.front();
  for (const auto& [name, run] : kCommands) {
    if (command == name) return run({arguments.begin() + 1, arguments.end()});
  }
  if (const auto parsed = ParseFlags({command}, {}, kUsage); !parsed.ok()) {
    return ExitStatus(parsed.status());
  }
  return ExitStatus(Status::BadInput(fmt::format("unknown command '{}'; try --help", command)));
}

}  // namespace
}  // namespace pawl

int main(int argc, char** argv) {
  pawl::InitProgram(argv[0]);
  pawl::EndProgram(pawl::Main({argv + 1, argv + argc}));
}
