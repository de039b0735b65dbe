#include "tools/pawl/status/observe.h"

#include <sys/stat.h>

#include <fstream>
#include <thread>

#include "common/run_folder/event_log.h"
#include "common/run_folder/run_folder.h"
#include "common/run_folder/status_file.h"
#include "ps/checkpoint/format/names.h"
#include "ps/checkpoint/format/resolve.h"

namespace pawl::status {
namespace {

using Json = nlohmann::ordered_json;

bool HasCoordinator(const Path& run_dir) { return FolderLock::IsHeld(run_dir, kCoordinatorRole); }

// The event that ended the run, or null if it has started since.
Json FindEnding(const Path& run_dir) {
  constexpr std::streamoff kTailBytes = 256 << 10;
  std::ifstream file(EventsFile(run_dir), std::ios::ate);
  file.seekg(std::max<std::streamoff>(0, file.tellg() - kTailBytes));
  Json ending;
  for (std::string line; std::getline(file, line);) {
    if (line.find(R"("event":"run_)") == line.npos) continue;
    Json event = Json::parse(line, nullptr, /*allow_exceptions=*/false);
    if (!event.is_object()) continue;
    // A job that fails before it starts leaves a finished run finished.
    if (event["event"] == "run_failed" && ending.is_object() && ending["event"] == "run_finished")
      continue;
    ending = event["event"] == "run_started" ? Json() : std::move(event);
  }
  return ending;
}

Json DescribeCheckpoint(const Path& run_dir) {
  const Result<std::vector<Path>> folders = ListCheckpoints(RealFileSystem(), run_dir);
  struct stat facts = {};
  if (!folders.ok() || folders->empty() ||
      stat((folders->back() / kManifestName).c_str(), &facts) != 0)
    return {};
  return {{"step", ParseStepName(folders->back().filename().string()).value_or(0)},
          {"path", folders->back().string()},
          {"age_seconds", std::max(0.0, UnixSeconds() - static_cast<double>(facts.st_mtime))}};
}

// Waits for `latest` to change, since the clocks of two hosts need not agree. Locks may not reach
// across hosts either, so it waits even if nobody seems to hold one.
bool AwaitChange(const Path& run_dir, std::optional<Json>& latest) {
  for (const Time deadline = Now() + kSignOfLife; Now() < deadline;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(25));
    std::optional<Json> next = ReadStatusFile(run_dir);
    if (!next || next == latest) continue;
    if (std::exchange(latest, std::move(next))) return true;
  }
  return false;
}

}  // namespace

Result<Json> Observe(const Path& run_dir) {
  PAWL_RETURN_IF_ERROR(ListCheckpoints(RealFileSystem(), run_dir).status());
  if (!IsRunFolder(run_dir)) {
    return Status::BadInput(run_dir.string() +
                            " is not a run folder, or its run has not started yet");
  }
  std::optional<Json> latest = ReadStatusFile(run_dir);
  const bool over = !FindEnding(run_dir).is_null() && !HasCoordinator(run_dir);
  const bool changed = !over && AwaitChange(run_dir, latest);
  Json ending = FindEnding(run_dir);

  Json run = {{"state", "live"},
              {"time", nullptr},
              {"coordinator", nullptr},
              {"step", nullptr},
              {"total_steps", nullptr},
              {"loss", nullptr},
              {"steps_per_second", nullptr},
              {"seconds_left", nullptr},
              {"seconds_since_step", nullptr},
              {"waiting_for", nullptr},
              {"checkpoint", DescribeCheckpoint(run_dir)},
              {"digest", nullptr},
              {"cause", nullptr},
              {"tables", Json::array()},
              {"members", Json::array()},
              {"dismissed", Json::array()},
              {"metrics_url", nullptr}};
  if (latest) run.update(*latest);
  if (!ending.is_null()) {
    run["state"] = ending["event"].get<std::string>().substr(std::string_view("run_").size());
    run["members"] = Json::array();
    for (const char* key : {"time", "step", "digest", "cause"}) {
      if (ending.contains(key)) run[key] = ending[key];
    }
  } else if (!changed) {
    run["state"] = HasCoordinator(run_dir) ? "frozen" : "dead";
  }
  if (run["state"] != "live") {
    for (const char* key : {"steps_per_second", "seconds_since_step", "waiting_for", "metrics_url"})
      run[key] = nullptr;
  } else if (run["steps_per_second"] > 0 && run["total_steps"] > run["step"]) {
    const uint64_t left = run["total_steps"].get<uint64_t>() - run["step"].get<uint64_t>();
    run["seconds_left"] = static_cast<double>(left) / run["steps_per_second"].get<double>();
  }
  return run;
}

}  // namespace pawl::status
