#include "common/run_folder/status_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "common/base/hash.h"
#include "common/base/json.h"
#include "common/os/descriptor.h"
#include "common/run_folder/event_log.h"
#include "common/run_folder/run_files.h"
#include "common/transport/address.h"

namespace pawl {
namespace {

using nlohmann::ordered_json;

ordered_json ProcessesToJson(
    const google::protobuf::RepeatedPtrField<proto::RunStatus::Process>& processes) {
  ordered_json list = ordered_json::array();
  for (const proto::RunStatus::Process& process : processes) {
    list.push_back({{"name", process.name()},
                    {"role", process.has_shard() ? "shard" : "worker"},
                    {"pid", process.pid()},
                    {"host", process.host()},
                    {"state", process.state()},
                    {"for_seconds", process.for_seconds()}});
    if (process.has_detail()) list.back()["detail"] = process.detail();
  }
  return list;
}

}  // namespace

// A line of JSON, and a line with its hash. It is overwritten in place: that needs no room on a
// full disk, and NFS clients notice it sooner than a rename.
Status WriteStatusFile(const Path& run_dir, const proto::RunStatus& status,
                       const std::string& metrics_url) {
  const auto known = [](bool has, const auto& value) {
    return has ? ordered_json(value) : ordered_json();
  };
  const ordered_json json = {
      {"time", UnixSeconds()},
      {"coordinator", {{"pid", getpid()}, {"host", HostName()}}},
      {"step", status.step()},
      {"total_steps", known(status.total_steps() > 0, status.total_steps())},
      {"loss", known(status.has_loss(), status.loss())},
      {"steps_per_second", known(status.has_steps_per_second(), status.steps_per_second())},
      {"seconds_since_step", status.seconds_since_step()},
      {"waiting_for", status.waiting_for()},
      {"checkpoint_step", known(status.has_checkpoint_step(), status.checkpoint_step())},
      {"checkpoint_time",
       known(status.has_checkpoint_age_seconds(), UnixSeconds() - status.checkpoint_age_seconds())},
      {"tables", TablesToJson(status.tables())},
      {"members", ProcessesToJson(status.members())},
      {"dismissed", ProcessesToJson(status.dismissed())},
      {"metrics_url", known(!metrics_url.empty(), metrics_url)}};
  const std::string line = DumpJson(json);
  const Path path = run_dir / kStatusName;
  const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
  if (file.valid() && file.WriteAll(fmt::format("{}\n{}\n", line, ToHex(Hash(line))))) return {};
  return SystemError("cannot write " + path.string(), errno);
}

std::optional<ordered_json> ReadStatusFile(const Path& run_dir) {
  const Result<std::string> text = RealFileSystem().ReadFile(run_dir / kStatusName);
  return text.ok() ? ParseStatusFile(*text) : std::nullopt;
}

std::optional<ordered_json> ParseStatusFile(const std::string& text) {
  const size_t end = text.find('\n');
  if (end == std::string::npos) return std::nullopt;
  const std::string line = text.substr(0, end);
  if (text.substr(end + 1, 2 * kHashBytes) != ToHex(Hash(line))) return std::nullopt;
  ordered_json json = ordered_json::parse(line, nullptr, /*allow_exceptions=*/false);
  if (!json.is_object()) return std::nullopt;
  return json;
}

std::optional<double> StatusFileTime(const Path& run_dir) {
  std::optional<ordered_json> json = ReadStatusFile(run_dir);
  if (!json || !(*json)["time"].is_number()) return std::nullopt;
  return (*json)["time"].get<double>();
}

}  // namespace pawl
