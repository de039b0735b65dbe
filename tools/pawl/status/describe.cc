#include "tools/pawl/status/observe.h"

#include <algorithm>

#include "common/base/clock.h"
#include "common/run_folder/event_log.h"
#include "tools/pawl/command/terminal.h"

namespace pawl::status {
namespace {

using nlohmann::ordered_json;

std::string Text(const ordered_json& value) {
  return Printable(value.is_string() ? value.get<std::string>() : value.dump());
}

std::string Elapsed(const ordered_json& seconds) { return FormatDuration(FromSeconds(seconds)); }

std::string Headline(const ordered_json& run) {
  const ordered_json& state = run["state"];
  if (state == "live")
    return fmt::format("The run is live, and waiting for {}.", Text(run["waiting_for"]));
  const std::string ago =
      run["time"].is_null()
          ? ""
          : fmt::format(" {} ago", Elapsed(UnixSeconds() - run["time"].get<double>()));
  if (state == "finished")
    return fmt::format("The run finished{}, with digest {}.", ago, Text(run["digest"]));
  if (state == "stopped")
    return fmt::format("The run was stopped{}; the same command resumes it.", ago);
  if (state == "failed") return fmt::format("The run failed{}: {}", ago, Text(run["cause"]));
  const ordered_json& last = run["coordinator"];
  const std::string who = last.is_null() ? ""
                                         : fmt::format(" (pid {} on {}, last heard of{})",
                                                       Text(last["pid"]), Text(last["host"]), ago);
  if (state == "frozen") {
    return fmt::format(
        "The run is frozen: shard 0{} is there, but it or the run folder's disk is stuck.", who);
  }
  return fmt::format(
      "The run is dead: shard 0{} is not running, and did not end the run. Starting it again "
      "resumes.",
      who);
}

std::string Figures(const ordered_json& run) {
  std::vector<std::vector<std::string>> rows;
  if (!run["step"].is_null()) {
    rows.push_back(
        {"step", Text(run["step"]) +
                     (run["total_steps"].is_null() ? "" : " of " + Text(run["total_steps"]))});
  }
  if (!run["loss"].is_null())
    rows.push_back({"loss", fmt::format("{:.4g}", run["loss"].get<double>())});
  if (!run["steps_per_second"].is_null()) {
    const double speed = run["steps_per_second"];
    const bool still = run["seconds_since_step"] > std::max(1.0, 3 / speed);
    rows.push_back(
        {"speed",
         fmt::format("{:.{}f} steps/s{}", speed, speed < 10 ? 2 : 0,
                     still ? ", but no step for " + Elapsed(run["seconds_since_step"]) : "")});
  }
  if (!run["seconds_left"].is_null()) rows.push_back({"time left", Elapsed(run["seconds_left"])});
  const ordered_json& saved = run["checkpoint"];
  rows.push_back(
      {"checkpoint", saved.is_null()
                         ? "none yet"
                         : fmt::format("step {}{}", Text(saved["step"]),
                                       saved["age_seconds"].is_null()
                                           ? ""
                                           : ", " + Elapsed(saved["age_seconds"]) + " ago")});
  if (!run["metrics_url"].is_null()) rows.push_back({"metrics", Text(run["metrics_url"])});
  return FormatTable(rows);
}

std::string TableSizes(const ordered_json& tables) {
  if (tables.empty()) return {};
  std::vector<std::vector<std::string>> rows = {{"table", "rows", "size"}};
  for (const ordered_json& table : tables)
    rows.push_back({Text(table["name"]), Text(table["rows"]), FormatBytes(table["bytes"])});
  return '\n' + FormatTable(rows);
}

std::string Processes(const ordered_json& processes, std::vector<std::string> heading) {
  if (processes.empty()) return {};
  std::vector<std::vector<std::string>> rows = {std::move(heading)};
  for (const ordered_json& process : processes) {
    rows.push_back({Text(process["name"]), Text(process["state"]), Elapsed(process["for_seconds"]),
                    Text(process["pid"]), Text(process["host"])});
  }
  return '\n' + FormatTable(rows);
}

}  // namespace

std::string Describe(const ordered_json& run) {
  constexpr ptrdiff_t kDismissalsShown = 8;
  const ordered_json& all = run["dismissed"];
  const ordered_json dismissed(all.end() - std::min<ptrdiff_t>(kDismissalsShown, std::ssize(all)),
                               all.end());
  ordered_json members = run["members"];
  std::sort(members.begin(), members.end(), [](const ordered_json& a, const ordered_json& b) {
    const auto key = [](const ordered_json& member) {
      return std::tuple(Text(member["role"]), Text(member["name"]).size(), Text(member["name"]));
    };
    return key(a) < key(b);
  });
  return Headline(run) + "\n\n" + Figures(run) + TableSizes(run["tables"]) +
         Processes(members, {"member", run["state"] == "live" ? "state" : "last state", "for",
                             "pid", "host"}) +
         Processes(dismissed, {"put out", "reason", "ago", "pid", "host"});
}

}  // namespace pawl::status
