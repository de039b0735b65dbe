#ifndef PAWL_TESTS_UNIT_CHECKPOINT_FIXTURE_H_
#define PAWL_TESTS_UNIT_CHECKPOINT_FIXTURE_H_

#include <gtest/gtest.h>

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/model/plan.h"
#include "ps/checkpoint/format/catalog.h"
#include "ps/checkpoint/shard_io/shard_io.h"
#include "tests/support/temp_folder.h"

namespace pawl {

using Code = Status::Code;
using Shapes = std::vector<std::pair<std::string, std::vector<uint64_t>>>;

// With Adam, unless `job` chooses an optimizer.
Plan PlanOf(const Shapes& shapes, uint32_t shards, proto::Job job = {});
Plan TinyPlan(uint32_t shards, proto::Job job = {});
// Has a tensor of several chunks, a scalar, an empty tensor and one with no slots.
Plan MixedPlan(uint32_t shards, proto::Job job = {});

// Differs by each argument, so that a misplaced value shows.
float ValueAt(uint64_t step, std::string_view tensor, std::string_view array, uint64_t element);
// Holds ValueAt everywhere.
ShardState StateAt(const Plan& plan, uint32_t shard, uint64_t step);
testing::AssertionResult SameState(const ShardState& actual, const ShardState& expected);

// BeginSave, SaveShard of StateAt for each shard, and Publish.
Result<Checkpoint> SaveStep(Storage storage, const Path& run_dir, const Plan& plan, uint64_t step,
                            std::string_view tag = "tag");
// Loads every shard up to the first failure. kFailed if one is not StateAt `step`.
Status LoadStep(Storage storage, const Path& checkpoint, const Plan& plan, uint64_t step);

testing::AssertionResult IsOk(const Status& status);
testing::AssertionResult Fails(const Status& status, Code code,
                               std::initializer_list<std::string_view> message_parts = {});

// A test with an empty folder on the real disk.
class OnRealDisk : public testing::Test {
 protected:
  static std::string Read(const Path& file);
  static void Write(const Path& file, std::string_view bytes);
  static void Flip(const Path& file, uint64_t offset);
  static std::vector<Path> FilesUnder(const Path& folder);

  Storage storage_ = RealStorage();
  const TempFolder temp_{"pawl-checkpoint"};
  const Path dir_ = temp_.path();
};

}  // namespace pawl

#endif  // PAWL_TESTS_UNIT_CHECKPOINT_FIXTURE_H_
