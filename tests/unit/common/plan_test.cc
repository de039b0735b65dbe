#include "common/model/plan.h"

#include <gtest/gtest.h>

#include "common/job/job.h"

namespace pawl {
namespace {

using SlotList = std::vector<std::string>;

// Plans for four tensors, of which the model itself freezes the last, and 100 samples.
Result<std::shared_ptr<const Plan>> PlanOfJob(std::string_view text) {
  proto::ModelSpec model;
  model.set_samples(100);
  for (const char* name : {"a.weight", "a.bias", "b[0].weight", "table"}) {
    proto::TensorSpec* tensor = model.add_tensors();
    tensor->set_name(name);
    tensor->add_shape(10);
  }
  model.mutable_tensors(3)->set_frozen(true);
  return Plan::Make(ParseJob(text, {"j"})->settings, model);
}

TEST(PlanTest, SlotsHaveTorchsNames) {
  const std::pair<std::string, SlotList> cases[] = {
      {"kind = 'sgd'", {}},
      {"kind = 'sgd', momentum = 0.9", {"momentum_buffer"}},
      {"kind = 'adam', momentum = 0.9", {"exp_avg", "exp_avg_sq"}},
      {"kind = 'adamw'", {"exp_avg", "exp_avg_sq"}},
      {"kind = 'adagrad', momentum = 0.9", {"sum"}},
      {"kind = 'rmsprop'", {"square_avg"}},
      {"kind = 'rmsprop', momentum = 0.9", {"square_avg", "momentum_buffer"}},
  };
  for (const auto& [keys, slots] : cases) {
    const auto plan = *PlanOfJob("optimizer = {" + keys + "}");
    EXPECT_EQ(plan->rules[0].slots, slots) << keys;
    EXPECT_EQ(plan->SlotsOf(plan->layout.parcels().at(0)), slots.size());
  }
}

TEST(PlanTest, LaterGroupsWinKeyByKey) {
  const auto plan = *PlanOfJob(R"(
      [optimizer]
      weight_decay = 0.5
      group = [
        {match = "*", frozen = true, lr_multiplier = 2},
        {match = ["a.*", "table"], frozen = false, kind = "adagrad", gradient_multiplier = 3},
        {match = "*.bias", weight_decay = 0, lr_multiplier = 4},
      ])");
  const std::vector<TensorRule>& rules = plan->rules;
  EXPECT_EQ(rules[0].lr_multiplier, 2);
  EXPECT_EQ(rules[0].weight_decay, 0.5);
  EXPECT_EQ(rules[1].lr_multiplier, 4);
  EXPECT_EQ(rules[1].weight_decay, 0);
  EXPECT_EQ(rules[1].gradient_multiplier, 3);
  EXPECT_EQ(rules[1].slots, SlotList{"sum"});
  EXPECT_TRUE(rules[2].frozen);
  EXPECT_EQ(rules[2].kind, proto::OptimizerSettings::SGD);
  // A group cannot thaw what the model froze.
  EXPECT_TRUE(rules[3].frozen);
  EXPECT_TRUE(rules[3].slots.empty());
}

TEST(PlanTest, RefusesAJobThatDoesNotFitTheModel) {
  const std::pair<const char*, const char*> cases[] = {
      {"optimizer.group = [{match = ['a.*', 'c.*']}]", "'c.*' matches no tensor"},
      {"data.drop_last = true\ntrain.batch_size = 101", "data.drop_last"},
  };
  for (const auto& [text, cause] : cases) {
    const Status status = PlanOfJob(text).status();
    EXPECT_EQ(status.code(), Status::Code::kBadInput);
    EXPECT_NE(status.message().find(cause), std::string::npos) << status.message();
  }
  EXPECT_TRUE(PlanOfJob("data.drop_last = true\ntrain.batch_size = 100").ok());
  EXPECT_EQ(Plan::Make({}, {}).status().code(), Status::Code::kBadInput);
}

TEST(PlanTest, PatternsMatchWholeNames) {
  EXPECT_TRUE(MatchesPattern("layers.[01].*", "layers.1.bias"));
  EXPECT_TRUE(MatchesPattern("*bias", "a/b.bias"));
  EXPECT_TRUE(MatchesPattern("b[0].weight", "b[0].weight"));
  EXPECT_FALSE(MatchesPattern("layers.1.*", "layers.10.bias"));
  EXPECT_FALSE(MatchesPattern("layers.1", "layers.1.bias"));
}

}  // namespace
}  // namespace pawl
