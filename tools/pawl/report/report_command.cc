#include "common/program/program.h"
#include "common/run_folder/event_log.h"
#include "common/store/stores.h"
#include "ps/checkpoint/remote/stored_log.h"
#include "tools/pawl/command/commands.h"
#include "tools/pawl/command/flags.h"
#include "tools/pawl/command/output_file.h"
#include "tools/pawl/command/stored_run.h"
#include "tools/pawl/report/history.h"
#include "tools/pawl/report/page.h"

namespace pawl {
namespace {

constexpr std::string_view kReportUsage = R"(Usage: pawl report RUN_DIR --out FILE.html

Draws a run as one self-contained page: its loss, evaluations and speed, where a step's time goes,
and what happened to each process. It reads only RUN_DIR/events.jsonl, and the run may be live.
RUN_DIR may be the run's store.)";

// The page is for passing on, so it does not say where the folder is.
std::string FolderName(const Path& folder) {
  std::error_code ignored;
  const Path whole = std::filesystem::absolute(folder, ignored).lexically_normal();
  return (whole.has_filename() ? whole : whole.parent_path()).filename().string();
}

Result<report::LogReader> OpenLog(const Path& run_dir) {
  PAWL_ASSIGN_OR_RETURN(const std::optional<Path> store, AsStore(run_dir));
  if (!store) return report::LogReader::Open(EventsFile(run_dir));
  PAWL_ASSIGN_OR_RETURN(const std::string events, FetchEvents(RealStore(), *store));
  return report::LogReader::Of(*store, events);
}

Status Report(const std::vector<std::string>& arguments) {
  PAWL_ASSIGN_OR_RETURN(const auto operands, ParseFlags(arguments, {"out"}, kReportUsage));
  if (operands.size() != 1 || operands[0].empty() || FLAGS_out.empty()) {
    return Status::BadInput(
        fmt::format("pawl report takes one run folder and --out\n{}", kReportUsage));
  }
  const Path events = EventsFile(operands[0]);
  if (std::error_code missing; std::filesystem::equivalent(events, FLAGS_out, missing)) {
    return Status::BadInput(fmt::format("--out would replace the events in {}", events.string()));
  }
  PAWL_ASSIGN_OR_RETURN(const report::LogReader log, OpenLog(operands[0]));
  PAWL_ASSIGN_OR_RETURN(const report::History history, report::ReadHistory(log));
  const std::string page = report::DrawPage(FolderName(operands[0]), history);

  OutputFile output(FLAGS_out);
  PAWL_RETURN_IF_ERROR(output.Open());
  PAWL_RETURN_IF_ERROR(output.Write(page));
  return output.Commit();
}

}  // namespace

int RunReportCommand(const std::vector<std::string>& arguments) {
  return ExitStatus(Report(arguments));
}

}  // namespace pawl
