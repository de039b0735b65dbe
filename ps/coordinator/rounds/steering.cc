#include "ps/coordinator/rounds/steering.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "common/base/strings.h"

namespace pawl {
namespace {

// ReduceLROnPlateau's default: a smaller gain, relative to the best, counts as none.
constexpr double kPlateauThreshold = 1e-4;

bool IsAbout(const proto::TrainSettings& train, const proto::Steering& steering) {
  return steering.monitor() == train.monitor() && steering.goal() == train.monitor_goal();
}

void FollowPlateau(const proto::Job& job, double value, proto::Steering& steering) {
  const double best = steering.plateau_best();
  const bool gains = job.train().monitor_goal() == proto::TrainSettings::MIN
                         ? value < best * (1 - kPlateauThreshold)
                         : value > best * (1 + kPlateauThreshold);
  if (steering.has_plateau_best() ? gains : std::isfinite(value)) {
    steering.set_plateau_best(value);
    steering.clear_plateau_length();
  } else if (steering.plateau_length() < job.optimizer().plateau_patience()) {
    steering.set_plateau_length(steering.plateau_length() + 1);
  } else {
    steering.clear_plateau_length();
    steering.set_decays(steering.decays() + 1);
  }
}

}  // namespace

Status Steer(const proto::Job& job, const proto::Event& evaluation, proto::Steering& steering) {
  const proto::TrainSettings& train = job.train();
  if (!train.has_monitor()) return {};
  const auto metric =
      std::ranges::find(evaluation.metrics(), train.monitor(), &proto::Metric::name);
  if (metric == evaluation.metrics().end()) {
    std::vector<std::string> names;
    for (const proto::Metric& other : evaluation.metrics()) names.push_back(other.name());
    return Status::BadInput(
        fmt::format("train.monitor is '{}', and the evaluation at step {} has {}", train.monitor(),
                    evaluation.step(), names.empty() ? "no metric" : "only " + ListFew(names)));
  }
  if (!IsAbout(train, steering)) {
    const uint32_t decays = steering.decays();
    steering.Clear();
    steering.set_monitor(train.monitor());
    steering.set_goal(train.monitor_goal());
    steering.set_decays(decays);
  }
  const double value = metric->value();
  const bool better = train.monitor_goal() == proto::TrainSettings::MIN ? value < steering.best()
                                                                        : value > steering.best();
  if (steering.has_best() ? better : !std::isnan(value)) {
    steering.set_best(value);
    steering.set_best_step(evaluation.step());
    steering.clear_evaluations_since_best();
  } else {
    steering.set_evaluations_since_best(steering.evaluations_since_best() + 1);
  }
  if (job.optimizer().schedule() == proto::OptimizerSettings::PLATEAU)
    FollowPlateau(job, value, steering);
  return {};
}

bool IsOutOfPatience(const proto::Job& job, const proto::Steering& steering) {
  return job.train().has_patience() && IsAbout(job.train(), steering) &&
         steering.evaluations_since_best() >= job.train().patience();
}

}  // namespace pawl
