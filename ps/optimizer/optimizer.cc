#include "ps/optimizer/optimizer.h"

#include <glog/logging.h>

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "common/math/portable.h"

namespace pawl {

void CopyArrays(const ChunkArrays<const float>& from, const ChunkArrays<float>& to, size_t slots,
                size_t size) {
  const auto copy = [size](const float* source, float* target) {
    if (target != source) std::copy_n(source, size, target);
  };
  copy(from.weights, to.weights);
  for (size_t slot = 0; slot < slots; ++slot) copy(from.slots[slot], to.slots[slot]);
}

Updater::Updater(const proto::OptimizerSettings& settings, const TensorRule& rule,
                 const UpdateScalars& scalars)
    : slots_(rule.slots.size()), idle_(rule.frozen) {
  using Settings = proto::OptimizerSettings;
  using Direction = UpdatePass::Direction;
  if (rule.update != TensorRule::Update::kOptimize) {
    const bool replace = rule.update == TensorRule::Update::kReplace;
    pass_ = {.weight_scale = replace ? 0.0F : 1.0F, .step_size = replace ? -1.0F : 1.0F};
    return;
  }

  // Constants are worked out in f64 and rounded once.
  const double lr = scalars.lr * rule.lr_multiplier;
  pass_ = {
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
        pass_.direction = settings.nesterov() ? Direction::kNesterov : Direction::kMomentum;
      }
      break;
    case Settings::ADAMW:
      pass_.coupled_decay = 0;
      pass_.weight_scale = static_cast<float>(1 - lr * rule.weight_decay);
      [[fallthrough]];
    case Settings::ADAM: {
      CHECK_EQ(settings.betas_size(), 2);
      const double beta1 = settings.betas(0);
      const double beta2 = settings.betas(1);
      const uint64_t count = scalars.updates + 1;
      const double root = std::sqrt(1 - IntegerPower(beta2, count));
      pass_.direction = Direction::kAdam;
      pass_.first_keep = static_cast<float>(beta1);
      pass_.first_take = static_cast<float>(1 - beta1);
      second_slot_ = 1;
      pass_.second_keep = static_cast<float>(beta2);
      pass_.second_take = static_cast<float>(1 - beta2);
      // The two differ in whether eps is added before the correction or after it.
      const double step_size = lr / (1 - IntegerPower(beta1, count));
      pass_.step_size = static_cast<float>(scalars.rows ? step_size * root : step_size);
      pass_.root_scale = static_cast<float>(scalars.rows ? 1 : 1 / root);
      break;
    }
    case Settings::ROWWISE_ADAGRAD:
      rowwise_ = true;
      break;
    case Settings::ADAGRAD:
      pass_.direction = Direction::kNormalized;
      break;
    case Settings::RMSPROP:
      pass_.direction =
          settings.momentum() > 0 ? Direction::kNormalizedMomentum : Direction::kNormalized;
      first_slot_ = 1;
      pass_.second_keep = static_cast<float>(settings.alpha());
      pass_.second_take = static_cast<float>(1 - settings.alpha());
      break;
    case Settings::FTRL:
      pass_.direction = Direction::kFtrl;
      first_slot_ = 1;
      pass_.l1 = static_cast<float>(settings.l1());
      pass_.l2 = static_cast<float>(settings.l2());
      // It divides by the rate, which a schedule may bring to zero.
      idle_ = idle_ || pass_.step_size < FLT_MIN;
      break;
  }
}

void Updater::RunOnRow(std::span<const float> gradient, float* values) const {
  if (rowwise_) return RunRowwise(gradient, values, values[gradient.size()]);
  ChunkArrays<float> to = {values};
  for (size_t slot = 0; slot < slots_; ++slot)
    to.slots[slot] = values + (1 + slot) * gradient.size();
  Run({{gradient}}, {to.weights, {to.slots[0], to.slots[1]}}, to);
}

void Updater::RunRowwise(std::span<const float> gradient, float* weights, float& sum) const {
  const auto at = [&](size_t i) {
    return pass_.gradient_scale * gradient[i] + pass_.coupled_decay * weights[i];
  };
  double squares = 0;
  for (size_t i = 0; i < gradient.size(); ++i) squares += double{at(i)} * at(i);
  sum += static_cast<float>(squares / static_cast<double>(gradient.size()));
  const float root = std::sqrt(sum) + pass_.eps;
  for (size_t i = 0; i < gradient.size(); ++i) weights[i] -= pass_.step_size * (at(i) / root);
}

void Updater::Run(const Terms& gradient, const ChunkArrays<const float>& from,
                  const ChunkArrays<float>& to) const {
  if (idle_) return CopyArrays(from, to, slots_, gradient.first.values.size());
  UpdatePass pass = pass_;
  pass.gradient = gradient;
  pass.weights = {from.weights, to.weights};
  pass.first = {from.slots[first_slot_], to.slots[first_slot_]};
  pass.second = {from.slots[second_slot_], to.slots[second_slot_]};
  RunUpdatePass(pass);
}

}  // namespace pawl
