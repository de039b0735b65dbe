#include "worker/client/declaration.h"

#include <unistd.h>

#include <algorithm>

#include "common/base/bytes.h"
#include "common/base/hash.h"
#include "common/base/limits.h"
#include "common/job/inherited.h"
#include "common/job/script_settings.h"
#include "common/job/worker_environment.h"
#include "common/math/cpu_kind.h"
#include "common/math/vector_ops.h"
#include "common/model/model_spec.h"
#include "common/protocol/control_link.h"
#include "common/run_folder/event_log.h"
#include "common/transport/address.h"

namespace pawl {
namespace {

Result<proto::TensorSpec> SpecOf(const Tensor& tensor) {
  using Role = Tensor::Role;
  const auto misuse = [&](std::string_view what) {
    return Status::BadInput(fmt::format("tensor '{}': {}", tensor.name, what));
  };
  const bool typed = !tensor.dtype.empty();
  const bool local = tensor.role == Role::kLocal;
  if (tensor.role != Role::kFrozen && typed != (local || tensor.role == Role::kExact)) {
    return misuse(fmt::format("the role {} and a dtype go together", local ? "kLocal" : "kExact"));
  }
  proto::TensorSpec spec;
  spec.set_name(tensor.name);
  spec.mutable_shape()->Add(tensor.shape.begin(), tensor.shape.end());
  spec.set_frozen(local || tensor.role == Role::kFrozen);
  if (tensor.role == Role::kExact || tensor.role == Role::kAveraged) spec.set_buffer(true);
  if (typed) spec.set_dtype(tensor.dtype);
  for (const std::string& alias : tensor.aliases) spec.add_aliases(alias);
  if (!typed || !spec.frozen()) return spec;

  if (!tensor.read || (!local && !tensor.write) || !tensor.initial.empty()) {
    return misuse("a frozen tensor with a dtype has `read` and `write` in place of `initial`");
  }
  spec.set_form(local ? proto::TensorSpec::HASH : proto::TensorSpec::BYTES);
  if (local) spec.mutable_hash()->resize(kHashBytes);  // It is read once the model is checked.
  return spec;
}

Result<WorkerEnvironment> EnvironmentOf(const ClientOptions& options) {
  WorkerEnvironment given = {.source = {.file = options.job}};
  if (options.job.empty()) {
    PAWL_ASSIGN_OR_RETURN(const std::optional<WorkerEnvironment> found, WorkerEnvironment::Read());
    if (!found) {
      return Status::BadInput("no job: start this worker with `pawl run`, or name its job file");
    }
    given = *found;
  }
  std::ranges::copy(options.overrides, std::back_inserter(given.source.overrides));
  return given;
}

}  // namespace

Result<LoadedJob> LoadWorkerJob(const ClientOptions& options) {
  PAWL_ASSIGN_OR_RETURN(const WorkerEnvironment given, EnvironmentOf(options));
  return LoadInheritedJob(given.source);
}

Result<WorkerIdentity> Identify(const ClientOptions& options) {
  PAWL_ASSIGN_OR_RETURN(WorkerEnvironment given, EnvironmentOf(options));
  if (!options.name.empty()) given.name = options.name;
  if (given.name.empty()) given.name = fmt::format("{}-{}", HostName(), getpid());
  if (given.name.size() > kMaxNameBytes) {
    return Status::BadInput(fmt::format("a worker's name has at most {} bytes", kMaxNameBytes));
  }
  PAWL_ASSIGN_OR_RETURN(const LoadedJob job, LoadInheritedJob(given.source));
  return WorkerIdentity{job.settings, MakeHello(job.settings, given.name, getpid(), HostName())};
}

Status ApplySettings(const proto::Job& settings, WorkerIdentity& identity) {
  PAWL_RETURN_IF_ERROR(CheckScriptSettings(identity.job, settings));
  identity.job = WithScriptSettings(identity.job, settings);
  identity.hello = MakeHello(identity.job, identity.hello.name(), getpid(), HostName());
  return {};
}

Result<DeclaredModel> Declare(const ModelDeclaration& model, const Program& program) {
  DeclaredModel declared;
  declared.spec.set_samples(program.streamed ? kMaxSamples : model.samples);
  if (program.replicated) declared.spec.set_replicated(true);
  if (program.streamed) declared.spec.set_streamed(true);
  if (program.hears_events) declared.spec.set_hears_events(true);
  if (program.has_finale) declared.spec.set_has_finale(true);
  if (!program.settings.empty()) {
    PAWL_ASSIGN_OR_RETURN(*declared.spec.mutable_settings(), ParseScriptSettings(program.settings));
  }
  if (program.columns) *declared.spec.mutable_columns() = *program.columns;
  declared.spec.mutable_files()->Add(program.files.begin(), program.files.end());
  declared.spec.set_eval_samples(model.eval_samples);
  if (!model.data_version.empty()) declared.spec.set_data_version(model.data_version);
  declared.spec.set_arithmetic(
      model.arithmetic.empty() ? DescribeCpu() : model.arithmetic.substr(0, kMaxErrorBytes));
  for (const Tensor& tensor : model.tensors) {
    PAWL_ASSIGN_OR_RETURN(*declared.spec.add_tensors(), SpecOf(tensor));
  }
  for (const Table& table : model.tables) {
    proto::TableSpec& spec = *declared.spec.add_tables();
    spec.set_name(table.name);
    spec.set_dim(table.dim);
    spec.set_init_scale(table.init_scale);
    spec.set_frozen(table.frozen);
  }
  PAWL_RETURN_IF_ERROR(CheckModel(declared.spec));

  const Layout layout(declared.spec, 1);
  declared.tensors = layout.tensors();
  declared.elements = layout.elements();
  for (size_t i = 0; i < model.tensors.size(); ++i) {
    const Tensor& tensor = model.tensors[i];
    proto::TensorSpec& spec = *declared.spec.mutable_tensors(static_cast<int>(i));
    if (spec.form() != proto::TensorSpec::FLOATS) {
      PAWL_RETURN_IF_ERROR(declared.frozen.Add(i, tensor, ByteCount(spec)));
      if (IsLocal(spec)) spec.set_hash(Hash(declared.frozen.HashesOf(i)));
      continue;
    }
    if (tensor.initial.size() != declared.tensors[i].size) {
      return Status::BadInput(fmt::format("tensor '{}' is {}, and has {} initial values",
                                          tensor.name, FormatShape(spec), tensor.initial.size()));
    }
    if (!AllFinite(tensor.initial)) {
      return Status::BadInput(fmt::format("tensor '{}' starts with NaN or infinity", tensor.name));
    }
    if (!tensor.dtype.empty() && !AllBytes(tensor.initial)) {
      return Status::BadInput(
          fmt::format("tensor '{}' is exact, so its values are bytes: 0 to 255", tensor.name));
    }
  }
  return declared;
}

Status CheckWeight(std::string_view what, double weight) {
  if (weight == 0 || (weight >= kMinWeight && weight <= kMaxWeight)) return {};
  return Status::BadInput(fmt::format("the weight of {} must be 0, or from {:g} to {:g}, not {}",
                                      what, kMinWeight, kMaxWeight, weight));
}

Status CheckMetrics(const Metrics& metrics, const Metrics& weights, bool evaluation) {
  for (const auto& [name, weight] : weights) {
    if (!metrics.contains(name)) {
      return Status::BadInput(fmt::format("'{}' has a weight, and is not a metric", name));
    }
    PAWL_RETURN_IF_ERROR(CheckWeight(fmt::format("metric '{}'", name), weight));
  }
  if (metrics.size() > kMaxMetrics) {
    return Status::BadInput(fmt::format("a task has at most {} metrics", kMaxMetrics));
  }
  for (const auto& [name, value] : metrics) {
    if (name.empty() || name.size() > kMaxNameBytes) {
      return Status::BadInput(fmt::format("a metric's name has 1 to {} bytes", kMaxNameBytes));
    }
    if (IsReservedMetricName(name, evaluation)) {
      return Status::BadInput(
          fmt::format("a metric cannot be named '{}', which the event itself has", name));
    }
  }
  return {};
}

}  // namespace pawl
