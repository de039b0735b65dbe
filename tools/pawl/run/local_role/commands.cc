#include "tools/pawl/run/local_role/commands.h"

#include <unistd.h>

#include <cstdlib>
#include <sstream>

#include "common/job/checks.h"
#include "common/job/worker_environment.h"
#include "common/program/program.h"

namespace pawl::run {
namespace {

Status CheckExecutable(const Path& path) {
  const std::string what = "cannot execute " + path.string();
  if (access(path.c_str(), X_OK) != 0) return SystemError(what, errno);
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored) ? SystemError(what, EISDIR) : Status();
}

// As a shell in `folder` would.
Result<Path> FindProgram(const std::string& name, const Path& folder) {
  if (name.find('/') != name.npos) {
    PAWL_RETURN_IF_ERROR(CheckExecutable(folder / name));
    return folder / name;
  }
  const char* search = std::getenv("PATH");
  std::istringstream entries(search != nullptr ? search : "/usr/bin:/bin");
  for (std::string entry; std::getline(entries, entry, ':');) {
    if (CheckExecutable(folder / entry / name).ok()) return folder / entry / name;
  }
  const bool is_local = access((folder / name).c_str(), F_OK) == 0;
  return Status::NotFound(
      fmt::format("cannot find {} in PATH{}", name,
                  is_local ? fmt::format("; for the file beside the job, write ./{}", name) : ""));
}

std::vector<std::string> InheritedEnvironment() {
  const std::string stale = fmt::format("{}=", kWorkerVariable);
  std::vector<std::string> variables;
  for (char** variable = environ; *variable != nullptr; ++variable) {
    if (!std::string_view(*variable).starts_with(stale)) variables.emplace_back(*variable);
  }
  return variables;
}

Result<Command> BuiltIn(const Path& program, const LoadedJob& job, const JobSource& source,
                        const std::string& flag, const std::string& value) {
  PAWL_RETURN_IF_ERROR(CheckExecutable(program).Within("ps_server and worker must be beside pawl"));
  Command command = {program, {program, "--job", job.file, flag, value}, InheritedEnvironment()};
  command.arguments.insert(command.arguments.end(), source.overrides.begin(),
                           source.overrides.end());
  return command;
}

Result<Command> WorkerCommand(const LoadedJob& job, const JobSource& source,
                              const std::string& name) {
  const auto& words = job.settings.cluster().worker_command();
  const Path folder = job.file.parent_path();
  const Result<Path> program = FindProgram(words[0], folder);
  if (!program.ok()) {
    return Status::BadInput(program.status().message()).Within(job.Where("cluster.worker_command"));
  }
  std::error_code error;
  const Path overrides_dir = std::filesystem::current_path(error);
  if (error) return SystemError("cannot find the current folder", error.value());
  const WorkerEnvironment told = {{job.file, source.overrides, overrides_dir}, name};
  Command command = {
      *program, {words.begin(), words.end()}, InheritedEnvironment(), folder, kExitBadInput};
  // Libraries would start a thread for each core in each worker, and round differently by host.
  // Python would hold back what it prints into a pipe, and lose it in a kill.
  // It would also give each process its own order for a set of strings, such as a list of labels.
  for (const char* variable : {"OMP_NUM_THREADS", "PYTHONUNBUFFERED", "PYTHONHASHSEED"}) {
    if (std::getenv(variable) == nullptr)
      command.environment.push_back(fmt::format("{}=1", variable));
  }
  command.environment.push_back(fmt::format("{}={}", kWorkerVariable, told.Encode()));
  return command;
}

void GiveGpu(const std::string& gpu, Command& command) {
  const std::string start = "CUDA_VISIBLE_DEVICES=";
  std::erase_if(command.environment,
                [&](const std::string& variable) { return variable.starts_with(start); });
  command.environment.push_back(start + gpu);
}

}  // namespace

Result<std::vector<Command>> MakeCommands(const LoadedJob& job, const JobSource& source,
                                          const LocalRole& role, const Path& programs) {
  const ChildList& child_list = role.child_list;
  const bool has_worker_command = !job.settings.cluster().worker_command().empty();
  if (child_list.workers > 0) PAWL_RETURN_IF_ERROR(CheckWorkersHaveAProgram(job));
  std::vector<Command> commands(child_list.size());
  // The workers first, so that the job's mistakes are named before the installation's.
  for (size_t i = child_list.size(); i-- > 0;) {
    if (child_list.IsShard(i)) {
      PAWL_ASSIGN_OR_RETURN(commands[i], BuiltIn(programs / "ps_server", job, source, "--shard",
                                                 std::to_string(child_list.ShardIndex(i))));
      std::vector<std::string>& arguments = commands[i].arguments;
      if (child_list.Replica(i) > 0)
        arguments.push_back(fmt::format("--replica={}", child_list.Replica(i)));
      arguments.insert(arguments.end(), role.shard_flags.begin(), role.shard_flags.end());
      continue;
    }
    if (has_worker_command) {
      PAWL_ASSIGN_OR_RETURN(commands[i], WorkerCommand(job, source, child_list.Name(i)));
    } else {
      PAWL_ASSIGN_OR_RETURN(
          commands[i], BuiltIn(programs / "worker", job, source, "--name", child_list.Name(i)));
    }
    if (!role.gpus.empty())
      GiveGpu(role.gpus[(i - child_list.shards) % role.gpus.size()], commands[i]);
  }
  return commands;
}

}  // namespace pawl::run
