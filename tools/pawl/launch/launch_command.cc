
#include "common/base/strings.h"
#include "common/job/paths.h"
#include "common/job/text.h"
#include "common/program/program.h"
#include "common/run_folder/run_folder.h"
#include "common/transport/transport.h"
#include "tools/pawl/command/commands.h"
#include "tools/pawl/command/terminal.h"
#include "tools/pawl/launch/kubernetes.h"
#include "tools/pawl/launch/slurm.h"

namespace pawl {
namespace {

constexpr std::string_view kLaunchUsage = R"(Usage:
  pawl launch slurm JOB [section.key=value ...]       print a batch script for sbatch
  pawl launch kubernetes JOB [section.key=value ...]  print manifests for kubectl apply

The job's [launch] section says what each shard and worker needs. Nothing is submitted.)";

Result<std::string> PrintForSlurm(const launch::Request& request) {
  PAWL_ASSIGN_OR_RETURN(const Path program, OwnProgram());
  PAWL_ASSIGN_OR_RETURN(const Path folder, AbsolutePath("."));
  return launch::SlurmScript(request, program, folder);
}

Result<std::string> PrintForKubernetes(const launch::Request& request) {
  const proto::Job& job = request.job.settings;
  Result<std::string> secret = fmt::format("{:016x}{:016x}{:016x}{:016x}", NewIncarnation(),
                                           NewIncarnation(), NewIncarnation(), NewIncarnation());
  if (job.cluster().has_secret_file()) secret = ReadSecret(job);
  if (!secret.ok()) return request.job.Pinpoint(secret.status());
  PAWL_ASSIGN_OR_RETURN(const launch::Manifests manifests,
                        launch::KubernetesManifests(request, *secret));
  for (const std::string& warning : manifests.warnings) {
    PrintNote("warning: " + warning);
  }
  return manifests.yaml;
}

Status Launch(const std::vector<std::string>& arguments) {
  PAWL_ASSIGN_OR_RETURN(const auto words, ParseFlags(arguments, {}, kLaunchUsage));
  if (words.empty()) return Status::BadInput("expected slurm or kubernetes; try --help");
  const bool slurm = words[0] == "slurm";
  if (!slurm && words[0] != "kubernetes") {
    return Status::BadInput(
        fmt::format("unknown scheduler '{}'; expected slurm or kubernetes", Excerpt(words[0])));
  }
  if (words.size() < 2) return Status::BadInput("expected a job file; try --help");
  const JobSource source = {words[1], {words.begin() + 2, words.end()}};
  PAWL_ASSIGN_OR_RETURN(const std::string bytes, ReadJobBytes(source.file));
  PAWL_ASSIGN_OR_RETURN(const launch::Request request, launch::ReadRequest(bytes, source));
  PAWL_ASSIGN_OR_RETURN(const std::string text,
                        slurm ? PrintForSlurm(request) : PrintForKubernetes(request));
  return Print(text);
}

}  // namespace

int RunLaunchCommand(const std::vector<std::string>& arguments) {
  return ExitStatus(Launch(arguments));
}

}  // namespace pawl
