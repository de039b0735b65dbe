#include "tools/pawl/launch/slurm.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <vector>

#include "common/base/strings.h"
#include "tools/pawl/launch/quoting.h"

namespace pawl::launch {
namespace {

// All that depends on the job.
constexpr std::string_view kScriptHead = R"sh(#!/usr/bin/env bash
# Printed by 'pawl launch slurm'. This job holds the shards, and submits a job for each worker.
#   sbatch SCRIPT       starts or resumes the run
#   bash SCRIPT add N   adds N workers to it
{directives}
folder={folder}
pawl_run=({command})
max_restarts={max_restarts}
shards={shards}
replicas={replicas}
workers={workers}
min_workers={min_workers}
workers_in_a_task={workers_in_a_task}
name={name}
worker_name={name}-worker
worker_options=({worker_options})
)sh";

constexpr std::string_view kScriptBody = R"sh(
# Passes a step's output on, but for the line with its supervisor's exit status, which sets verdict.
take_verdict() {
  local line
  while IFS= read -r line || { (($? > 128)) || [[ -n $line ]]; }; do
    if [[ $line =~ pawl-exit-status\ ([0-9]+)$ ]]; then
      verdict=${BASH_REMATCH[1]}
    else
      printf '%s\n' "$line"
    fi
  done
}

# run_task ROLE INDEX [FLAG ...]: runs a supervisor as a job step with step_options, and again if it
# is killed.
run_task() {
  local status verdict started stopping=0 restarts=0
  # srun exits 1 if any process of the step was killed for memory, even one that was replaced. So a
  # shell in the step tells how the supervisor itself ended.
  local tell='trap : HUP INT TERM; "$@"; status=$?; echo "pawl-exit-status $status"; exit "$status"'
  shopt -s lastpipe
  trap 'stopping=1' TERM
  cd "$folder" || return 2
  while true; do
    started=$SECONDS
    verdict=
    # Steps share all that the job has on their node. One that had its own would take whole cores,
    # and keep the next waiting for ever where a core has two threads.
    srun --nodes=1 --ntasks=1 --overlap --mem=0 --cpu-bind=none "${step_options[@]}" \
      --export=ALL --input=none --job-name="$1-$2" bash -c "$tell" "$1-$2" \
      "${pawl_run[@]}" --role "$1" --index "$2" "${@:3}" | take_verdict
    status=${verdict:-${PIPESTATUS[0]}}
    case $status in 0 | 2 | 129 | 130 | 143) return "$status" ;; esac
    [[ $verdict != 1 ]] || return 1
    ((stopping)) && return 143
    ((SECONDS - started < 600)) || restarts=0
    if ((restarts++ >= max_restarts)); then
      echo "error: the task of $1 $2 died with status $status, and has no restarts left" >&2
      return 1
    fi
    echo "the task of $1 $2 died with status $status; starting it again" >&2
    # With no verdict, srun itself may have failed, and would use up the restarts in an instant.
    [[ -n $verdict ]] || sleep 5
    ((stopping)) && return 143
  done
}

# finish STATUS. Slurm may not requeue a preempted job that exits within its grace time.
finish() {
  if (($1 == 143)); then
    local since
    since=$(SLURM_TIME_FORMAT=%s squeue --noheader --jobs="$job" --states=RUNNING --Format=PreemptTime)
    [[ $since != [0-9]* ]] || scontrol requeue "$job"
  fi
  exit "$1"
}

# list_steps JOB: those that srun has started, as JOB.STEP.
list_steps() {
  squeue --noheader --all --steps --user="$UID" --format=%i | grep "^$1\.[0-9]"
}

# The shards may be waiting for more workers, for longer than a supervisor would wait for them.
await_shards() {
  local queue pause=1
  while [[ -n $shards_job && -z $(list_steps "$shards_job") ]]; do
    if queue=$(squeue --noheader --all --user="$UID" --format=%A); then
      grep -qx "$shards_job" <<<"$queue" || return
    fi
    ((pause > 1)) || echo "waiting for job $shards_job to start the shards" >&2
    sleep "$pause"
    ((pause >= 10)) || ((pause++))
  done
}

run_worker() {
  # SLURM_JOB_ID may name the whole array.
  job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID
  trap 'finish 143' TERM
  await_shards
  step_options=(${SLURM_CPUS_PER_TASK:+"--cpus-per-task=$SLURM_CPUS_PER_TASK"})
  run_task worker "$SLURM_ARRAY_TASK_ID" --workers "$workers_in_a_task"
  finish $?
}

# submit_workers COUNT SHARDS_JOB
submit_workers() (
  # What describes this job's allocation must not reach theirs.
  for variable in "${!SLURM_@}" CUDA_VISIBLE_DEVICES; do
    [[ $variable == SLURM_CONF* ]] || unset "$variable"
  done
  {
    echo '#!/usr/bin/env bash'
    printf '%s=%q\n' folder "$folder" max_restarts "$max_restarts" workers_in_a_task "$workers_in_a_task"
    printf 'shards_job=%q\n' "$2"
    printf 'pawl_run+=(%q)\n' "${pawl_run[@]}"
    declare -f take_verdict run_task finish list_steps await_shards run_worker
    echo run_worker
  } | sbatch "${worker_options[@]}" --job-name="$worker_name" --array="0-$(($1 - 1))"
)

# list_workers STATES: their indices.
list_workers() {
  squeue --noheader --all --array --user="$UID" --name="$worker_name" --states="$1" --format=%K
}

# The shards start after this, so that time in the queue does not count as time without progress.
await_workers() {
  local pause=1
  while [[ -n $(list_workers PENDING) ]] && (($(list_workers RUNNING | wc -l) < min_workers)); do
    sleep "$pause"
    ((pause >= 30)) || ((pause++))
  done
}

# list_task_nodes: the node that Slurm has chosen for each task. "2(x3),1" is 2, 2, 2 and 1 tasks.
list_task_nodes() {
  local group times node task
  scontrol show hostnames "$SLURM_JOB_NODELIST" | for group in ${SLURM_TASKS_PER_NODE//,/ }; do
    [[ $group =~ ^([0-9]+)(\(x([0-9]+)\))?$ ]]
    for ((times = ${BASH_REMATCH[3]:-1}; times > 0; times--)); do
      read -r node
      for ((task = 0; task < BASH_REMATCH[1]; task++)); do echo "$node"; done
    done
  done
}

run_shards() {
  local index nodes tasks=() status worst=0 step steps='' signalled=' '
  mapfile -t nodes < <(list_task_nodes)
  # srun would take these for a request, and confine the shards of a node to the same part of it.
  unset "${!SLURM_CPUS_PER_@}" "${!SLURM_GPUS@}" "${!SLURM_NTASKS_PER_@}" SLURM_TRES_PER_TASK \
    SLURM_THREADS_PER_CORE SRUN_CPUS_PER_TASK
  # Slurm signals the steps itself. The job must last until they have saved.
  trap : TERM
  for ((index = 0; index < shards * replicas; index++)); do
    step_options=(--gres=none --nodelist="${nodes[index % ${#nodes[@]}]}")
    if ((index < shards)); then
      run_task shard "$index" --listen 0.0.0.0:0 &
    else
      [[ ${step_options[1]} != "--nodelist=${nodes[(index - shards) % ${#nodes[@]}]}" ]] ||
        echo "warning: shard $((index - shards)) is on the same node as its twin" >&2
      run_task shard $((index - shards)) --replica 1 --listen 0.0.0.0:0 &
    fi
    tasks+=($!)
  done
  while ((${#tasks[@]} > 0)); do
    # No shard will replace one that failed, so the rest are stopped. A step gets a second to start,
    # and only one signal, since another would cut its save short.
    if ((worst == 1 || worst == 2)); then
      for step in $steps; do
        [[ $signalled == *" $step "* ]] || { scancel --signal=TERM "$step" && signalled+="$step "; }
      done
      steps=$(list_steps "$job")
    fi
    sleep 1
    for index in "${!tasks[@]}"; do
      kill -0 "${tasks[index]}" 2>/dev/null && continue
      wait "${tasks[index]}"
      status=$?
      unset 'tasks[index]'
      # The run goes on with a twin, and shard 0 tells how it ends.
      ((replicas == 1 || index == 0 || status == 2)) || continue
      # Bad input says more than a failure, and that more than the stop that follows it.
      ((worst == 0 || status == 2 || (status == 1 && worst != 2))) && worst=$status
    done
  done
  return "$worst"
}

if [[ $# == 2 && $1 == add && $2 =~ ^[1-9][0-9]{0,4}$ ]]; then
  submit_workers "$2" "$(squeue --noheader --all --user="$UID" --name="$name" --states=RUNNING --format=%A)"
elif [[ $# == 0 && -n ${SLURM_JOB_ID:-} ]]; then
  job=$SLURM_JOB_ID
  cancel_workers=(scancel --user="$UID" --name="$worker_name")
  # If a node failed, the workers have outlived this job's last start.
  ((${SLURM_RESTART_COUNT:-0} == 0)) || "${cancel_workers[@]}"
  # After a finished run, those that have started may still have a model to export.
  trap '(($?)) || cancel_workers+=(--state=PENDING); "${cancel_workers[@]}"' EXIT
  ((workers == 0)) || submit_workers "$workers" "$job" || exit 1
  await_workers
  run_shards
  finish $?
else
  echo "Usage: sbatch $0, or bash $0 add N" >&2
  exit 2
fi
)sh";

// The user's own come last, and so they win.
Result<std::vector<std::string>> SbatchOptions(const LoadedJob& job, const Role& role,
                                               std::vector<std::string> options) {
  const proto::LaunchSettings::Role& settings = role.settings;
  options.insert(options.end(), {"--requeue", "--open-mode=append"});
  if (settings.has_cpus()) options.push_back(fmt::format("--cpus-per-task={}", settings.cpus()));
  if (settings.gpus() > 0) options.push_back(fmt::format("--gpus-per-task={}", settings.gpus()));
  if (role.memory_mib) {
    // --mem is for a node, and a node may have several shards.
    const uint64_t cpus = std::max(settings.cpus(), 1U);
    options.push_back(role.name == "shard"
                          ? fmt::format("--mem-per-cpu={}M", (*role.memory_mib + cpus - 1) / cpus)
                          : fmt::format("--mem={}M", *role.memory_mib));
  }
  for (const std::string& option : settings.slurm_args()) {
    if (!option.starts_with('-') || option.find_first_of("\r\n") != option.npos) {
      return Status::BadInput(
                 fmt::format(
                     R"(each must be one option on one line, such as "--time=60", not "{}")",
                     Excerpt(option)))
          .Within(job.Where(fmt::format("launch.{}.slurm_args", role.name)));
    }
    options.push_back(option);
  }
  return options;
}

std::string BashWords(std::vector<std::string> words) {
  for (std::string& word : words) word = BashWord(word);
  return fmt::format("{}", fmt::join(words, " "));
}

}  // namespace

Result<std::string> SlurmScript(const Request& request, const std::filesystem::path& program,
                                const std::filesystem::path& folder) {
  const LoadedJob& job = request.job;
  if (job.settings.cluster().has_coordinator()) {
    return Status::BadInput("Slurm chooses the coordinator's node, so remove this key")
        .Within(job.Where("cluster.coordinator"));
  }
  std::vector<std::string> options = {
      "--job-name=" + request.name, "--dependency=singleton",
      fmt::format("--ntasks={}", request.shard.count + request.twins.count),
      fmt::format("--signal=TERM@{}", kGraceSeconds)};
  // Tasks are numbered node by node, so two that are this far apart never share one.
  if (request.twins.count > 0)
    options.insert(options.end(),
                   {fmt::format("--ntasks-per-node={}", request.shard.count), "--no-kill"});
  PAWL_ASSIGN_OR_RETURN(const auto shard_options,
                        SbatchOptions(job, request.shard, std::move(options)));
  PAWL_ASSIGN_OR_RETURN(const auto worker_options,
                        SbatchOptions(job, request.worker, {"--nodes=1", "--ntasks=1"}));
  std::string directives;
  for (const std::string& option : shard_options) {
    directives += fmt::format("#SBATCH {}\n", SbatchWord(option));
  }
  std::vector<std::string> command = {program, "run", job.file};
  command.insert(command.end(), request.overrides.begin(), request.overrides.end());
  const uint32_t in_a_task = request.WorkersInATask();
  return fmt::format(kScriptHead, fmt::arg("directives", directives),
                     fmt::arg("folder", BashWord(folder.string())),
                     fmt::arg("command", BashWords(command)),
                     fmt::arg("max_restarts", job.settings.faults().max_restarts()),
                     fmt::arg("shards", request.shard.count),
                     fmt::arg("replicas", job.settings.cluster().replicas()),
                     fmt::arg("workers", request.worker.count),
                     fmt::arg("min_workers",
                              (job.settings.cluster().min_workers() + in_a_task - 1) / in_a_task),
                     fmt::arg("workers_in_a_task", in_a_task), fmt::arg("name", request.name),
                     fmt::arg("worker_options", BashWords(worker_options))) +
         std::string(kScriptBody);
}

}  // namespace pawl::launch
