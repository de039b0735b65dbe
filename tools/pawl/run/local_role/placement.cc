#include "tools/pawl/run/local_role/placement.h"

#include <unistd.h>

#include <nlohmann/json.hpp>
#include <sstream>

#include "common/base/strings.h"

namespace pawl::run {
namespace {

constexpr std::string_view kSlurmVariable = "SLURM_PROCID";
constexpr std::string_view kTensorFlowVariable = "TF_CONFIG";

// Empty if there is no such key.
Result<std::string> TaskIndexText(const std::string& config) {
  const auto json = nlohmann::json::parse(config, nullptr, /*allow_exceptions=*/false);
  if (!json.is_object()) return Status::BadInput("TF_CONFIG is not a JSON object");
  if (!json.contains("task") || !json["task"].contains("index")) return std::string();
  const nlohmann::json& index = json["task"]["index"];
  if (index.is_structured()) return Status::BadInput("TF_CONFIG's task.index is not a number");
  return index.is_string() ? index.get<std::string>() : index.dump();
}

}  // namespace

Result<std::optional<uint32_t>> IndexFromScheduler(const Environment& environment) {
  // In a Slurm allocation, mpirun's ranks inherit the SLURM_PROCID of whatever started them.
  const char* rank = environment("OMPI_COMM_WORLD_RANK");
  const bool under_mpirun = rank != nullptr && *rank != '\0';
  std::optional<uint32_t> agreed;
  std::string agreed_source;
  for (const char* variable :
       {"SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "JOB_COMPLETION_INDEX", "TF_CONFIG"}) {
    if (under_mpirun && variable == kSlurmVariable) continue;
    const char* value = environment(variable);
    std::string text = value != nullptr ? value : "";
    std::string source = variable;
    if (!text.empty() && variable == kTensorFlowVariable) {
      PAWL_ASSIGN_OR_RETURN(text, TaskIndexText(text));
      source += "'s task.index";
    }
    if (text.empty()) continue;
    const std::optional<uint32_t> index = ParseNumber<uint32_t>(text);
    if (!index) {
      return Status::BadInput(fmt::format("{} is '{}', which is not an index", source, text));
    }
    if (agreed && agreed != index) {
      return Status::BadInput(fmt::format("{} is {}, but {} is {}; choose with --index",
                                          agreed_source, *agreed, source, *index));
    }
    agreed = index;
    agreed_source = source;
  }
  return agreed;
}

std::vector<std::string> VisibleGpus(const Environment& environment, const Path& devices) {
  std::vector<std::string> gpus;
  if (const char* inherited = environment("CUDA_VISIBLE_DEVICES")) {
    std::istringstream entries(inherited);
    // Like CUDA, this stops at the first entry that names no GPU, such as -1.
    for (std::string entry; std::getline(entries >> std::ws, entry, ',');) {
      entry.erase(entry.find_last_not_of(' ') + 1);
      if (!ParseNumber<uint32_t>(entry) && !entry.starts_with("GPU-") && !entry.starts_with("MIG-"))
        break;
      gpus.push_back(entry);
    }
    return gpus;
  }
  // CUDA numbers those that it may open from 0, whatever their files are called.
  constexpr std::string_view kPrefix = "nvidia";
  std::error_code error;
  for (std::filesystem::directory_iterator file(devices, error), end; !error && file != end;
       file.increment(error)) {
    const std::string name = file->path().filename();
    if (name.starts_with(kPrefix) && ParseNumber<uint32_t>(name.substr(kPrefix.size())) &&
        access(file->path().c_str(), R_OK | W_OK) == 0) {
      gpus.push_back(std::to_string(gpus.size()));
    }
  }
  return gpus;
}

}  // namespace pawl::run
