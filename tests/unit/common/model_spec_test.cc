#include "common/model/model_spec.h"

#include <gtest/gtest.h>

#include "common/base/limits.h"

namespace pawl {
namespace {

using NamedShapes = std::vector<std::pair<std::string, std::vector<uint64_t>>>;

constexpr uint64_t kTwoTo32 = uint64_t{1} << 32;

proto::ModelSpec SpecOf(const NamedShapes& tensors, uint64_t samples = 10) {
  proto::ModelSpec model;
  model.set_samples(samples);
  for (const auto& [name, shape] : tensors) {
    proto::TensorSpec* tensor = model.add_tensors();
    tensor->set_name(name);
    for (const uint64_t extent : shape) tensor->add_shape(extent);
  }
  return model;
}

void ExpectBadModel(const Status& status, const char* cause) {
  EXPECT_EQ(status.code(), Status::Code::kBadInput) << cause;
  EXPECT_NE(status.message().find(cause), std::string::npos) << status.message();
}

TEST(ModelSpecTest, CountsElementsWithoutOverflow) {
  const std::pair<std::vector<uint64_t>, uint64_t> cases[] = {
      {{}, 1},
      {{3, 4}, 12},
      {{kTwoTo32, 3}, 3 * kTwoTo32},
      {{kTwoTo32, kTwoTo32}, kMaxModelElements + 1},
      {{kTwoTo32, kTwoTo32, 0}, 0},
  };
  for (const auto& [shape, count] : cases) {
    EXPECT_EQ(ElementCount(SpecOf({{"w", shape}}).tensors(0)), count);
  }
}

TEST(ModelSpecTest, RefusesMalformedModels) {
  EXPECT_TRUE(CheckModel(SpecOf({{"empty", {0}}, {"w", {kMaxModelElements}}}, kMaxSamples)).ok());
  const std::pair<proto::ModelSpec, const char*> cases[] = {
      {SpecOf({}), "no values"},
      {SpecOf({{"w", {0}}}), "no values"},
      {SpecOf({{"w", {1}}}, 0), "no training samples"},
      {SpecOf({{"w", {1}}}, kMaxSamples + 1), "samples"},
      {SpecOf({{"", {1}}}), "tensor name"},
      {SpecOf({{std::string("a\0b", 3), {1}}}), "tensor name"},
      {SpecOf({{std::string(kMaxNameBytes + 1, 'x'), {1}}}), "tensor name"},
      {SpecOf({{"w", {1}}, {"w", {2}}}), "two tensors are named 'w'"},
      {SpecOf({{"w", std::vector<uint64_t>(kMaxTensorRank + 1, 1)}}), "dimensions"},
      {SpecOf({{"w", {kMaxModelElements}}, {"b", {1}}}), "with tensor 'b'"},
      {SpecOf({{"w", {kTwoTo32, kTwoTo32}}}), "with tensor 'w'"},
  };
  for (const auto& [model, cause] : cases) ExpectBadModel(CheckModel(model), cause);
}

TEST(ModelSpecTest, NamesTheFirstDifferenceAndBothDescriptions) {
  const NamedShapes tensors = {{"w", {2, 3}}, {"b", {2}}};
  const proto::ModelSpec run = SpecOf(tensors);
  EXPECT_TRUE(CheckSameModel(run, run).ok());
  const std::pair<proto::ModelSpec, const char*> cases[] = {
      {SpecOf({{"w", {3, 2}}, {"b", {2}}}), "'w' is (2, 3) in the run and (3, 2) in the worker"},
      {SpecOf({{"w", {2, 3}}}), "'b' is (2) in the run and missing in the worker"},
      {SpecOf({{"w", {2, 3}}, {"b", {2}}, {"c", {}}}), "'c' is missing in the run and ()"},
      {SpecOf({{"b", {2}}, {"w", {2, 3}}}), "tensor 0 is 'w' in the run and 'b' in the worker"},
      {SpecOf(tensors, kTwoTo32 + 10), "10 in the run and 4294967306 in the worker"},
  };
  for (const auto& [worker, cause] : cases) ExpectBadModel(CheckSameModel(run, worker), cause);
}

}  // namespace
}  // namespace pawl
