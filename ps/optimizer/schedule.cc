#include "ps/optimizer/schedule.h"

#include <glog/logging.h>

#include <algorithm>

#include "common/math/portable.h"

namespace pawl {

double LearningRate(const proto::OptimizerSettings& settings, uint64_t step, uint64_t total_steps,
                    uint32_t plateaus) {
  using Settings = proto::OptimizerSettings;
  const auto ratio = [](uint64_t part, uint64_t whole) {
    return static_cast<double>(part) / static_cast<double>(whole);
  };
  const double lr = settings.lr();
  const uint64_t warmup = settings.warmup_steps();
  if (step < warmup) return lr * ratio(step + 1, warmup);

  const uint64_t end = settings.schedule_steps() > 0 ? settings.schedule_steps() : total_steps;
  const uint64_t length = end - std::min(end, warmup);
  const uint64_t elapsed = std::min(step - warmup, length);
  const double progress = length == 0 ? 1 : ratio(elapsed, length);
  const double min_lr = settings.min_lr();
  switch (settings.schedule()) {
    case Settings::COSINE:
      return min_lr + (lr - min_lr) * RaisedCosine(progress);
    case Settings::LINEAR:
      return min_lr + (lr - min_lr) * (1 - progress);
    case Settings::STEP:
      CHECK_GT(settings.decay_every_steps(), 0U);
      return std::max(min_lr, lr * IntegerPower(settings.decay_factor(),
                                                elapsed / settings.decay_every_steps()));
    case Settings::PLATEAU:
      return std::max(min_lr, lr * IntegerPower(settings.decay_factor(), plateaus));
    case Settings::CONSTANT:
      break;
  }
  return lr;
}

}  // namespace pawl
