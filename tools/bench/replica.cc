#include <algorithm>
#include <variant>
#include <vector>

#include "tools/bench/problem.h"
#include "tools/bench/programs.h"
#include "tools/bench/step_log.h"
#include "worker/client/participant.h"

namespace pawl::bench {

Status RunReplica(const std::string& job, uint64_t elements) {
  std::vector<float> weights(elements);
  FillInitialWeights(weights);
  const ModelDeclaration model = {.tensors = {{"t0", {elements}, weights}}, .samples = 1 << 20};
  PAWL_ASSIGN_OR_RETURN(const auto client,
                        Participant::Join({.job = job}, model, {.replicated = true}));
  StepLog log;
  uint64_t steps = 0;
  while (true) {
    PAWL_ASSIGN_OR_RETURN(Participant::Work work, client->Next());
    if (std::holds_alternative<std::monostate>(work)) break;
    if (const auto* task = std::get_if<const Task*>(&work)) {
      FillGradient((*task)->slice, 0, client->Output(0, /*buffer=*/false));
      PAWL_RETURN_IF_ERROR(client->Push(0));
      continue;
    }
    const Duty& duty = std::get<Duty>(work);
    Duty::Outcome outcome;
    if (duty.kind == Duty::Kind::kUpdate) {
      log.BeginStep();
      ++steps;
      // Twice the sum at a quarter is the sum at the rate of 0.5.
      SumAndUpdate(duty.sum.values().data(), duty.sum.values().data(), weights);
    } else if (duty.kind == Duty::Kind::kRestore) {
      steps = duty.step;  // One that is slow to start may get a later snapshot than the first.
      std::ranges::copy(duty.snapshot.weights.values(), weights.begin());
    } else if (duty.kind == Duty::Kind::kSnapshot) {
      outcome.snapshot = Snapshot::Allocate(elements, 1);  // It must have some state.
      outcome.snapshot.state.mutable_values()[0] = 0;
      std::ranges::copy(weights, outcome.snapshot.weights.mutable_values().begin());
    }
    work = {};  // The next sum then goes to the same memory.
    PAWL_RETURN_IF_ERROR(client->EndDuty(std::move(outcome)));
  }
  log.Print(elements, CountWrongWeights(steps, 0, weights), false);
  return {};
}

}  // namespace pawl::bench
