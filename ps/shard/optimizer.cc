#include "ps/shard/optimizer.h"

#include <glog/logging.h>

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "common/math/portable.h"
#include "ps/shard/optimizer_kernels.h"

namespace pawl {

void UpdateChunk(const proto::OptimizerSettings& settings, const TensorRule& rule,
                 const UpdateScalars& scalars, const Terms& gradient,
                 const ChunkArrays<const float>& from, const ChunkArrays<float>& to) {
  using Settings = proto::OptimizerSettings;
  using Direction = UpdatePass::Direction;
  if (rule.frozen) {
    if (to.weights != from.weights)
      std::copy_n(from.weights, gradient.first.values.size(), to.weights);
    return;
  }

  if (rule.update != TensorRule::Update::kOptimize) {
    const bool replace = rule.update == TensorRule::Update::kReplace;
    return RunUpdatePass({.gradient = gradient,
                          .weights = {from.weights, to.weights},
                          .weight_scale = replace ? 0.0F : 1.0F,
                          .step_size = replace ? -1.0F : 1.0F});
  }

  const auto slot = [&](size_t index) {
    CHECK_LT(index, rule.slots.size());
    return UpdatePass::Array{from.slots[index], to.slots[index]};
  };
  // Constants are worked out in f64 and rounded once.
  const double lr = scalars.lr * rule.lr_multiplier;
  UpdatePass pass = {
      .gradient = gradient,
      .weights = {from.weights, to.weights},
      .gradient_scale = static_cast<float>(rule.gradient_multiplier * scalars.clip),
      .coupled_decay = static_cast<float>(rule.weight_decay),
      .step_size = static_cast<float>(lr),
      .first_keep = static_cast<float>(settings.momentum()),
      // An eps that rounded to 0 would turn a zero gradient into 0 / 0.
      .eps = std::max(static_cast<float>(settings.eps()), FLT_MIN),
  };
  switch (rule.kind) {
    case Settings::SGD:
      if (settings.momentum() > 0) {
        pass.direction = settings.nesterov() ? Direction::kNesterov : Direction::kMomentum;
        pass.first = slot(0);
      }
      break;
    case Settings::ADAMW:
      pass.coupled_decay = 0;
      pass.weight_scale = static_cast<float>(1 - lr * rule.weight_decay);
      [[fallthrough]];
    case Settings::ADAM: {
      CHECK_EQ(settings.betas_size(), 2);
      const double beta1 = settings.betas(0);
      const double beta2 = settings.betas(1);
      const uint64_t count = scalars.updates + 1;
      pass.direction = Direction::kAdam;
      pass.first = slot(0);
      pass.first_keep = static_cast<float>(beta1);
      pass.first_take = static_cast<float>(1 - beta1);
      pass.second = slot(1);
      pass.second_keep = static_cast<float>(beta2);
      pass.second_take = static_cast<float>(1 - beta2);
      pass.step_size = static_cast<float>(lr / (1 - IntegerPower(beta1, count)));
      pass.root_scale = static_cast<float>(1 / std::sqrt(1 - IntegerPower(beta2, count)));
      break;
    }
    case Settings::ADAGRAD:
      pass.direction = Direction::kNormalized;
      pass.second = slot(0);
      break;
    case Settings::RMSPROP:
      pass.direction = Direction::kNormalized;
      pass.second = slot(0);
      pass.second_keep = static_cast<float>(settings.alpha());
      pass.second_take = static_cast<float>(1 - settings.alpha());
      if (settings.momentum() > 0) {
        pass.direction = Direction::kNormalizedMomentum;
        pass.first = slot(1);
      }
      break;
  }
  RunUpdatePass(pass);
}

}  // namespace pawl
