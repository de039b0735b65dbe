#include "worker/data/source/parallel_load.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <memory>
#include <thread>
#include <vector>

namespace pawl {
namespace {

bool IsRootCause(const Status& status) {
  return !status.ok() && status.code() != Status::Code::kCancelled;
}

// How each read ended.
std::vector<Status> RunFileLoads(std::span<const FileLoad> files, const LoadOptions& options) {
  std::vector<Status> outcomes(files.size());
  std::atomic<bool> failed = false;
  const std::function<bool()> cancelled = [&] { return failed || options.interrupted(); };

  // Opening them all first makes a wrong name give the same report every time.
  std::vector<std::unique_ptr<ByteStream>> streams(files.size());
  for (size_t i = 0; i < files.size(); ++i) {
    auto stream = ByteStream::OpenFile(files[i].path);
    outcomes[i] = stream.status();
    if (stream.ok()) {
      streams[i] = *std::move(stream);
    } else {
      failed = true;
    }
  }

  std::vector<std::jthread> threads;
  for (size_t i = 0; i < files.size(); ++i) {
    if (streams[i] == nullptr) continue;
    threads.emplace_back([&, i] {
      try {
        outcomes[i] = files[i].read(*streams[i], cancelled);
      } catch (const std::exception& error) {
        outcomes[i] = Status::Failed(fmt::format("cannot load it: {}", error.what()));
      }
      if (IsRootCause(outcomes[i])) failed = true;
    });
  }
  threads.clear();
  return outcomes;
}

}  // namespace

Status LoadInParallel(std::span<const FileLoad> files, const LoadOptions& options) {
  const std::vector<Status> outcomes = RunFileLoads(files, options);
  const size_t root = std::ranges::find_if(outcomes, IsRootCause) - outcomes.begin();
  if (root == files.size()) {
    if (std::ranges::all_of(outcomes, &Status::ok)) return {};
    return Status::Cancelled("interrupted while loading the data");
  }
  for (size_t i = 0; i < files.size(); ++i) {
    if (i == root || outcomes[i].ok()) continue;
    options.log(IsRootCause(outcomes[i])
                    ? fmt::format("also failed: {}: {}", files[i].where, outcomes[i].message())
                    : fmt::format("consequence: cancelled the load of {}", files[i].path.string()));
  }
  return outcomes[root].Within(files[root].where);
}

}  // namespace pawl
