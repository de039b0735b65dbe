// The built-in worker. It joins the run, and answers each task with the job's model.

#include <gflags/gflags.h>

#include <algorithm>
#include <exception>
#include <functional>
#include <iterator>
#include <memory>
#include <new>
#include <optional>
#include <string>
#include <vector>

#include "common/base/clock.h"
#include "common/base/limits.h"
#include "common/job/inherited.h"
#include "common/job/worker_environment.h"
#include "common/model/columns.h"
#include "common/program/program.h"
#include "common/run_folder/run_record.h"
#include "worker/client/participant.h"
#include "worker/data/dataset.h"
#include "worker/data/follow/first_file.h"
#include "worker/device/device_choice.h"
#include "worker/models/built_in.h"
#include "worker/tasks/task_loop.h"

DEFINE_string(job, "", "the job file (in a worker_command: by default, the run's)");
DEFINE_string(name, "", "unique in the run (default: the host name and process id)");
DEFINE_string(device, "auto", "auto, cpu, cuda or cuda:N (default: auto, a GPU if there is one)");

namespace pawl {
namespace {

constexpr std::string_view kUsage =
    "Usage: worker --job JOB [--name NAME] [--device auto|cpu|cuda[:N]] [section.key=value ...]\n\n"
    "Joins the job's run and computes the gradients of its built-in model.";

bool Interrupted() { return StopSignal() != 0; }

void Say(std::string_view line) {
  const std::string who = FLAGS_name.empty() ? "worker" : FLAGS_name;
  PrintNote(fmt::format("{}: {}", who, line));
}

// A record that cannot be read is left for the coordinator to report.
bool AlreadyFinished(const proto::Job& job) {
  const auto record = ReadRunRecord(RealFileSystem(), job.run().dir());
  return record.ok() && HasFinished(*record, job);
}

// The job, with the columns that its patterns stand for in this data.
LoadedJob JobFor(LoadedJob job, const Dataset& data) {
  if (data.columns) *job.settings.mutable_data() = WithColumns(*data.columns, job.settings.data());
  return job;
}

class Worker {
 public:
  explicit Worker(ClientOptions options) : options_(std::move(options)) {}

  // Returns the exit status. A failure's message is the last thing that it prints.
  int Run(const LoadedJob& job, const DeviceRequest& request) {
    Status status;
    try {
      status = Work(job, request);
    } catch (const std::bad_alloc&) {
      status = Status::Failed("out of memory for this data, model and batch size");
    } catch (const std::exception& error) {
      status = Status::Failed(error.what());
    }
    if (status.code() == Status::Code::kCancelled && Interrupted()) {
      if (client_ != nullptr) client_->Depart(std::nullopt);
      return kExitSignalBase + StopSignal();
    }
    if (status.ok()) {
      const bool stopped = client_->state() == Client::State::kStopped;
      return stopped ? kExitSignalBase + client_->stop_signal() : 0;
    }
    if (client_ != nullptr && client_->state() == Client::State::kRunning) {
      client_->Depart(status.message());
    } else if (!tried_to_join_) {
      Participant::ReportFailureToJoin(options_, status.message());
    }
    client_.reset();
    return ExitStatus(status);
  }

 private:
  Status Work(const LoadedJob& job, const DeviceRequest& request) {
    if (!job.settings.model().has_kind()) {
      return Status::BadInput(fmt::format(
          "{}: the built-in worker needs \"mlp\", \"linear\" or \"deepfm\" here; a job that "
          "brings its own model names its program in cluster.worker_command",
          job.Where("model.kind")));
    }
    const proto::FaultSettings& faults = job.settings.faults();
    const CudaOptions cuda = {.first_pass_limit = FromSeconds(faults.startup_timeout()),
                              .pass_limit = FromSeconds(faults.stall_timeout()),
                              .interrupted = Interrupted,
                              .log = Say};
    PAWL_ASSIGN_OR_RETURN(const ChosenDevice chosen, ChooseDevice(request, cuda));
    Say(chosen.explanation);
    const LoadOptions loading = {.interrupted = Interrupted, .log = Say};
    PAWL_ASSIGN_OR_RETURN(const Dataset data, job.settings.data().follow()
                                                  ? LoadFollowedDataset(job, loading)
                                                  : LoadDataset(job, loading));
    if (data.eval && job.settings.data().has_group()) {
      // Before training, and not at the first evaluation.
      PAWL_RETURN_IF_ERROR(
          job.Pinpoint(CheckGroupedSamples(data.eval->size(), kMaxGroupedSamplesInARun)));
    }
    PAWL_ASSIGN_OR_RETURN(
        const auto model,
        BuiltInModel::Make(*chosen.device, JobFor(job, data),
                           data.train ? data.train->width() : std::ssize(data.moments),
                           data.classes));
    PAWL_RETURN_IF_ERROR(Join(*chosen.device, *model, job.settings.run().seed(), data));
    return TaskLoop(job.settings, *client_, *chosen.device, *model, data, loading).Run();
  }

  Status Join(const Device& device, const BuiltInModel& model, uint64_t seed, const Dataset& data) {
    ModelDeclaration declaration = {.samples = data.train ? data.train->size() : kMaxSamples,
                                    .eval_samples = data.eval ? data.eval->size() : 0,
                                    .data_version = data.version,
                                    .arithmetic = device.Arithmetic()};
    const std::vector<InitialTensor> tensors = model.Initialize(seed, data.moments);
    for (const InitialTensor& tensor : tensors) {
      const auto role = tensor.dtype.empty() ? Tensor::Role::kTrained : Tensor::Role::kExact;
      declaration.tensors.push_back({tensor.name, tensor.shape, tensor.values, role, tensor.dtype});
    }
    for (const IdTable& table : model.tables()) {
      declaration.tables.push_back({table.name, table.dim, table.init_scale});
    }
    tried_to_join_ = true;
    const Program program = {.columns = data.columns, .files = data.files};
    PAWL_ASSIGN_OR_RETURN(client_, Participant::Join(options_, declaration, program));
    return {};
  }

  const ClientOptions options_;
  bool tried_to_join_ = false;
  std::unique_ptr<Participant> client_;
};

// As a job's worker_command, this program is told its job and name by `pawl run`.
Result<JobSource> FindJob(const std::vector<std::string>& overrides) {
  if (!FLAGS_job.empty()) return JobSource{.file = FLAGS_job, .overrides = overrides};
  PAWL_ASSIGN_OR_RETURN(std::optional<WorkerEnvironment> given, WorkerEnvironment::Read());
  if (!given) return Status::BadInput("--job is required; try --help");
  if (FLAGS_name.empty()) FLAGS_name = given->name;
  std::ranges::copy(overrides, std::back_inserter(given->source.overrides));
  return given->source;
}

int Main(const std::vector<std::string>& arguments) {
  const auto overrides = ParseFlags(arguments, {"job", "name", "device"}, kUsage);
  if (!overrides.ok()) return ExitStatus(overrides.status());
  const auto source = FindJob(*overrides);
  if (!source.ok()) return ExitStatus(source.status());
  const auto request = ParseDeviceRequest(FLAGS_device);
  if (!request.ok()) return ExitStatus(request.status());
  const auto job = LoadInheritedJob(*source);
  if (!job.ok()) return ExitStatus(job.status());
  if (AlreadyFinished(job->settings)) {
    Say(fmt::format("the run in {} has already finished", job->settings.run().dir()));
    return 0;
  }
  Worker worker(
      {.job = FLAGS_job, .overrides = *overrides, .name = FLAGS_name, .interrupted = Interrupted});
  return worker.Run(*job, *request);
}

}  // namespace
}  // namespace pawl

int main(int argc, char** argv) {
  pawl::CatchStopSignals();
  pawl::InitProgram(argv[0]);
  pawl::EndProgram(pawl::Main({argv + 1, argv + argc}));
}
