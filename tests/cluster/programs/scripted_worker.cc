// A worker on the public client that misbehaves as the script "worker" says.
//
//   scripted_worker --tensor=NAME:AxB... --samples=N [--eval_samples=N] [--job=JOB] [--name=NAME]
//                   [--arithmetic=TEXT] [section.key=value ...]
//
// A cue applies to the tasks that match its `step`, `from_step`, `every`, `slice`, `evaluation`,
// `worker` and `task`, which counts this process's tasks from 1. Its `do` is one of the actions in
// Worker::Act.

#include <sys/wait.h>

#include <bit>
#include <csignal>
#include <cstdio>
#include <limits>
#include <set>

#include "pawl/client.h"
#include "tests/cluster/programs/cue.h"
#include "tests/cluster/programs/toy_model.h"

namespace pawl::testing {
namespace {

volatile std::sig_atomic_t stop_signal = 0;

int ExitStatusOf(const Status& status) {
  if (status.code() == Status::Code::kCancelled && stop_signal != 0) return 128 + stop_signal;
  std::fprintf(stderr, "error: %s\n", status.message().c_str());
  if (status.code() == Status::Code::kBadInput) return 2;
  return status.code() == Status::Code::kDismissed ? 75 : 1;
}

std::string Describe(const Task& task) {
  return std::to_string(task.step) + " " + std::to_string(task.slice);
}

class Worker {
 public:
  Worker(Client& client, const ToyModel& model, std::string name)
      : client_(client), model_(model), name_(std::move(name)) {}

  Status Serve() {
    while (stop_signal == 0) {
      const Result<const Task*> next = client_.Next();
      if (!next.ok() || *next == nullptr) return next.status();
      const Task& task = **next;
      ++tasks_;
      poison_.reset();
      skipped_.clear();
      traced_ = false;
      flipped_.reset();
      for (const Cue& cue : Cue::ReadScript("worker")) {
        if (!Applies(cue, task) || !cue.Take(Describe(task))) continue;
        if (Status acted = Act(cue.Text("do"), cue); !acted.ok()) return acted;
      }
      if (Status sent = task.evaluation ? Evaluate(task) : Train(task); !sent.ok()) return sent;
    }
    return Status::Cancelled("interrupted");
  }

 private:
  bool Applies(const Cue& cue, const Task& task) const {
    const auto step = static_cast<int64_t>(task.step);
    return cue.Allows("step", step) && cue.Allows("slice", task.slice) &&
           cue.Allows("task", tasks_) && step >= cue.Number("from_step", 0) &&
           step % cue.Number("every", 1) == 0 &&
           (cue.Number("evaluation", 0) != 0) == task.evaluation &&
           cue.Text("worker", name_) == name_;
  }

  Status Act(const std::string& action, const Cue& cue) {
    if (action == "hold") return Hold(cue);
    if (action == "fail") return Status::Failed("the flux capacitor overheated");
    if (action == "die") {
      raise(SIGKILL);
    } else if (action == "freeze") {
      raise(SIGSTOP);
    } else if (action == "stick") {  // Deaf to signals too.
      while (!ReadCueFile("unstick")) Cue::Nap();
    } else if (action == "sleep") {
      cue.Sleep();
    } else if (action == "nan") {
      poison_ = std::numeric_limits<float>::quiet_NaN();
    } else if (action == "huge") {
      poison_ = std::numeric_limits<float>::max();
    } else if (action == "flip") {  // The lowest bit of one value, or of another in each task.
      flipped_ = cue.Number("value", tasks_);
    } else if (action == "skip") {
      skipped_.insert(cue.Text("tensor"));
    } else if (action == "trace") {
      traced_ = true;
    } else if (action == "fork") {
      Fork();
    } else if (action != "go") {
      return Status::BadInput("unknown action " + action);
    }
    return {};
  }

  // Waits in a declared pause, so that no deadline runs, and then does what the test says.
  Status Hold(const Cue& cue) {
    std::optional<std::string> order = cue.TakeOrder();
    if (!order) {
      client_.Pause("held by the test", std::chrono::milliseconds(cue.Number("ms", 600'000)));
      while (!(order = cue.TakeOrder()) && stop_signal == 0) Cue::Nap();
      client_.Resume();
      if (stop_signal != 0) return Status::Cancelled("interrupted");
    }
    traced_ = true;
    return Act(order.value(), cue);
  }

  // The child tries the client, then destroys it and exits, as a careless data loader would.
  void Fork() {
    const pid_t child = fork();
    if (child == 0) {
      const Status pushed = client_.Push(0);
      const Status next = client_.Next().status();
      std::fprintf(stderr, "child: Push: %s\nchild: Next: %s\n", pushed.message().c_str(),
                   next.message().c_str());
      client_.~Client();
      _exit(pushed.ok() || next.ok() ? 1 : 0);
    }
    int status = -1;
    waitpid(child, &status, 0);
    std::fprintf(stderr, "child's wait status: %d\n", status);
  }

  Status Train(const Task& task) {
    double loss = 0;
    for (size_t i = 0; i < model_.tensors().size(); ++i) {
      if (skipped_.contains(model_.tensors()[i].name)) continue;
      const std::span<float> gradient = client_.Gradient(i);
      loss += model_.Differentiate(i, task, client_.Weights(i), gradient);
      if (poison_ && i == 0) gradient.back() = *poison_;
      if (flipped_ && i == 0) {
        float& value = gradient[*flipped_ % gradient.size()];
        value = std::bit_cast<float>(std::bit_cast<uint32_t>(value) ^ 1U);
      }
    }
    std::string note = Describe(task);
    for (const int64_t index : task.indices) note += " " + std::to_string(index);
    Status pushed = client_.Push(loss, {{"mean_index", MeanIndex(task)}});
    if (traced_) AppendCueLine("pushes", note);
    return pushed;
  }

  Status Evaluate(const Task& task) { return client_.Report({{"mean_index", MeanIndex(task)}}); }

  static double MeanIndex(const Task& task) {
    double sum = 0;
    for (const int64_t index : task.indices) sum += static_cast<double>(index);
    return sum / static_cast<double>(task.indices.size());
  }

  Client& client_;
  const ToyModel& model_;
  const std::string name_;
  int64_t tasks_ = 0;
  // What the cues asked of the task in hand.
  std::optional<float> poison_;
  std::optional<size_t> flipped_;
  std::set<std::string> skipped_;
  bool traced_ = false;
};

int Main(const std::vector<std::string>& arguments) {
  ClientOptions options = {.interrupted = [] { return stop_signal != 0; }};
  ModelDeclaration declaration;
  ToyModel model;
  for (const std::string& argument : arguments) {
    const std::string key = argument.substr(0, argument.find('='));
    const std::string value = argument.substr(argument.find('=') + 1);
    if (key == "--job") {
      options.job = value;
    } else if (key == "--name") {
      options.name = value;
    } else if (key == "--tensor") {
      model.AddTensor(value);
    } else if (key == "--arithmetic") {
      declaration.arithmetic = value;
    } else if (key == "--samples") {
      declaration.samples = std::stoull(value);
    } else if (key == "--eval_samples") {
      declaration.eval_samples = std::stoull(value);
    } else {
      options.overrides.push_back(argument);
    }
  }
  declaration.tensors = model.tensors();

  const Result<std::unique_ptr<Client>> joined = Client::Join(options, declaration);
  if (!joined.ok()) return ExitStatusOf(joined.status());
  Client& client = **joined;
  const Status status = Worker(client, model, client.name()).Serve();
  if (status.ok())
    return client.state() == Client::State::kStopped ? 128 + client.stop_signal() : 0;
  if (status.code() == Status::Code::kCancelled) {
    client.Leave();
  } else if (client.state() == Client::State::kRunning) {
    client.Fail(status.message());
  }
  return ExitStatusOf(status);
}

}  // namespace
}  // namespace pawl::testing

int main(int argc, char** argv) {
  for (const int number : {SIGINT, SIGTERM}) {
    std::signal(number, [](int caught) { pawl::testing::stop_signal = caught; });
  }
  return pawl::testing::Main({argv + 1, argv + argc});
}
