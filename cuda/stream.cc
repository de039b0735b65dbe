#include "cuda/stream.h"

#include <algorithm>
#include <thread>

namespace pawl {
namespace {

// A sleep overshoots by more than a small pass takes, so a wait spins at first.
constexpr Duration kSpinTime = std::chrono::milliseconds(2);
constexpr Duration kPollInterval = std::chrono::microseconds(100);
// A longer gap between two polls means that this process was paused.
constexpr Duration kLongestPollGap = std::chrono::milliseconds(100);

}  // namespace

std::string DescribeCudaError(cudaError_t error) {
  return fmt::format("{} ({})", cudaGetErrorString(error), cudaGetErrorName(error));
}

CudaStream::CudaStream(std::string name, CudaOptions options)
    : name_(std::move(name)), options_(std::move(options)) {
  Check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "creating a stream");
}

CudaStream::~CudaStream() {
  if (ok()) Check(cudaStreamDestroy(stream_), "destroying a stream");
}

void CudaStream::Fail(const Status& failure) {
  if (ok()) status_ = failure.Within(name_);
}

bool CudaStream::Check(cudaError_t error, std::string_view action) {
  if (error != cudaSuccess) Fail(Status::Failed(DescribeCudaError(error)).Within(action));
  return ok();
}

// cudaStreamSynchronize has no timeout.
bool CudaStream::Wait() {
  const Duration limit =
      first_pass_ ? options_.first_pass_limit : std::max(options_.pass_limit, 5 * longest_wait_);
  RunningClock clock(kLongestPollGap);
  while (ok()) {
    clock.Observe(Now());
    const Duration waited = clock.now() - Time();
    const cudaError_t state = cudaStreamQuery(stream_);
    if (state != cudaErrorNotReady) {
      longest_wait_ = std::max(longest_wait_, waited);
      return Check(state, "waiting for the GPU");
    }
    if (options_.interrupted()) {
      Fail(Status::Cancelled("interrupted while waiting for the GPU"));
    } else if (waited >= limit) {
      Fail(Status::Failed(
          fmt::format("the GPU did not finish its work within {}", FormatDuration(limit))));
    } else if (waited < kSpinTime) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(kPollInterval);
    }
  }
  return false;
}

}  // namespace pawl
