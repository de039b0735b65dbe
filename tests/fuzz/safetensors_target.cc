#include <glog/logging.h>

#include <algorithm>

#include "common/base/bytes.h"
#include "common/model/model_spec.h"
#include "ps/checkpoint/tensors/tensor_bytes.h"
#include "tests/fuzz/target.h"
#include "tests/support/memory_file.h"

namespace pawl::fuzz {
namespace {

bool ReadWholeSafetensors(std::string_view bytes) {
  const Result<std::vector<SafeTensor>> tensors = ParseSafetensors(bytes);
  if (!tensors.ok()) {
    CHECK(tensors.status().code() == Status::Code::kBadInput) << tensors.status().message();
    return false;
  }
  MemoryFile file(bytes);
  for (const SafeTensor& tensor : *tensors) {
    CHECK_LE(tensor.offset, bytes.size());
    if (!IsFloatDtype(tensor.dtype)) continue;
    std::vector<std::byte> values(ValueCount(tensor.spec) * sizeof(double));
    CHECK(TensorBytes::Of(file, tensor).As("F64").read(0, values).ok());
  }
  return true;
}

// The header ends at the first zero byte.
std::string WithHeaderLength(std::string_view header_and_data) {
  std::string file;
  AppendNumber<uint64_t>(std::min(header_and_data.find('\0'), header_and_data.size()), file);
  return file.append(header_and_data);
}

// Also with the length put right, so that the header can grow and shrink.
bool RunSafetensors(std::string_view bytes) {
  ReadWholeSafetensors(WithHeaderLength(bytes.substr(std::min(sizeof(uint64_t), bytes.size()))));
  return ReadWholeSafetensors(bytes);
}

std::vector<Seed> SafetensorsSeeds() {
  const auto file = [](std::string_view dtype, int end) {
    return WithHeaderLength(
        fmt::format(R"({{"__metadata__":{{"a":"b"}},)"
                    R"("w":{{"dtype":"{}","shape":[2,1],"data_offsets":[0,{}]}}}})",
                    dtype, end) +
        std::string(2, '\0') + std::string(end - 2, '\xfc'));
  };
  return {{"f16", file("F16", 4)},  {"bf16", file("BF16", 4)}, {"f32", file("F32", 8)},
          {"f64", file("F64", 16)}, {"i64", file("I64", 16)},  {"short", file("F32", 7), false}};
}

std::vector<std::string> SafetensorsDictionary() {
  return {R"("dtype":)", R"("shape":[])", R"("data_offsets":[0,0])", "\\ud800",    "null", "1e999",
          "-1",          "4294967296,",   "18446744073709551615",    "68719476736"};
}

}  // namespace

const Target kSafetensorsTarget = {"safetensors", RunSafetensors, SafetensorsSeeds,
                                   SafetensorsDictionary};

}  // namespace pawl::fuzz
