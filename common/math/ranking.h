#ifndef PAWL_COMMON_MATH_RANKING_H_
#define PAWL_COMMON_MATH_RANKING_H_

#include <array>
#include <cstdint>
#include <map>
#include <optional>

#include "proto/wire.pb.h"

namespace pawl {

// Bits that ascend as the scores do, and are the same for both zeros.
uint32_t AscendingBits(float score);

// How well scores put samples of two classes in order. It counts them in bins a 2,048th of a
// score's size wide, so slices can be added in any order and its memory is bounded.
//
// Weights are added as integers too, and none is rounded: each bin has a count for every scale,
// which is eight of a float's exponents. A proto::Ranking has the scale above the bin's 20 bits,
// and scale 0 counts ones.
class Ranking {
 public:
  void Add(float score, bool positive);
  // `weight` is finite, and not negative.
  void Add(float score, bool positive, float weight);
  void Add(const proto::Ranking& other);
  void Describe(proto::Ranking& ranking) const;

  // The area under the ROC curve, in which a pair in one bin counts half. Nothing unless it has
  // both classes.
  std::optional<double> Auc() const;

 private:
  std::map<uint32_t, std::array<uint64_t, 2>> counts_;  // By bin and scale, then by class.
};

// The area under the ROC curve, from sets of samples that tie, in ascending order of their scores.
class RocArea {
 public:
  // The weights of each class in one such set.
  void AddTie(double negatives, double positives) {
    ordered_pairs_ += positives * (negatives_ + 0.5 * negatives);
    negatives_ += negatives;
    positives_ += positives;
  }

  double weight() const { return negatives_ + positives_; }
  // Nothing unless it has both classes.
  std::optional<double> value() const {
    if (negatives_ == 0 || positives_ == 0) return std::nullopt;
    return ordered_pairs_ / (negatives_ * positives_);
  }

 private:
  double negatives_ = 0;
  double positives_ = 0;
  double ordered_pairs_ = 0;
};

}  // namespace pawl

#endif  // PAWL_COMMON_MATH_RANKING_H_
