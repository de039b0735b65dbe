#include <fstream>
#include <map>

#include "common/base/status.h"
#include "pawl/client.h"
#include "tools/bench/problem.h"
#include "tools/bench/programs.h"
#include "tools/bench/step_log.h"

namespace pawl::bench {
namespace {

Result<std::unique_ptr<Client>> JoinRun(const std::string& job, uint64_t elements,
                                        uint64_t tensors) {
  std::vector<float> initial(elements);
  FillInitialWeights(initial);
  // Every batch is full if its size is a power of two.
  ModelDeclaration model = {.samples = 1 << 20};
  for (uint64_t tensor = 0; tensor < tensors; ++tensor) {
    const uint64_t begin = elements * tensor / tensors;
    const uint64_t size = elements * (tensor + 1) / tensors - begin;
    model.tensors.push_back({fmt::format("t{}", tensor), {size}, {&initial[begin], size}});
  }
  return Client::Join({.job = job}, model);
}

bool HasSegments() {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.find("/memfd:pawl-") != std::string::npos) return true;
  }
  return false;
}

// Asks for every gradient, and writes only into memory that does not hold it yet.
class Gradients {
 public:
  Gradients(Client& client, uint64_t tensors) : client_(client), tensors_(tensors) {}

  void Provide(uint32_t slice) {
    if (version_ != client_.memory_version()) slices_.clear();
    version_ = client_.memory_version();
    const auto [entry, is_new] = slices_.try_emplace(client_.Gradient(0).data(), slice);
    const bool written = !is_new && std::exchange(entry->second, slice) == slice;
    for (uint64_t tensor = 0, offset = 0; tensor < tensors_; ++tensor) {
      const std::span<float> gradient = client_.Gradient(tensor);
      if (!written) FillGradient(slice, offset, gradient);
      offset += gradient.size();
    }
  }

 private:
  Client& client_;
  const uint64_t tensors_;
  uint64_t version_ = 0;
  std::map<const float*, uint32_t> slices_;  // Whose gradient starts at that address.
};

}  // namespace

Status RunWorker(const std::string& job, uint64_t elements, uint64_t tensors, bool faults) {
  PAWL_ASSIGN_OR_RETURN(const auto client, JoinRun(job, elements, tensors));
  Gradients gradients(*client, tensors);
  StepLog log;
  std::optional<uint64_t> steps;
  while (true) {
    PAWL_ASSIGN_OR_RETURN(const Task* task, client->Next());
    if (task == nullptr) break;
    log.BeginStep();
    if (!faults && steps && task->step != *steps) {
      return Status::Failed(fmt::format("got step {} in place of {}", task->step, *steps));
    }
    steps = task->step + 1;
    gradients.Provide(task->slice);
    PAWL_RETURN_IF_ERROR(client->Push(0));
  }
  if (!steps || !client->has_final_weights()) return Status::Failed("got no final weights");
  uint64_t checked = 0;
  uint64_t wrong = 0;
  for (uint64_t tensor = 0; tensor < tensors; ++tensor) {
    wrong += CountWrongWeights(*steps, checked, client->Weights(tensor));
    checked += client->Weights(tensor).size();
  }
  log.Print(checked, wrong, HasSegments());
  return {};
}

}  // namespace pawl::bench
