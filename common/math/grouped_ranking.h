#ifndef PAWL_COMMON_MATH_GROUPED_RANKING_H_
#define PAWL_COMMON_MATH_GROUPED_RANKING_H_

#include <cstdint>
#include <deque>
#include <optional>

#include "proto/wire.pb.h"

namespace pawl {

// How well scores put samples of two classes in order within each group, such as a user's. It
// keeps 16 bytes for each sample, and gives the same bits in whatever order they were added.
class GroupedRanking {
 public:
  // Passes over a sample that lacks a score or a label, or whose weight is not above 0 and finite.
  void Add(const proto::GroupedScores& scores);

  // The mean of the groups' exact AUCs, in which a tie counts half, over the groups that have both
  // classes. Each counts for the weight of its samples. Nothing if there is no such group, and NaN
  // if a score was.
  std::optional<double> MeanAuc();

 private:
  struct Sample {
    int64_t group = 0;
    uint32_t score = 0;  // As AscendingBits.
    float weight = 0;    // Negated for class 0.
  };

  std::deque<Sample> samples_;  // Unlike a vector, it never holds them twice.
  bool has_nan_ = false;
};

}  // namespace pawl

#endif  // PAWL_COMMON_MATH_GROUPED_RANKING_H_
