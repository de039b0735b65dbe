#ifndef PAWL_COMMON_MATH_RANKING_H_
#define PAWL_COMMON_MATH_RANKING_H_

#include <array>
#include <cstdint>
#include <map>
#include <optional>

#include "proto/wire.pb.h"

namespace pawl {

// How well scores put samples of two classes in order. It counts them in bins a 2,048th of a
// score's size wide, so slices can be added in any order and its memory is bounded.
class Ranking {
 public:
  void Add(float score, bool positive);
  void Add(const proto::Ranking& other);
  void Describe(proto::Ranking& ranking) const;

  // The area under the ROC curve, in which a pair in one bin counts half. Nothing unless it has
  // both classes.
  std::optional<double> Auc() const;

 private:
  std::map<uint32_t, std::array<uint64_t, 2>> counts_;  // By bin, then by class.
};

}  // namespace pawl

#endif  // PAWL_COMMON_MATH_RANKING_H_
