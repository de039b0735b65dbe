#ifndef PAWL_WORKER_CLIENT_DECLARATION_H_
#define PAWL_WORKER_CLIENT_DECLARATION_H_

#include <string_view>
#include <vector>

#include <optional>
#include "common/base/status.h"
#include "common/job/job.h"
#include "common/model/layout.h"
#include "pawl/client.h"
#include "proto/job.pb.h"
#include "proto/wire.pb.h"
#include "worker/client/frozen_tensors.h"

// Checks what a program gives the client, and puts it in the protocol's terms.
namespace pawl {

struct WorkerIdentity {
  proto::Job job;
  proto::Hello hello;  // With no model yet.
};

Result<LoadedJob> LoadWorkerJob(const ClientOptions& options);
Result<WorkerIdentity> Identify(const ClientOptions& options);

// Gives the worker's job the values that its program supplies.
Status ApplySettings(const proto::Job& settings, WorkerIdentity& identity);

// What a program does beyond its tasks. ModelSpec says what each means.
struct Program {
  bool replicated = false;
  bool streamed = false;
  bool hears_events = false;
  bool has_finale = false;
  std::vector<std::string> settings;  // "section.key=value"
  std::optional<proto::Columns> columns;
  std::vector<proto::DataFile> files;
};

struct DeclaredModel {
  proto::ModelSpec spec;
  std::vector<Extent> tensors;
  uint64_t elements = 0;
  FrozenTensors frozen;
};

Result<DeclaredModel> Declare(const ModelDeclaration& model, const Program& program = {});

// `what` is whatever has the weight, such as "a slice".
Status CheckWeight(std::string_view what, double weight);
Status CheckMetrics(const Metrics& metrics, const Metrics& weights, bool evaluation);

}  // namespace pawl

#endif  // PAWL_WORKER_CLIENT_DECLARATION_H_
