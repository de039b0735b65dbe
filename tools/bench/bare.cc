#include <semaphore.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <functional>
#include <system_error>
#include <zmq.hpp>

#include "common/base/status.h"
#include "common/os/thread_team.h"
#include "tools/bench/problem.h"
#include "tools/bench/programs.h"
#include "tools/bench/step_log.h"

namespace pawl::bench {
namespace {

constexpr uint32_t kWorkers = 2;
constexpr int kPatienceSeconds = 60;
constexpr uint64_t kFrameElements = 1 << 18;
// The least that is worth waking another core for.
constexpr uint64_t kPartElements = 1 << 16;

void Require(bool done, const char* what) {
  if (!done) throw std::system_error(errno, std::generic_category(), what);
}

// Zeros that forked children share. They last as long as the process.
template <typename T>
std::span<T> MapShared(size_t count) {
  void* address =
      mmap(nullptr, count * sizeof(T), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  Require(address != MAP_FAILED, "cannot map shared memory");
  return {static_cast<T*>(address), count};
}

std::span<sem_t> MakeSemaphores(size_t count) {
  const std::span<sem_t> semaphores = MapShared<sem_t>(count);
  for (sem_t& one : semaphores) Require(sem_init(&one, 1, 0) == 0, "cannot make a semaphore");
  return semaphores;
}

void PostAll(std::span<sem_t> semaphores) {
  for (sem_t& one : semaphores) sem_post(&one);
}

void Await(sem_t& semaphore, size_t posts) {
  timespec deadline = {};
  clock_gettime(CLOCK_REALTIME, &deadline);
  deadline.tv_sec += kPatienceSeconds;
  while (posts > 0) {
    const bool posted = sem_timedwait(&semaphore, &deadline) == 0;
    Require(posted || errno == EINTR, "no answer from another process");
    if (posted) --posts;
  }
}

// Runs each in a process of its own. A child's exception goes to its own copy of main().
Status RunProcesses(size_t servers, const std::function<void(size_t)>& serve,
                    const std::function<void(uint32_t)>& work) {
  for (size_t index = 0; index < kWorkers + servers; ++index) {
    const pid_t pid = fork();
    Require(pid >= 0, "cannot fork");
    if (pid > 0) continue;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    index < kWorkers ? work(static_cast<uint32_t>(index)) : serve(index - kWorkers);
    _exit(0);
  }
  for (int status = 0; wait(&status) > 0;) {
    if (status != 0) return Status::Failed("a process of the bare loop failed");
  }
  return {};
}

zmq::socket_t MakeSocket(zmq::context_t& context) {
  zmq::socket_t socket(context, zmq::socket_type::dealer);
  socket.set(zmq::sockopt::sndhwm, 0);
  socket.set(zmq::sockopt::rcvhwm, 0);
  socket.set(zmq::sockopt::sndtimeo, kPatienceSeconds * 1000);
  socket.set(zmq::sockopt::rcvtimeo, kPatienceSeconds * 1000);
  socket.set(zmq::sockopt::linger, kPatienceSeconds * 1000);
  return socket;
}

std::vector<std::span<float>> CutIntoFrames(std::span<float> values) {
  std::vector<std::span<float>> frames;
  for (size_t at = 0; at < values.size(); at += kFrameElements) {
    frames.push_back(values.subspan(at, std::min<size_t>(kFrameElements, values.size() - at)));
  }
  return frames;
}

// With no copy.
void SendFrame(zmq::socket_t& socket, std::span<float> frame) {
  zmq::message_t message(frame.data(), frame.size_bytes(), [](void*, void*) {});
  Require(socket.send(message, zmq::send_flags::none).has_value(), "cannot send");
}

zmq::message_t ReceiveFrame(zmq::socket_t& socket, size_t bytes) {
  zmq::message_t message;
  Require(socket.recv(message) == bytes, "the next frame did not come");
  return message;
}

}  // namespace

// Each frame of weights is updated and sent back as soon as both of its gradients are in. So the
// two directions overlap, and a frame is still in the cache when it leaves.
Status RunBareZmq(uint64_t elements, uint64_t steps) {
  const auto addresses = MapShared<std::array<char, 64>>(kWorkers);
  const std::span<sem_t> bound = MakeSemaphores(kWorkers);
  const auto serve = [&](size_t /*server*/) {
    std::vector<float> weights(elements);
    FillInitialWeights(weights);
    zmq::context_t context;
    std::array<zmq::socket_t, kWorkers> sockets = {MakeSocket(context), MakeSocket(context)};
    for (uint32_t worker = 0; worker < kWorkers; ++worker) {
      sockets[worker].bind("tcp://127.0.0.1:*");
      const std::string address = sockets[worker].get(zmq::sockopt::last_endpoint);
      address.copy(addresses[worker].data(), addresses[worker].size() - 1);
    }
    PostAll(bound);
    const auto frames = CutIntoFrames(weights);
    for (uint64_t step = 0; step < steps; ++step) {
      for (const std::span<float> frame : frames) {
        const zmq::message_t first = ReceiveFrame(sockets[0], frame.size_bytes());
        const zmq::message_t second = ReceiveFrame(sockets[1], frame.size_bytes());
        SumAndUpdate(first.data(), second.data(), frame);
        for (zmq::socket_t& socket : sockets) SendFrame(socket, frame);
      }
    }
  };
  return RunProcesses(1, serve, [&](uint32_t worker) {
    std::vector<float> weights(elements);
    std::vector<float> gradient(elements);
    FillGradient(worker, 0, gradient);
    zmq::context_t context;
    zmq::socket_t socket = MakeSocket(context);
    Await(bound[worker], 1);
    socket.connect(addresses[worker].data());
    const auto outgoing = CutIntoFrames(gradient);
    const auto incoming = CutIntoFrames(weights);
    StepLog log;
    for (uint64_t step = 0; step < steps; ++step) {
      log.BeginStep();
      for (const std::span<float> frame : outgoing) SendFrame(socket, frame);
      for (const std::span<float> frame : incoming) {
        const zmq::message_t message = ReceiveFrame(socket, frame.size_bytes());
        std::memcpy(frame.data(), message.data(), message.size());
      }
    }
    log.Print(elements, CountWrongWeights(steps, 0, weights), false);
  });
}

// Each core updates a part of the one array of weights, straight from the workers' gradients.
Status RunBareSharedMemory(uint64_t elements, uint64_t steps) {
  const size_t servers = std::clamp<size_t>(elements / kPartElements, 1, UsableCores());
  const std::span<float> weights = MapShared<float>(elements);
  const std::array gradients = {MapShared<float>(elements), MapShared<float>(elements)};
  const std::span<sem_t> pushed = MakeSemaphores(servers);
  const std::span<sem_t> updated = MakeSemaphores(kWorkers);
  FillInitialWeights(weights);
  const auto serve = [&](size_t server) {
    const uint64_t begin = elements * server / servers;
    const std::span<float> part = weights.subspan(begin, elements * (server + 1) / servers - begin);
    for (uint64_t step = 0; step < steps; ++step) {
      Await(pushed[server], kWorkers);
      SumAndUpdate(&gradients[0][begin], &gradients[1][begin], part);
      PostAll(updated);
    }
  };
  return RunProcesses(servers, serve, [&](uint32_t worker) {
    FillGradient(worker, 0, gradients[worker]);
    StepLog log;
    for (uint64_t step = 0; step < steps; ++step) {
      log.BeginStep();
      PostAll(pushed);
      Await(updated[worker], servers);
    }
    log.Print(elements, CountWrongWeights(steps, 0, weights), true);
  });
}

}  // namespace pawl::bench
