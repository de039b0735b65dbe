// Streams and events. Work runs only when the host polls for it, or for work that waits for it.

#include <algorithm>
#include <list>
#include <optional>
#include <utility>
#include <vector>

#include "tests/cuda/stand_in/stand_in.h"

// The first so many entries of a stream's queue.
struct CUevent_st {
  cudaStream_t stream = nullptr;
  size_t entries = 0;
};

struct CUstream_st {
  struct Entry {
    CUevent_st after;
    std::function<void()> work;
    bool polled = false;
  };

  std::vector<Entry> queue;
  size_t done = 0;
  std::optional<pawl::stand_in::Engine> engine;
};

namespace pawl::stand_in {
namespace {

std::list<CUstream_st> streams;
std::list<CUevent_st> events;

template <typename T>
bool RequireOpen(const std::list<T>& handles, const T* handle) {
  return Require(std::ranges::any_of(handles, [&](const T& open) { return &open == handle; }),
                 "use the streams and events that it created");
}

template <typename T>
cudaError_t CreateIn(std::list<T>& handles, T** handle) {
  if (CallFails()) return cudaErrorUnknown;
  *handle = &handles.emplace_back();
  ++counters.allocations;
  ++counters.live;
  return cudaSuccess;
}

template <typename T>
cudaError_t DestroyIn(std::list<T>& handles, T* handle) {
  if (CallFails()) return cudaErrorUnknown;
  if (!RequireOpen(handles, handle) || !RequireIdle()) return cudaErrorInvalidValue;
  handles.remove_if([&](const T& open) { return &open == handle; });
  --counters.live;
  return cudaSuccess;
}

bool Reached(CUevent_st point) { return point.entries == 0 || point.stream->done >= point.entries; }

void RunTo(CUevent_st point) {
  while (!Reached(point)) {
    const CUstream_st::Entry entry = std::exchange(point.stream->queue[point.stream->done], {});
    RunTo(entry.after);
    if (entry.work) {
      RunOnGpu(entry.work);
      --counters.queued[*point.stream->engine];
    }
    ++point.stream->done;
  }
}

// The first poll for any work finds it unfinished.
cudaError_t PollFor(CUevent_st point) {
  if (Reached(point)) return cudaSuccess;
  if (behaviour.hung || !std::exchange(point.stream->queue[point.entries - 1].polled, true)) {
    return cudaErrorNotReady;
  }
  RunTo(point);
  return cudaSuccess;
}

}  // namespace

void ResetStreams() {
  events.clear();
  streams.clear();
}

bool RequireIdle() {
  const auto idle = [](const CUstream_st& stream) { return stream.done == stream.queue.size(); };
  return Require(std::ranges::all_of(streams, idle),
                 "wait for queued work before a call that may block");
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): it is moved.
bool Enqueue(cudaStream_t stream, Engine engine, std::function<void()> work) {
  if (!RequireOpen(streams, stream) ||
      !Require(stream->engine.value_or(engine) == engine,
               "give uploads, kernels and downloads a stream each")) {
    return false;
  }
  stream->engine = engine;
  stream->queue.push_back({.work = std::move(work)});
  ++counters.queued[engine];
  return true;
}

}  // namespace pawl::stand_in

namespace gpu = pawl::stand_in;

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  return gpu::CreateIn(gpu::streams, stream);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) { return gpu::DestroyIn(gpu::streams, stream); }

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  if (gpu::CallFails()) return cudaErrorUnknown;
  if (!gpu::RequireOpen(gpu::streams, stream)) return cudaErrorInvalidValue;
  return gpu::PollFor({stream, stream->queue.size()});
}

// It waits for what the event holds now, whatever is recorded later.
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  if (gpu::CallFails()) return cudaErrorUnknown;
  if (!gpu::RequireOpen(gpu::streams, stream) || !gpu::RequireOpen(gpu::events, event)) {
    return cudaErrorInvalidValue;
  }
  if (gpu::counters.stream_waits++ != gpu::behaviour.ignored_stream_wait) {
    stream->queue.push_back({.after = *event});
  }
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  return gpu::CreateIn(gpu::events, event);
}

cudaError_t cudaEventDestroy(cudaEvent_t event) { return gpu::DestroyIn(gpu::events, event); }

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  if (gpu::CallFails()) return cudaErrorUnknown;
  if (!gpu::RequireOpen(gpu::streams, stream) || !gpu::RequireOpen(gpu::events, event)) {
    return cudaErrorInvalidValue;
  }
  *event = {stream, stream->queue.size()};
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  if (gpu::CallFails()) return cudaErrorUnknown;
  return gpu::RequireOpen(gpu::events, event) ? gpu::PollFor(*event) : cudaErrorInvalidValue;
}
