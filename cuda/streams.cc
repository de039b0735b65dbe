#include "cuda/streams.h"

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

CudaStreams::CudaStreams(std::string name, CudaOptions options)
    : name_(std::move(name)), options_(std::move(options)) {
  for (cudaStream_t* stream : {&upload_, &compute_, &download_}) {
    if (ok()) Check(cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking), "creating a stream");
  }
}

CudaStreams::~CudaStreams() {
  for (cudaEvent_t event : events_) {
    if (ok()) Check(cudaEventDestroy(event), "destroying an event");
  }
  for (cudaStream_t stream : {upload_, compute_, download_}) {
    if (ok()) Check(cudaStreamDestroy(stream), "destroying a stream");
  }
}

void CudaStreams::Fail(const Status& failure) {
  if (ok()) status_ = failure.Within(name_);
}

bool CudaStreams::Check(cudaError_t error, std::string_view action) {
  if (error != cudaSuccess) Fail(Status::Failed(DescribeCudaError(error)).Within(action));
  return ok();
}

cudaEvent_t CudaStreams::Mark(cudaStream_t stream) {
  if (ok() && events_used_ == events_.size()) {
    Check(cudaEventCreateWithFlags(&events_.emplace_back(), cudaEventDisableTiming),
          "creating an event");
  }
  if (!ok()) return nullptr;
  cudaEvent_t event = events_[events_used_++];
  return Check(cudaEventRecord(event, stream), "recording an event") ? event : nullptr;
}

bool CudaStreams::Order(cudaStream_t earlier, cudaStream_t later) {
  cudaEvent_t event = Mark(earlier);
  return ok() && Check(cudaStreamWaitEvent(later, event, 0), "ordering two streams");
}

void CudaStreams::EndPass() {
  events_used_ = 0;
  first_pass_ = false;
}

// cudaStreamSynchronize and cudaEventSynchronize have no timeout.
template <typename Query>
bool CudaStreams::Poll(Query query) {
  const Duration limit =
      first_pass_ ? options_.first_pass_limit : std::max(options_.pass_limit, 5 * longest_wait_);
  RunningClock clock(kLongestPollGap);
  while (ok()) {
    clock.Observe(Now());
    const Duration waited = clock.now() - Time();
    const cudaError_t state = query();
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

bool CudaStreams::Wait(cudaEvent_t event) {
  return Poll([event] { return cudaEventQuery(event); });
}

bool CudaStreams::Drain() {
  return Poll([this] {
    for (cudaStream_t stream : {download_, compute_, upload_}) {
      if (const cudaError_t state = cudaStreamQuery(stream); state != cudaSuccess) return state;
    }
    return cudaSuccess;
  });
}

}  // namespace pawl
