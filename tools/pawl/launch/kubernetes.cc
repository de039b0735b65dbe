#include "tools/pawl/launch/kubernetes.h"

#include <absl/strings/escaping.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdint>
#include <filesystem>

#include "common/base/strings.h"
#include "common/os/file_system.h"
#include "common/os/url.h"
#include "tools/pawl/launch/quoting.h"

namespace pawl::launch {
namespace {

// What compose.yaml calls the image of the Dockerfile.
constexpr std::string_view kDefaultImage = "pawl:local";
constexpr int kCoordinatorPort = 7070;
constexpr int kShardPort = 7071;

constexpr std::string_view kSharedObjects =
    R"(# Printed by 'pawl launch kubernetes'. It holds the run's secret.
apiVersion: v1
kind: ConfigMap
{metadata}
data:
  job.toml: {job_text}
---
apiVersion: v1
kind: Secret
{metadata}
# Pods that started with different secrets would refuse each other.
immutable: true
data:
  secret: "{secret}"
---
apiVersion: v1
kind: Service
{metadata}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/instance: {name}
    app.kubernetes.io/component: shard
  ports:
    - {{name: coordinator, port: {coordinator_port}}}
    - {{name: shard, port: {shard_port}}}
)";

constexpr std::string_view kClaimObject = R"(---
apiVersion: v1
kind: PersistentVolumeClaim
{metadata}
spec:
  accessModes: [ReadWriteMany]
{storage_class}  resources:
    requests:
      storage: {size}Mi
)";

constexpr std::string_view kJobObject = R"(---
apiVersion: batch/v1
kind: Job
{metadata}
spec:
  completionMode: Indexed
  completions: {count}
  parallelism: {count}
  backoffLimitPerIndex: {max_restarts}
{ending}  podReplacementPolicy: Failed
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{{type: DisruptionTarget, status: "True"}}]
      # It was stopped, or the run was. New pods resume.
      - action: Ignore
        onExitCodes: {{operator: In, values: [143]}}
      # The supervisor has given up, or the input is bad.
      - action: FailIndex
        onExitCodes: {{operator: In, values: [1, 2]}}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: pawl
        app.kubernetes.io/instance: {name}
        app.kubernetes.io/component: {component}
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: {grace}
      automountServiceAccountToken: false
      # As process 1, the supervisor would miss an early SIGTERM and be left with orphans to reap.
      shareProcessNamespace: true
{pod_settings}      containers:
        - name: {component}
          image: {image}
          workingDir: /job
          command: [pawl, run, /job/job.toml]
          args:
{arguments}          env:
            - name: POD_IP
              valueFrom: {{fieldRef: {{fieldPath: status.podIP}}}}{env_from}
          resources:
            requests: {{{requests}}}
            limits: {{{limits}}}
          startupProbe:
            exec: {{command: [test, -e, /run/pawl/health]}}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            exec: {{command: [sh, -c, "find /run/pawl/health -mmin -1 | grep -q ."]}}
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 3
          volumeMounts:
            - {{name: folder, mountPath: /job}}
            - {{name: job, mountPath: /job/job.toml, subPath: job.toml, readOnly: true}}
            - {{name: secret, mountPath: /etc/pawl, readOnly: true}}
            - {{name: health, mountPath: /run/pawl}}
            - {{name: shm, mountPath: /dev/shm}}{scratch_mount}
      volumes:
        - {{name: folder, {folder_volume}}}
        - {{name: job, configMap: {{name: {name}}}}}
        - {{name: secret, secret: {{secretName: {name}}}}}
        - {{name: health, emptyDir: {{medium: Memory}}}}
        - {{name: shm, emptyDir: {{medium: Memory}}}}{scratch_volume}
)";

// The scheduler also keeps a new pod of the other Job off the twins' nodes.
constexpr std::string_view kApartFromShards = R"(      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/instance: {}
                  app.kubernetes.io/component: shard
)";

// Preferred and not required, so that a shard is never left without a node. The scheduler also
// draws workers that come later towards these pods.
constexpr std::string_view kBesideWorkers = R"(      affinity:
        podAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 50
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/instance: {0}
                    app.kubernetes.io/component: worker
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/instance: {0}
                    app.kubernetes.io/component: shard
)";

// Twins need nodes that have no shard.
bool PlacesShardsBesideWorkers(const Request& request) {
  const proto::LaunchSettings::Role& shard = request.shard.settings;
  return shard.node_selector().empty() && shard.tolerations().empty() && request.twins.count == 0 &&
         request.worker.count > 0;
}

// Then no link carries more than its share of a step.
Request WithShardsBesideWorkers(Request request, std::vector<std::string>& warnings) {
  constexpr uint32_t kMostShards = 64;
  if (!PlacesShardsBesideWorkers(request)) return request;
  request.shard.beside_workers = true;
  proto::LaunchSettings::Role& shard = request.shard.settings;
  const proto::ClusterSettings& cluster = request.job.settings.cluster();
  // What a job asks for one shard, it may not be able to have many times.
  if (cluster.has_shards() || cluster.has_table_memory() || shard.has_cpus() ||
      shard.has_memory() || shard.gpus() > 0) {
    return request;
  }
  request.shard.count = std::min(request.worker.count, kMostShards);
  request.overrides.push_back(fmt::format("cluster.shards={}", request.shard.count));
  *shard.mutable_tolerations() = request.worker.settings.tolerations();
  if (!shard.tolerations().empty()) {
    warnings.emplace_back(
        "the shards go on the workers' nodes, and the loss of one can return the run to its "
        "checkpoint; for spot workers, set launch.shard.node_selector");
  }
  return request;
}

std::string Metadata(const Request& request, std::string_view suffix = "") {
  return fmt::format(R"(metadata:
  name: {0}{1}
  labels:
    app.kubernetes.io/name: pawl
    app.kubernetes.io/instance: {0})",
                     request.name, suffix);
}

// With a store at a URL, each pod has a run folder of its own, unless the user names a volume.
bool MakesClaim(const proto::Job& job) {
  return !job.launch().has_volume_claim() && !IsUrl(job.checkpoint().store());
}

bool SharesVolume(const proto::Job& job) {
  return job.launch().has_volume_claim() || MakesClaim(job);
}

// The keys whose files the pods would look for on a volume that they lack, or keep off the one that
// they have.
Status CheckPaths(const LoadedJob& job) {
  const proto::Job& settings = job.settings;
  const auto is_beside_job = [&](const std::string& path) {
    return path.starts_with('/') &&
           *Path(path).lexically_relative(job.file.parent_path()).begin() != "..";
  };
  if (const std::string& store = settings.checkpoint().store();
      !store.empty() && !IsUrl(store) && !is_beside_job(store) && !store.starts_with("/job/")) {
    return Status::BadInput("the pods share only the volume, so give a relative path or a URL")
        .Within(job.Where("checkpoint.store"));
  }
  if (SharesVolume(settings)) return {};
  const proto::DataSettings& data = settings.data();
  for (const auto& [key, beside] :
       {std::pair("data.train", std::ranges::any_of(data.train(), is_beside_job)),
        std::pair("data.eval", std::ranges::any_of(data.eval(), is_beside_job)),
        std::pair("data.train_labels", is_beside_job(data.train_labels())),
        std::pair("data.eval_labels", is_beside_job(data.eval_labels())),
        std::pair("model.init_from", is_beside_job(settings.model().init_from())),
        std::pair("model.continue_from", is_beside_job(settings.model().continue_from()))}) {
    if (!beside) continue;
    return Status::BadInput(
               "with checkpoint.store the pods have no volume for this; give a URL or a path in "
               "the image, or set launch.volume_claim")
        .Within(job.Where(key));
  }
  return {};
}

// Where the role's pods may run, and as whom.
Result<std::string> Placement(const proto::LaunchSettings& launch, const Role& role) {
  std::string lines;
  if (launch.has_service_account()) {
    PAWL_ASSIGN_OR_RETURN(const std::string account, YamlString(launch.service_account(), 8));
    lines += fmt::format("      serviceAccountName: {}\n", account);
  }
  if (!role.settings.node_selector().empty()) lines += "      nodeSelector:\n";
  for (const std::string& pair : role.settings.node_selector()) {
    const size_t sign = std::min(pair.find('='), pair.size() - 1);
    PAWL_ASSIGN_OR_RETURN(const std::string key, YamlString(pair.substr(0, sign), 10));
    PAWL_ASSIGN_OR_RETURN(const std::string value, YamlString(pair.substr(sign + 1), 10));
    lines += fmt::format("        ? {}\n        : {}\n", key, value);
  }
  if (!role.settings.tolerations().empty()) lines += "      tolerations:\n";
  for (const std::string& taint : role.settings.tolerations()) {
    // Kubernetes would take it for leave to run on every tainted node.
    if (taint.empty()) return Status::BadInput("a toleration is the key of a taint, and not empty");
    PAWL_ASSIGN_OR_RETURN(const std::string key, YamlString(taint, 12));
    lines += fmt::format("        - operator: Exists\n          key: {}\n", key);
  }
  return lines;
}

// Anywhere but on the volume, the run would be lost with its pod.
std::filesystem::path RunFolderInAPod(const LoadedJob& job, std::vector<std::string>& warnings) {
  const std::filesystem::path dir = job.settings.run().dir();
  const std::filesystem::path inside = dir.lexically_relative(job.file.parent_path());
  if (*inside.begin() != "..") return "/job" / inside;
  std::filesystem::path moved = "/job/runs" / dir.filename();
  warnings.push_back(fmt::format("run.dir is outside the job file's folder; the pods use {}",
                                 Excerpt(moved.string())));
  return moved;
}

// As a quoted override, so that blanks at its end are kept. A path holds no control character.
std::string RunFolderOverride(const std::filesystem::path& dir) {
  return "run.dir=" + DoubleQuoted(dir.string());
}

Result<std::string> ContainerArguments(const Request& request, const Role& role,
                                       const std::filesystem::path& run_dir) {
  std::vector<std::string> arguments = {
      "--role=" + role.name, "--health_file=/run/pawl/health",
      // The brackets suit an address of either family.
      role.name == "shard" ? fmt::format("--listen=[$(POD_IP)]:{}", kShardPort)
                           : fmt::format("--workers={}", request.WorkersInATask())};
  if (role.twin) arguments.emplace_back("--replica=1");
  for (const std::string& text : request.overrides) arguments.push_back(WithoutExpansion(text));
  arguments.insert(
      arguments.end(),
      {WithoutExpansion(RunFolderOverride(run_dir)), "cluster.secret_file=/etc/pawl/secret",
       fmt::format("cluster.coordinator={0}-shard-0.{0}:{1}", request.name, kCoordinatorPort)});
  std::string lines;
  for (const std::string& argument : arguments) {
    PAWL_ASSIGN_OR_RETURN(const std::string quoted, YamlString(argument, 14));
    lines += fmt::format("            - {}\n", quoted);
  }
  return lines;
}

std::string_view EndingOfJob(const Request& request, const Role& role) {
  if (role.twin) return "";
  // The run cannot go on without a shard.
  if (role.name == "shard") return "  maxFailedIndexes: 0\n";
  // The policy would end the other pods, in which a user's program may be exporting its model.
  if (!request.job.settings.cluster().worker_command().empty()) return "";
  return "  # A worker succeeds only once the run has finished. The rest need not start then.\n"
         "  successPolicy: {rules: [{succeededCount: 1}]}\n";
}

Result<std::string> JobObject(const Request& request, const Role& role, std::string_view image,
                              const std::filesystem::path& run_dir) {
  const proto::LaunchSettings& launch = request.job.settings.launch();
  std::vector<std::string> limits;
  if (role.memory_mib) limits.push_back(fmt::format("memory: {}Mi", *role.memory_mib));
  if (role.settings.gpus() > 0) {
    limits.push_back(fmt::format("nvidia.com/gpu: {}", role.settings.gpus()));
  }
  // A limit on CPU time would pause the heartbeats along with the work.
  std::vector<std::string> requests = limits;
  if (role.settings.has_cpus()) requests.push_back(fmt::format("cpu: {}", role.settings.cpus()));

  PAWL_ASSIGN_OR_RETURN(std::string pod_settings, Placement(launch, role));
  if (role.twin) {
    pod_settings += fmt::format(kApartFromShards, request.name);
  } else if (role.name == "shard") {
    pod_settings += fmt::format("      subdomain: {}\n", request.name);
  }
  if (role.beside_workers) pod_settings += fmt::format(kBesideWorkers, request.name);
  const std::string component = role.twin ? "twin" : role.name;
  // This changes the group of every file, which the user's own volume must be spared.
  if (!launch.has_volume_claim()) {
    pod_settings += "      securityContext: {fsGroup: 1000, fsGroupChangePolicy: OnRootMismatch}\n";
  }
  PAWL_ASSIGN_OR_RETURN(const std::string arguments, ContainerArguments(request, role, run_dir));
  PAWL_ASSIGN_OR_RETURN(const std::string quoted_image, YamlString(image, 12));
  PAWL_ASSIGN_OR_RETURN(
      const std::string claim,
      YamlString(launch.has_volume_claim() ? launch.volume_claim() : request.name, 12));
  const std::string folder_volume = SharesVolume(request.job.settings)
                                        ? "persistentVolumeClaim: {claimName: " + claim + "}"
                                        : "emptyDir: {}";
  PAWL_ASSIGN_OR_RETURN(const std::string secret, YamlString(launch.env_secret(), 14));
  const std::string env_from =
      launch.has_env_secret() ? "\n          envFrom: [{secretRef: {name: " + secret + "}}]" : "";
  // The node's own disk, for the cold rows.
  std::string scratch_mount;
  std::string scratch_volume;
  if (const auto& cluster = request.job.settings.cluster();
      role.name == "shard" && cluster.has_scratch_dir()) {
    PAWL_ASSIGN_OR_RETURN(const std::string folder, YamlString(cluster.scratch_dir(), 16));
    scratch_mount = "\n            - {name: scratch, mountPath: " + folder + "}";
    scratch_volume = "\n        - {name: scratch, emptyDir: {}}";
  }
  return fmt::format(
      kJobObject, fmt::arg("scratch_mount", scratch_mount),
      fmt::arg("scratch_volume", scratch_volume),
      fmt::arg("metadata", Metadata(request, "-" + component)), fmt::arg("component", component),
      fmt::arg("name", request.name), fmt::arg("count", role.count),
      fmt::arg("max_restarts",
               std::min<uint32_t>(request.job.settings.faults().max_restarts(), INT32_MAX)),
      fmt::arg("ending", EndingOfJob(request, role)), fmt::arg("grace", kGraceSeconds),
      fmt::arg("pod_settings", pod_settings), fmt::arg("image", quoted_image),
      fmt::arg("arguments", arguments), fmt::arg("requests", fmt::join(requests, ", ")),
      fmt::arg("limits", fmt::join(limits, ", ")), fmt::arg("folder_volume", folder_volume),
      fmt::arg("env_from", env_from));
}

}  // namespace

Result<Manifests> KubernetesManifests(const Request& given, std::string_view secret) {
  PAWL_RETURN_IF_ERROR(CheckPaths(given.job));
  Manifests manifests;
  const Request request = WithShardsBesideWorkers(given, manifests.warnings);
  const proto::LaunchSettings& launch = request.job.settings.launch();
  const bool makes_claim = MakesClaim(request.job.settings);
  if (launch.has_storage_class() && !makes_claim)
    manifests.warnings.emplace_back("launch.storage_class has no effect, since no claim is made");
  const std::filesystem::path run_dir = RunFolderInAPod(request.job, manifests.warnings);
  if (const auto& cluster = request.job.settings.cluster(); cluster.has_table_memory() &&
                                                            !cluster.has_scratch_dir() &&
                                                            SharesVolume(request.job.settings)) {
    manifests.warnings.emplace_back(
        R"(cold rows will be on the shared volume; for each node's own disk, set cluster.scratch_dir = "/scratch")");
  }
  PAWL_ASSIGN_OR_RETURN(const std::string job_text, YamlString(request.job.text, 4));
  manifests.yaml = fmt::format(
      kSharedObjects, fmt::arg("metadata", Metadata(request)), fmt::arg("name", request.name),
      fmt::arg("job_text", job_text),
      fmt::arg("secret", absl::Base64Escape({secret.data(), secret.size()})),
      fmt::arg("coordinator_port", kCoordinatorPort), fmt::arg("shard_port", kShardPort));
  if (makes_claim) {
    PAWL_ASSIGN_OR_RETURN(const std::string name, YamlString(launch.storage_class(), 4));
    const std::string storage_class =
        launch.has_storage_class() ? "  storageClassName: " + name + "\n" : "";
    manifests.yaml +=
        fmt::format(kClaimObject, fmt::arg("metadata", Metadata(request)),
                    fmt::arg("storage_class", storage_class), fmt::arg("size", request.volume_mib));
  }

  // One role's image serves the other too.
  std::string_view either = request.worker.settings.image();
  if (either.empty()) either = request.shard.settings.image();
  if (either.empty()) {
    either = kDefaultImage;
    manifests.warnings.push_back(
        fmt::format("launch.worker.image is not set; each node must have the image {}", either));
  }
  for (const Role* role : {&request.shard, &request.twins, &request.worker}) {
    if (role->count == 0) continue;
    const std::string_view image = role->settings.has_image() ? role->settings.image() : either;
    PAWL_ASSIGN_OR_RETURN(const std::string job, JobObject(request, *role, image, run_dir));
    manifests.yaml += job;
  }
  return manifests;
}

}  // namespace pawl::launch
