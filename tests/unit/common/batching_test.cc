#include "common/model/batching.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <set>

namespace pawl {
namespace {

using Samples = std::vector<int64_t>;

proto::Job BatchingJob(uint64_t batch_size, uint32_t slices, bool shuffle = true) {
  proto::Job job;
  job.mutable_train()->set_batch_size(batch_size);
  job.mutable_train()->set_slices(slices);
  job.mutable_data()->set_shuffle(shuffle);
  return job;
}

Samples SamplesOfSteps(const Batching& batching, uint64_t first, uint64_t count) {
  Samples all;
  Samples slice_samples;
  for (uint64_t step = first; step < first + count; ++step) {
    const size_t before = all.size();
    for (uint32_t slice = 0; slice < batching.Slices(step); ++slice) {
      batching.FillSlice(step, slice, slice_samples);
      EXPECT_FALSE(slice_samples.empty());
      EXPECT_EQ(slice_samples.size(), batching.SliceSize(step, slice));
      all.insert(all.end(), slice_samples.begin(), slice_samples.end());
    }
    EXPECT_EQ(all.size() - before, batching.BatchSize(step));
  }
  return all;
}

Samples FirstSamples(size_t count) {
  Samples samples(count);
  std::iota(samples.begin(), samples.end(), 0);
  return samples;
}

TEST(BatchingTest, EachSampleCountsOnceAnEpoch) {
  for (const uint64_t samples : {1, 2, 16, 17, 63, 64, 65, 1000}) {
    for (const auto& [batch_size, slices] : {std::pair{1, 1}, {16, 3}, {7, 9}, {2000, 4}}) {
      const Batching batching(BatchingJob(batch_size, slices), samples);
      const uint64_t steps = batching.total_steps();
      for (const uint64_t epoch : {uint64_t{0}, uint64_t{1}, uint64_t{1} << 33}) {
        EXPECT_EQ(batching.Epoch((epoch + 1) * steps - 1), epoch);
        Samples seen = SamplesOfSteps(batching, epoch * steps, steps);
        std::ranges::sort(seen);
        EXPECT_EQ(seen, FirstSamples(samples)) << batch_size << " in " << slices;
      }
    }
  }
}

TEST(BatchingTest, SlicesAreUnevenAndTheLastBatchIsShort) {
  const Batching batching(BatchingJob(10, 4, false), 22);
  EXPECT_EQ(batching.total_steps(), 3U);
  const uint64_t sizes[3][4] = {{3, 3, 2, 2}, {3, 3, 2, 2}, {1, 1, 0, 0}};
  for (uint64_t step = 0; step < 3; ++step) {
    for (uint32_t slice = 0; slice < 4; ++slice) {
      EXPECT_EQ(batching.SliceSize(step, slice), sizes[step][slice]);
    }
  }
  EXPECT_EQ(batching.Slices(2), 2U);
  EXPECT_EQ(SamplesOfSteps(batching, 3, 3), FirstSamples(22));
}

TEST(BatchingTest, DropLastLeavesOutTheShortBatch) {
  proto::Job job = BatchingJob(10, 2, false);
  job.mutable_data()->set_drop_last(true);
  job.mutable_train()->set_epochs(3);
  const Batching batching(job, 29);
  EXPECT_EQ(batching.total_steps(), 6U);
  EXPECT_EQ(SamplesOfSteps(batching, 2, 2), FirstSamples(20));
}

TEST(BatchingTest, TheOrderDependsOnSeedAndEpochButNotOnSlices) {
  proto::Job job = BatchingJob(100, 3);
  const Samples order = SamplesOfSteps(Batching(job, 100), 0, 1);
  EXPECT_NE(order, FirstSamples(100));
  EXPECT_EQ(order, SamplesOfSteps(Batching(BatchingJob(100, 7), 100), 0, 1));
  EXPECT_NE(order, SamplesOfSteps(Batching(job, 100), 1, 1));
  job.mutable_run()->set_seed(uint64_t{1} << 32);
  EXPECT_NE(order, SamplesOfSteps(Batching(job, 100), 0, 1));
}

TEST(BatchingTest, CountsPast32Bits) {
  constexpr int64_t kSamples = (int64_t{1} << 35) + 2;
  constexpr uint64_t kLastStep = uint64_t{1} << 33;
  const Batching ordered(BatchingJob(4, 3, false), kSamples);
  EXPECT_EQ(ordered.total_steps(), kLastStep + 1);
  EXPECT_EQ(SamplesOfSteps(ordered, kLastStep, 2),
            (Samples{kSamples - 2, kSamples - 1, 0, 1, 2, 3}));

  const Samples drawn = SamplesOfSteps(Batching(BatchingJob(4, 3), kSamples), kLastStep - 100, 100);
  const std::set<int64_t> distinct(drawn.begin(), drawn.end());
  EXPECT_EQ(distinct.size(), 400U);
  EXPECT_GE(*distinct.begin(), 0);
  EXPECT_GT(*distinct.rbegin(), kSamples / 2);
  EXPECT_LT(*distinct.rbegin(), kSamples);
}

TEST(BatchingTest, TheLengthIsInStepsOrEpochsAndSaturates) {
  proto::Job job = BatchingJob(1, 1);
  for (const uint64_t samples : {10'000, 1'000'000}) {
    job.mutable_train()->set_epochs(1'000'000'000'000'000);
    EXPECT_EQ(Batching(job, samples).total_steps(), uint64_t{INT64_MAX});
  }
  job.mutable_train()->set_steps(7);
  EXPECT_EQ(Batching(job, 1000).total_steps(), 7U);
}

TEST(BatchingTest, EverySliceHasItsOwnSeed) {
  const Batching batching(BatchingJob(8, 4), 100);
  std::set<uint64_t> seeds;
  for (const uint64_t step : {uint64_t{0}, uint64_t{1}, uint64_t{1} << 32}) {
    for (uint32_t slice = 0; slice < 4; ++slice) seeds.insert(batching.SliceSeed(step, slice));
  }
  EXPECT_EQ(seeds.size(), 12U);
}

TEST(BatchingTest, EvaluationTakesEverySampleInOrder) {
  const Batching batching(BatchingJob(10, 3), 100);
  for (const uint64_t samples : {0, 1, 8, 9}) {
    Samples all;
    Samples part;
    for (uint32_t slice = 0; slice < batching.EvalSlices(samples); ++slice) {
      batching.FillEvalSlice(samples, slice, part);
      EXPECT_LE(part.size(), 4U);
      all.insert(all.end(), part.begin(), part.end());
    }
    EXPECT_EQ(all, FirstSamples(samples));
  }
  constexpr uint64_t kMany = (uint64_t{1} << 40) + 1;
  uint64_t total = 0;
  for (uint32_t slice = 0; slice < batching.EvalSlices(kMany); ++slice) {
    total += batching.EvalSliceSize(kMany, slice);
  }
  EXPECT_EQ(total, kMany);
}

}  // namespace
}  // namespace pawl
