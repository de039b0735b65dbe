#include <cmath>

#include "common/base/bytes.h"
#include "ps/checkpoint/tensors/tensor_bytes.h"
#include "tests/support/memory_file.h"
#include "tests/unit/checkpoint/fixture.h"

namespace pawl {
namespace {

template <typename Number>
std::string Raw(std::initializer_list<Number> numbers) {
  std::string bytes;
  for (const Number number : numbers) AppendNumber(number, bytes);
  return bytes;
}

std::string WithHeader(std::string_view header, std::string_view data = "") {
  return Raw<uint64_t>({header.size()}).append(header).append(data);
}

struct Stored {
  std::string name, dtype, shape, bytes;
};

std::string Safetensors(const std::vector<Stored>& tensors) {
  std::string header = R"({"__metadata__": {"a": "b"})";
  std::string data;
  for (const Stored& tensor : tensors) {
    header += fmt::format(R"(,"{}": {{"dtype": "{}", "shape": [{}], "data_offsets": [{}, {}]}})",
                          tensor.name, tensor.dtype, tensor.shape, data.size(),
                          data.size() + tensor.bytes.size());
    data += tensor.bytes;
  }
  return WithHeader(header + "}", data);
}

proto::Job StartingFrom(const Path& path, const std::vector<std::string>& exclude = {}) {
  proto::Job job;
  job.mutable_model()->set_init_from(path);
  for (const std::string& pattern : exclude) job.mutable_model()->add_init_exclude(pattern);
  return job;
}

class InitFrom : public OnRealDisk {
 protected:
  Result<InitialState> Initialize(const Plan& plan, uint32_t shard = 0) {
    TransferProgress progress;
    return InitializeShard(storage_, plan, shard, progress);
  }

  Result<InitialState> FromFile(const std::vector<Stored>& tensors, const Shapes& model,
                                const std::vector<std::string>& exclude = {}) {
    Write(file_, Safetensors(tensors));
    return Initialize(PlanOf(model, 1, StartingFrom(file_, exclude)));
  }

  static std::vector<float> Weights(const InitialState& initial) {
    const std::span<const float> values = initial.state.parcels.at(0).weights.values();
    return {values.begin(), values.end()};
  }

  // The weights of StateAt `step`, with all else as in a new run.
  static ShardState WeightsOnly(const Plan& plan, uint32_t shard, uint64_t step) {
    ShardState state = StateAt(plan, shard, step);
    state.step = 0;
    for (ParcelState& parcel : state.parcels) {
      for (Buffer& slot : parcel.slots) slot = Buffer::Zeros(slot.size());
      parcel.updates.assign(parcel.updates.size(), 0);
    }
    return state;
  }

  const Path file_ = dir_ / "start.safetensors";
};

TEST_F(InitFrom, UnsetGivesZeros) {
  ShardState zeros = WeightsOnly(TinyPlan(1), 0, 0);
  zeros.parcels[0].weights = Buffer::Zeros(11);
  const InitialState initial = *Initialize(TinyPlan(1));
  EXPECT_TRUE(SameState(initial.state, zeros));
  EXPECT_EQ(initial.given, (std::vector<bool>{false, false}));
}

TEST_F(InitFrom, EveryFloatTypeIsConverted) {
  const Result<InitialState> initial =
      FromFile({{"f64", "F64", "", Raw<double>({0.1})},
                {"f16", "F16", "2, 2", Raw<uint16_t>({0x3c00, 0xc100, 0x0001, 0x7bff})},
                {"bf16", "BF16", "2", Raw<uint16_t>({0x3fc0, 0xc2f7})},
                {"f32", "F32", "1", Raw<float>({-3.25F})}},
               {{"f32", {1}}, {"f16", {2, 2}}, {"bf16", {2}}, {"f64", {}}});
  ASSERT_TRUE(IsOk(initial.status()));
  EXPECT_EQ(Weights(*initial),
            (std::vector<float>{-3.25F, 1, -2.5F, 0x1p-24F, 65504, 1.5F, -123.5F, 0.1F}));
}

TEST_F(InitFrom, AFileACheckpointAndARunFolderGiveWeightsOnlyToEachShard) {
  const Shapes model = {{"w", {150000}}};
  const Path older = SaveStep(storage_, dir_, PlanOf(model, 2), 1)->path;
  const Path newer = SaveStep(storage_, dir_, PlanOf(model, 2), 2)->path;
  std::string doubles;
  for (int i = 0; i < 150000; ++i) AppendNumber<double>(ValueAt(3, "w", "weights", i), doubles);
  Write(file_, Safetensors({{"w", "F64", "150000", doubles}}));
  for (const auto& [path, step] : {std::pair(older, 1), {dir_, 2}, {file_, 3}}) {
    const Plan plan = PlanOf(model, 3, StartingFrom(path));
    for (uint32_t shard = 0; shard < 3; ++shard) {
      const InitialState initial = *Initialize(plan, shard);
      EXPECT_TRUE(SameState(initial.state, WeightsOnly(plan, shard, step))) << path;
      EXPECT_EQ(initial.given, std::vector<bool>{true});
    }
  }
  Flip(newer / "manifest", 30);
  EXPECT_TRUE(Fails(Initialize(PlanOf(model, 1, StartingFrom(dir_))).status(), Code::kBadInput,
                    {"model.init_from", "step-2/manifest is damaged"}));
}

TEST_F(InitFrom, ColumnsKeepTheOrderThatTheyHaveInACheckpoint) {
  const auto plan = [&](const char* first, const char* second) {
    proto::Job job = StartingFrom(dir_);
    job.mutable_data()->add_numeric(first);
    job.mutable_data()->add_numeric(second);
    return PlanOf({{"w", {2}}}, 1, job);
  };
  ASSERT_TRUE(SaveStep(storage_, dir_, plan("a", "b"), 1).ok());
  EXPECT_TRUE(IsOk(Initialize(plan("a", "b")).status()));
  EXPECT_TRUE(IsOk(Initialize(plan("a", "renamed")).status()));
  EXPECT_TRUE(
      Fails(Initialize(plan("b", "a")).status(), Code::kBadInput, {"data.numeric", "a, b"}));
}

TEST_F(InitFrom, PatternsExcludeOnBothSides) {
  const Result<InitialState> initial =
      FromFile({{"body", "F32", "1", Raw<float>({4})},
                {"head.w", "F32", "2", Raw<float>({NAN, 1})},
                {"count", "I64", "", Raw<int64_t>({3})}},
               {{"head.w", {1}}, {"body", {1}}, {"new", {1}}}, {"head.*", "count", "n?w"});
  ASSERT_TRUE(IsOk(initial.status()));
  EXPECT_EQ(Weights(*initial), (std::vector<float>{0, 4, 0}));
  EXPECT_EQ(initial->given, (std::vector<bool>{false, true, false}));
}

TEST_F(InitFrom, AnyOtherMismatchIsNamed) {
  const Stored good = {"w", "F32", "1, 2", Raw<float>({1, 2})};
  const Shapes model = {{"w", {1, 2}}};
  const std::vector<std::pair<std::vector<Stored>, std::string_view>> cases = {
      {{}, "'w' is missing in"},
      {{good, {"x", "F32", "", Raw<float>({1})}}, "'x' is () in"},
      {{{"w", "F32", "2, 1", good.bytes}}, "'w' is (2, 1) in"},
      {{{"w", "I32", "1, 2", good.bytes}}, "'w' has dtype I32"},
      {{{"w", "F32", "1, 2", Raw<float>({1, NAN})}}, "'w' in"},
      {{{"w", "F16", "1, 2", Raw<uint16_t>({0, 0xfc00})}}, "not a finite"},
      {{{"w", "F64", "1, 2", Raw<double>({1e300, 0})}},
       "'w' has a value that is too large for F32"},
  };
  for (const auto& [tensors, message] : cases) {
    EXPECT_TRUE(
        Fails(FromFile(tensors, model).status(), Code::kBadInput, {"model.init_from", message}));
  }
  EXPECT_TRUE(Fails(FromFile({good}, model, {"typo*"}).status(), Code::kBadInput,
                    {"model.init_exclude", "'typo*'"}));
  Write(file_, Safetensors({good}).substr(0, 20));
  for (const Path& path : {file_, dir_, dir_ / "absent"}) {
    EXPECT_TRUE(Fails(Initialize(PlanOf(model, 1, StartingFrom(path))).status(), Code::kBadInput,
                      {"model.init_from", path.string()}));
  }
}

TEST_F(InitFrom, OffsetsPassFourGibibytes) {
  constexpr uint64_t kElements = (uint64_t{1} << 31) + 1;
  const std::string header = *MakeSafetensorsHeader(PlanOf({{"w", {kElements}}}, 1).model, {});
  Write(file_, header);
  std::filesystem::resize_file(file_, header.size() + kElements * sizeof(float));  // A hole.
  Flip(file_, header.size() + (kElements - 1) * sizeof(float));
  const auto file = *storage_.databases.OpenFile(file_);
  std::vector<float> values(2);
  const TensorBytes bytes = TensorBytes::Of(*file, ReadSafetensorsHeader(*file)->at(0));
  ASSERT_TRUE(
      IsOk(bytes.read((kElements - 2) * sizeof(float), std::as_writable_bytes(std::span(values)))));
  EXPECT_EQ(BytesOf(values), Raw<uint32_t>({0, 0xff}));
}

TEST(SafetensorsParser, RefusesMalformedFiles) {
  const auto entry = [](std::string_view shape, std::string_view offsets) {
    return WithHeader(fmt::format(R"({{"w": {{"dtype": "F32", "shape": {}, "data_offsets": {}}}}})",
                                  shape, offsets),
                      "12345678");
  };
  const std::string good = entry("[2]", "[0, 8]");
  ASSERT_EQ(ParseSafetensors(good)->at(0).offset, good.size() - 8);
  std::vector<std::string> files = {
      Raw<uint64_t>({UINT64_MAX, 0}),
      WithHeader("[]"),
      WithHeader(std::string(200000, '[') + std::string(200000, ']')),
      WithHeader(R"({"w": 1})"),
      WithHeader(R"({"w": {"dtype": 1, "shape": [], "data_offsets": [0, 0]}})"),
      entry("2", "[0, 8]"),
      entry("[-2]", "[0, 8]"),
      entry("[2.0]", "[0, 8]"),
      entry("[1e999]", "[0, 8]"),
      entry("[1]", "[0, 8]"),
      entry("[4294967296, 4294967296]", "[0, 0]"),
      entry("[2]", "[0]"),
      entry("[2]", "[4, 12]"),
      entry("[1]", "[0, 4]"),
      entry("[1]", "[4, 8]"),
      WithHeader(R"({"a": {"dtype": "U8", "shape": [2], "data_offsets": [0, 2]},
                     "b": {"dtype": "U8", "shape": [1], "data_offsets": [1, 2]}})",
                 "12"),
      entry("[2]", "[18446744073709551612, 4]"),
  };
  for (size_t size = 0; size < good.size(); ++size) files.push_back(good.substr(0, size));
  for (const std::string& file : files) {
    EXPECT_TRUE(Fails(ParseSafetensors(file).status(), Code::kBadInput)) << file.substr(0, 100);
  }
}

}  // namespace
}  // namespace pawl
