#include "tools/pawl/status/observe.h"

#include <sys/stat.h>

#include <fstream>
#include <sstream>
#include <thread>

#include "common/run_folder/event_log.h"
#include "common/run_folder/run_folder.h"
#include "common/run_folder/run_record.h"
#include "common/run_folder/status_file.h"
#include "common/store/stores.h"
#include "ps/checkpoint/format/names.h"
#include "ps/checkpoint/format/resolve.h"
#include "ps/checkpoint/remote/store_router.h"
#include "ps/checkpoint/remote/stored_log.h"

namespace pawl::status {
namespace {

using Json = nlohmann::ordered_json;

bool HasCoordinator(const Path& run_dir) { return FolderLock::IsHeld(run_dir, kCoordinatorRole); }

constexpr std::streamoff kTailBytes = 256 << 10;

// What is known of a run.
struct Signs {
  std::optional<Json> status;
  Json ending;  // Null unless it has ended.
  Json checkpoint;
  std::string_view state;  // If it has not.
};

// The event that ended the run, or null if it has started since.
Json EndingIn(std::istream& events) {
  Json ending;
  for (std::string line; std::getline(events, line);) {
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

Json FindEnding(const Path& run_dir) {
  std::ifstream file(EventsFile(run_dir), std::ios::ate);
  file.seekg(std::max<std::streamoff>(0, file.tellg() - kTailBytes));
  return EndingIn(file);
}

// As the coordinator last saw it, which needs no call to the store.
Json DescribeStoredCheckpoint(const Path& store, const std::optional<Json>& status) {
  const Json step = status ? status->value("checkpoint_step", Json()) : Json();
  if (!step.is_number_unsigned()) return {};
  const Json time = status->value("checkpoint_time", Json());
  return {{"step", step},
          {"path", (store / kCheckpointsName / StepName(step)).string()},
          {"age_seconds",
           time.is_number() ? Json(std::max(0.0, UnixSeconds() - time.get<double>())) : Json()}};
}

Json DescribeCheckpoint(const Path& run_dir, const std::optional<Json>& status) {
  if (const auto store = ReadStoreName(RealFileSystem(), run_dir); store.ok())
    return DescribeStoredCheckpoint(*store, status);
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

Json Summarize(Signs signs) {
  Json& ending = signs.ending;
  Json run = {{"state", signs.state},
              {"time", nullptr},
              {"coordinator", nullptr},
              {"step", nullptr},
              {"total_steps", nullptr},
              {"loss", nullptr},
              {"steps_per_second", nullptr},
              {"seconds_left", nullptr},
              {"seconds_since_step", nullptr},
              {"waiting_for", nullptr},
              {"checkpoint", signs.checkpoint},
              {"digest", nullptr},
              {"cause", nullptr},
              {"tables", Json::array()},
              {"members", Json::array()},
              {"dismissed", Json::array()},
              {"metrics_url", nullptr}};
  if (signs.status) run.update(*signs.status);
  for (const char* key : {"checkpoint_step", "checkpoint_time"}) run.erase(key);
  if (!ending.is_null()) {
    run["state"] = ending["event"].get<std::string>().substr(std::string_view("run_").size());
    run["members"] = Json::array();
    for (const char* key : {"time", "step", "digest", "cause"}) {
      if (ending.contains(key)) run[key] = ending[key];
    }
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

}  // namespace

Result<Json> Observe(const Path& run_dir) {
  if (!ReadStoreName(RealFileSystem(), run_dir).ok())
    PAWL_RETURN_IF_ERROR(ListCheckpoints(RealFileSystem(), run_dir).status());
  if (!IsRunFolder(run_dir)) {
    return Status::BadInput(run_dir.string() +
                            " is not a run folder, or its run has not started yet");
  }
  std::optional<Json> latest = ReadStatusFile(run_dir);
  const bool over = !FindEnding(run_dir).is_null() && !HasCoordinator(run_dir);
  const bool changed = !over && AwaitChange(run_dir, latest);
  return Summarize({latest, FindEnding(run_dir), DescribeCheckpoint(run_dir, latest),
                    changed                   ? "live"
                    : HasCoordinator(run_dir) ? "frozen"
                                              : "dead"});
}

Result<Json> ObserveStore(Store& store, const Path& root) {
  PAWL_ASSIGN_OR_RETURN(const std::string tail, FetchEvents(store, root, kTailBytes));
  std::istringstream events(tail);
  Signs signs = {.ending = EndingIn(events), .state = "dead"};
  const Result<Store::Object> object = store.Stat(root / kStatusName);
  if (object.status().code() != Status::Code::kNotFound) {
    PAWL_RETURN_IF_ERROR(object.status());
    // If it is replaced between the two calls, the figures may be missing this once.
    const Result<std::string> text = GetBytes(store, root / kStatusName, object->bytes);
    if (text.ok()) signs.status = ParseStatusFile(*text);
    if (UnixSeconds() - static_cast<double>(object->modified_s) < 3 * ToSeconds(kStoreReportPeriod))
      signs.state = "live";
  }
  PAWL_ASSIGN_OR_RETURN(const std::vector<Path> saved, ListCheckpoints(AnyStorage(), root));
  signs.checkpoint = DescribeStoredCheckpoint(root, signs.status);
  // The status is up to a period behind, and a run that was copied has none.
  if (!saved.empty() &&
      (signs.checkpoint.is_null() || signs.checkpoint["path"] != saved.back().string())) {
    signs.checkpoint = DescribeStoredCheckpoint(
        root,
        Json{{"checkpoint_step", ParseStepName(saved.back().filename().string()).value_or(0)}});
  }
  return Summarize(std::move(signs));
}

}  // namespace pawl::status
