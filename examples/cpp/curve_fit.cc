// A worker with a model of its own: it fits a parabola to points on y = 1 - 2x + 3x^2.
// `pawl run job.toml` starts it. To add one to a run by hand: curve_fit job.toml

#include <pawl/client.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <span>

namespace {

constexpr uint64_t kSamples = 1000;
constexpr uint64_t kEvalSamples = 77;
constexpr size_t kCoefficients = 0;  // The tensor's place in the declaration.

std::atomic<int> caught_signal = 0;

bool Interrupted() { return caught_signal != 0; }

// The mean squared error over the task's points. Its gradient goes to `gradient`, unless empty.
double Loss(const pawl::Task& task, std::span<const float> w, std::span<float> gradient) {
  const double points = task.evaluation ? kEvalSamples : kSamples;
  const double share = 1.0 / task.indices.size();
  std::ranges::fill(gradient, 0.0F);
  double loss = 0;
  for (const int64_t index : task.indices) {
    const double x = 2 * (index + 0.5) / points - 1;
    const double error = (w[0] + w[1] * x + w[2] * x * x) - (1 - 2 * x + 3 * x * x);
    loss += share * error * error;
    for (size_t k = 0; k < gradient.size(); ++k) gradient[k] += share * 2 * error * std::pow(x, k);
  }
  return loss;
}

pawl::Status Train(pawl::Client& client) {
  // The client asks Interrupted only while it waits, and a busy worker may never wait long.
  while (!Interrupted()) {
    const pawl::Result<const pawl::Task*> next = client.Next();
    if (!next.ok() || *next == nullptr) return next.status();
    const pawl::Task& task = **next;
    const std::span<const float> w = client.Weights(kCoefficients);
    pawl::Status answered = task.evaluation
                                ? client.Report({{"loss", Loss(task, w, {})}})
                                : client.Push(Loss(task, w, client.Gradient(kCoefficients)));
    if (!answered.ok()) return answered;
  }
  return pawl::Status::Cancelled("interrupted");
}

int ExitStatus(const pawl::Status& failure) {
  if (failure.code() == pawl::Status::Code::kCancelled && Interrupted()) return 128 + caught_signal;
  std::fprintf(stderr, "error: %s\n", failure.message().c_str());
  return failure.code() == pawl::Status::Code::kBadInput ? 2 : 1;
}

}  // namespace

int main(int argc, char** argv) {
  for (const int number : {SIGINT, SIGTERM}) {
    std::signal(number, [](int caught) { caught_signal = caught; });
  }

  const std::array<float, 3> zeros = {};
  const pawl::ModelDeclaration model = {
      .tensors = {{.name = "coefficients", .shape = {zeros.size()}, .initial = zeros}},
      .samples = kSamples,
      .eval_samples = kEvalSamples};
  const auto joined =
      pawl::Client::Join({.job = argc > 1 ? argv[1] : "", .interrupted = Interrupted}, model);
  if (!joined.ok()) return ExitStatus(joined.status());
  pawl::Client& client = **joined;  // Its destructor leaves the run, with no rollback.

  if (const pawl::Status trained = Train(client); !trained.ok()) {
    if (!Interrupted()) client.Fail(trained.message());
    return ExitStatus(trained);
  }
  if (client.state() == pawl::Client::State::kStopped) return 128 + client.stop_signal();
  if (client.has_final_weights()) {
    const std::span<const float> w = client.Weights(kCoefficients);
    std::printf("y = %.3f %+.3fx %+.3fx^2\n", w[0], w[1], w[2]);
  }
  return 0;
}
