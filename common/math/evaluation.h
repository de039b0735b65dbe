#ifndef PAWL_COMMON_MATH_EVALUATION_H_
#define PAWL_COMMON_MATH_EVALUATION_H_

#include <cstdint>
#include <map>
#include <string>

#include "common/base/status.h"
#include "common/math/grouped_ranking.h"
#include "common/math/ranking.h"
#include "proto/wire.pb.h"

// From what each slice reports to the metrics of a step or of a whole evaluation.
namespace pawl {

using SliceReport = proto::TaskResult::Slice;
using MetricList = google::protobuf::RepeatedPtrField<proto::Metric>;

// The most samples that a run ranks within groups. The coordinator keeps them and sorts them in one
// go, during which it answers nobody.
inline constexpr uint64_t kMaxGroupedSamplesInARun = 10'000'000;

// kBadInput, about data.group, if `samples` are more than `most`.
Status CheckGroupedSamples(uint64_t samples, uint64_t most);

// A report of means by name. Each is over the slice's samples, unless it has a weight.
SliceReport ReportOfMeans(const std::map<std::string, double>& means,
                          const std::map<std::string, double>& weights = {});

// Combines the slices' metrics as their kinds say. The last bits depend on the order of the slices.
class MetricSums {
 public:
  void Add(const MetricList& metrics, double samples);
  // By name, and without those whose weights add up to 0.
  MetricList Metrics() const;

 private:
  struct Sum {
    proto::Metric::Kind kind = proto::Metric::MEAN;  // The first slice's.
    double values = 0;
    double weight = 0;
  };

  std::map<std::string, Sum> sums_;
};

// One evaluation. Its result depends neither on the order in which slices are added, nor on one
// being added again. Reports may come from the wire, and be anything.
class Evaluation {
 public:
  explicit Evaluation(uint64_t most_grouped_samples = kMaxGroupedSamplesInARun)
      : most_grouped_samples_(most_grouped_samples) {}

  // Slices are numbered from 0. kBadInput if there are too many AUCs or grouped samples.
  Status Add(uint64_t slice, double samples, const SliceReport& report);

  // Once every slice is in: the metrics by name, then the AUCs by name, then `gauc`.
  MetricList Finish();

 private:
  struct EarlySlice {
    MetricList metrics;
    double samples = 0;
  };

  uint64_t most_grouped_samples_;
  uint64_t summed_slices_ = 0;
  std::map<uint64_t, EarlySlice> early_;  // Those that wait for a lower one.
  MetricSums sums_;
  std::map<std::string, Ranking> rankings_;
  uint64_t grouped_samples_ = 0;
  GroupedRanking grouped_;
};

}  // namespace pawl

#endif  // PAWL_COMMON_MATH_EVALUATION_H_
