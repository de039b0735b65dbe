#ifndef PAWL_WORKER_CLIENT_DECLARATION_H_
#define PAWL_WORKER_CLIENT_DECLARATION_H_

#include <string>
#include <vector>

#include "common/layout.h"
#include "common/status.h"
#include "pawl/client.h"
#include "proto/job.pb.h"
#include "proto/wire.pb.h"

// Checks what a program gives the client, and puts it in the protocol's terms.
namespace pawl {

struct WorkerIdentity {
  proto::Job job;
  proto::Hello hello;  // With no model yet.
};

Result<WorkerIdentity> Identify(const ClientOptions& options);

struct DeclaredModel {
  proto::ModelSpec spec;
  std::vector<Extent> tensors;
  uint64_t elements = 0;
};

Result<DeclaredModel> Declare(const ModelDeclaration& model);

Status CheckMetrics(const Metrics& metrics, bool evaluation);

}  // namespace pawl

#endif  // PAWL_WORKER_CLIENT_DECLARATION_H_
