#include "ps/optimizer/optimizer_kernels.h"

#include <cfloat>

#include "common/math/simd_targets.h"

// Highway compiles this file once for each target.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ps/optimizer/optimizer_kernels.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace pawl::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Direction = UpdatePass::Direction;

template <typename D>
HWY_INLINE hn::Vec<D> Times(D d, float factor, hn::Vec<D> value) {
  return hn::Mul(hn::Set(d, factor), value);
}

// Stores and returns keep * state + addition.
template <typename D>
HWY_INLINE hn::Vec<D> Accumulate(D d, UpdatePass::Array state, size_t i, float keep,
                                 hn::Vec<D> addition) {
  auto value = hn::Add(Times(d, keep, hn::LoadU(d, state.from + i)), addition);
  // The state of a dead unit decays into subnormals, where rounding would hold it for good, and
  // many CPUs are very slow on those. The hardware's own flush modes differ between architectures.
  value = hn::IfThenZeroElse(hn::Lt(hn::Abs(value), hn::Set(d, FLT_MIN)), value);
  hn::StoreU(value, d, state.to + i);
  return value;
}

template <Direction kDirection, typename D>
HWY_INLINE hn::Vec<D> DirectionAt(D d, const UpdatePass& pass, size_t i, hn::Vec<D> g) {
  if constexpr (kDirection == Direction::kGradient) {
    return g;
  } else if constexpr (kDirection == Direction::kMomentum) {
    return Accumulate(d, pass.first, i, pass.first_keep, g);
  } else if constexpr (kDirection == Direction::kNesterov) {
    return hn::Add(g, Times(d, pass.first_keep, Accumulate(d, pass.first, i, pass.first_keep, g)));
  } else {
    const auto second =
        Accumulate(d, pass.second, i, pass.second_keep, hn::Mul(Times(d, pass.second_take, g), g));
    const auto root = hn::Add(Times(d, pass.root_scale, hn::Sqrt(second)), hn::Set(d, pass.eps));
    if constexpr (kDirection == Direction::kAdam) {
      return hn::Div(Accumulate(d, pass.first, i, pass.first_keep, Times(d, pass.first_take, g)),
                     root);
    } else if constexpr (kDirection == Direction::kNormalized) {
      return hn::Div(g, root);
    } else {
      return Accumulate(d, pass.first, i, pass.first_keep, hn::Div(g, root));
    }
  }
}

// Returns the new weights. `second` leaves out the accumulator's initial value, so that all state
// starts at zero.
template <typename D>
HWY_INLINE hn::Vec<D> FtrlAt(D d, const UpdatePass& pass, size_t i, hn::Vec<D> g, hn::Vec<D> w) {
  const auto initial = hn::Set(d, 0.1F);
  const auto rate = hn::Set(d, pass.step_size);
  const auto old_root = hn::Sqrt(hn::Add(hn::LoadU(d, pass.second.from + i), initial));
  const auto root = hn::Sqrt(hn::Add(Accumulate(d, pass.second, i, 1, hn::Mul(g, g)), initial));
  // root - old_root, without the cancellation.
  const auto growth = hn::Div(hn::Mul(g, g), hn::Add(root, old_root));
  const auto linear =
      Accumulate(d, pass.first, i, 1, hn::Sub(g, hn::Mul(hn::Div(growth, rate), w)));
  const auto l1 = hn::Set(d, pass.l1);
  const auto shrunk = hn::Div(hn::Sub(hn::CopySign(l1, linear), linear),
                              hn::Add(hn::Div(root, rate), hn::Set(d, 2 * pass.l2)));
  return hn::IfThenZeroElse(hn::Le(hn::Abs(linear), l1), shrunk);
}

// Updates whole vectors from `i` on, and returns where it stopped.
template <Direction kDirection, typename D>
HWY_INLINE size_t UpdateFrom(D d, const UpdatePass& pass, size_t i) {
  const auto& [first, second] = pass.gradient;
  for (; i + hn::Lanes(d) <= first.values.size(); i += hn::Lanes(d)) {
    auto sum = Times(d, first.factor, hn::LoadU(d, first.values.data() + i));
    if (!second.values.empty()) {
      sum = hn::Add(sum, Times(d, second.factor, hn::LoadU(d, second.values.data() + i)));
    }
    const auto w = hn::LoadU(d, pass.weights.from + i);
    const auto g = hn::Add(Times(d, pass.gradient_scale, sum), Times(d, pass.coupled_decay, w));
    if constexpr (kDirection == Direction::kFtrl) {
      hn::StoreU(FtrlAt(d, pass, i, g, w), d, pass.weights.to + i);
    } else {
      const auto step = Times(d, pass.step_size, DirectionAt<kDirection>(d, pass, i, g));
      hn::StoreU(hn::Sub(Times(d, pass.weight_scale, w), step), d, pass.weights.to + i);
    }
  }
  return i;
}

template <Direction kDirection>
void UpdateAll(const UpdatePass& shared) {
  // Stores cannot alias a local copy, so its constants stay in registers.
  const UpdatePass pass = shared;  // NOLINT(performance-unnecessary-copy-initialization)
  const size_t tail = UpdateFrom<kDirection>(hn::ScalableTag<float>(), pass, 0);
  UpdateFrom<kDirection>(hn::CappedTag<float, 1>(), pass, tail);
}

void UpdateKernel(const UpdatePass& pass) {
  switch (pass.direction) {
    case Direction::kGradient:
      return UpdateAll<Direction::kGradient>(pass);
    case Direction::kMomentum:
      return UpdateAll<Direction::kMomentum>(pass);
    case Direction::kNesterov:
      return UpdateAll<Direction::kNesterov>(pass);
    case Direction::kAdam:
      return UpdateAll<Direction::kAdam>(pass);
    case Direction::kNormalized:
      return UpdateAll<Direction::kNormalized>(pass);
    case Direction::kNormalizedMomentum:
      return UpdateAll<Direction::kNormalizedMomentum>(pass);
    case Direction::kFtrl:
      return UpdateAll<Direction::kFtrl>(pass);
  }
}

}  // namespace
}  // namespace pawl::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pawl {

HWY_EXPORT(UpdateKernel);

void RunUpdatePass(const UpdatePass& pass) { HWY_DYNAMIC_DISPATCH(UpdateKernel)(pass); }

}  // namespace pawl
#endif  // HWY_ONCE
