#include <gtest/gtest.h>
#include <sys/mman.h>

#include "common/job/job.h"
#include "ps/shard/spares.h"

namespace pawl {
namespace {

bool IsResident(const float* values) {
  unsigned char state = 0;
  return mincore(const_cast<float*>(values), 1, &state) == 0 && (state & 1) != 0;
}

TEST(SparesTest, TheyAreThereFromTheAnnouncementUntilTheSnapshotsStepIsApplied) {
  proto::ModelSpec model;
  model.set_samples(10);
  model.add_tensors()->set_name("w");
  model.mutable_tensors(0)->add_shape(8 * kParcelElements);
  const auto job = ParseJob("train.slices = 1\noptimizer.kind = 'adam'", {"/job.toml"});
  const auto plan = *Plan::Make(job->settings, model);
  Spares spares(*plan, 0);
  EXPECT_TRUE(spares.At(7).weights.empty());

  spares.Prepare()();
  EXPECT_FALSE(spares.Prepare());
  const float* const last = spares.At(7).slots[1].values().data();
  spares.At(7).slots[1].mutable_values()[0] = 1;
  // As one that an update has made the shard's own.
  Buffer kept = spares.At(7).slots[0];
  kept.mutable_values().back() = 2;
  spares.NoteSnapshot(10);
  EXPECT_FALSE(spares.Release(11));
  EXPECT_TRUE(IsResident(last));

  spares.Release(12)();
  EXPECT_TRUE(spares.At(7).weights.empty());
  EXPECT_FALSE(IsResident(last));
  EXPECT_EQ(kept.values().back(), 2);

  // A snapshot that was not announced gets them too.
  spares.NoteSnapshot(20);
  EXPECT_EQ(spares.At(7).weights.size(), kParcelElements);
}

}  // namespace

}  // namespace pawl
