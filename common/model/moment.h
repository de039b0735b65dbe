#ifndef PAWL_COMMON_MODEL_MOMENT_H_
#define PAWL_COMMON_MODEL_MOMENT_H_

#include <compare>
#include <cstdint>

#include "proto/wire.pb.h"

namespace pawl {

// A place in a run's course. Where evaluations steer the run, a step has two: before and after its
// evaluation has counted.
struct Moment {
  static Moment Of(const proto::Moment& moment) { return {moment.step(), moment.evaluated()}; }
  void Describe(proto::Moment& moment) const {
    moment.set_step(step);
    moment.set_evaluated(evaluated);
  }
  auto operator<=>(const Moment&) const = default;  // NOLINT(modernize-use-nullptr): misfires

  uint64_t step = 0;
  bool evaluated = false;
};

}  // namespace pawl

#endif  // PAWL_COMMON_MODEL_MOMENT_H_
