#include "ps/optimizer/schedule.h"

#include <gtest/gtest.h>

#include <cmath>
#include <numbers>

#include "common/job/job.h"
#include "common/math/portable.h"

namespace pawl {
namespace {

proto::OptimizerSettings ScheduleOf(const std::string& keys) {
  return ParseJob("optimizer = {lr = 8, " + keys + "}", {"j"})->settings.optimizer();
}

TEST(ScheduleTest, GivesTheDocumentedRates) {
  // Each run is as long as its list.
  const std::pair<const char*, std::vector<double>> cases[] = {
      {"schedule = 'constant', min_lr = 1", {8, 8, 8}},
      {"warmup_steps = 4", {2, 4, 6, 8, 8, 8}},
      {"schedule = 'linear'", {8, 6, 4, 2}},
      {"schedule = 'linear', warmup_steps = 2, min_lr = 4", {4, 8, 8, 7, 6, 5}},
      {"schedule = 'linear', schedule_steps = 2, min_lr = 2", {8, 5, 2, 2, 2}},
      {"schedule = 'linear', schedule_steps = 8", {8, 7, 6}},
      {"schedule = 'cosine'", {8, 6, 2}},
      {"schedule = 'cosine', warmup_steps = 2, schedule_steps = 4", {4, 8, 8, 4, 0, 0}},
      {"schedule = 'cosine', warmup_steps = 8", {1, 2, 3}},
      {"schedule = 'cosine', warmup_steps = 2, schedule_steps = 1, min_lr = 1", {4, 8, 1, 1}},
      {"schedule = 'step', decay_every_steps = 2, decay_factor = 0.5", {8, 8, 4, 4, 2}},
      {"schedule = 'step', decay_every_steps = 1, warmup_steps = 2, min_lr = 0.5",
       {4, 8, 8, 0.8, 0.5, 0.5}},
      {"schedule = 'step', decay_every_steps = 1, schedule_steps = 1", {8, 0.8, 0.8}},
  };
  for (const auto& [keys, rates] : cases) {
    for (size_t step = 0; step < rates.size(); ++step) {
      EXPECT_NEAR(LearningRate(ScheduleOf(keys), step, rates.size()), rates[step], 1e-14)
          << keys << ", step " << step;
    }
  }
}

TEST(ScheduleTest, CosineFollowsTheRecurrenceOfCosineAnnealingLr) {
  constexpr int kSteps = 1000;
  const proto::OptimizerSettings settings = ScheduleOf("schedule = 'cosine', min_lr = 0.5");
  const auto wave = [](int step) { return 1 + std::cos(std::numbers::pi * step / kSteps); };
  double rate = 8;
  for (int step = 0; step < kSteps; ++step) {
    ASSERT_NEAR(LearningRate(settings, step, kSteps), rate, 1e-12) << step;
    rate = 0.5 + (rate - 0.5) * wave(step + 1) / wave(step);
  }
}

TEST(ScheduleTest, CountsPast32Bits) {
  constexpr uint64_t kHalf = uint64_t{1} << 40;
  EXPECT_EQ(LearningRate(ScheduleOf("schedule = 'linear'"), kHalf, 2 * kHalf), 4);
  EXPECT_EQ(LearningRate(ScheduleOf("schedule = 'step', decay_every_steps = 1"), kHalf, 2 * kHalf),
            0);
}

TEST(PortableMathTest, AgreesWithLibm) {
  EXPECT_EQ(RaisedCosine(0), 1);
  EXPECT_EQ(RaisedCosine(1), 0);
  for (int i = 0; i <= 4096; ++i) {
    const double x = i / 4096.0;
    ASSERT_NEAR(RaisedCosine(x), (1 + std::cos(std::numbers::pi * x)) / 2, 1e-15) << x;
    ASSERT_NEAR(IntegerPower(0.999, i), std::pow(0.999, i), 1e-13) << i;
  }
}

}  // namespace
}  // namespace pawl
