#include "worker/data/idx/idx.h"

#include <gtest/gtest.h>

#include "tests/support/memory_stream.h"
#include "tests/unit/worker/idx_bytes.h"

namespace pawl {
namespace {

using testing::IsSubstring;

TEST(Idx, DecodesEveryTypePlainOrGzip) {
  const struct {
    uint8_t type;
    Bytes values;
    std::vector<float> second_sample;
  } cases[] = {
      {0x08, {1, 2, 255, 51}, {1, 0.2f}},
      {0x09, {1, 2, 0xff, 51}, {-1, 51}},
      {0x0b, Bytes(4) + Bytes{0xff, 0xfe, 1, 2}, {-2, 258}},
      {0x0c, Bytes(8) + Bytes{0xff, 0xff, 0xff, 0xfd, 0, 1, 0, 2}, {-3, 65538}},
      {0x0d, Bytes(8) + Bytes{0x3f, 0xc0, 0, 0, 0xc1, 0x20, 0, 0}, {1.5, -10}},
      {0x0e, Bytes(16) + Bytes{0x3f, 0xf8} + Bytes(6) + Bytes{0xc0, 0x24} + Bytes(6), {1.5, -10}},
  };
  for (const auto& test : cases) {
    const Bytes plain = IdxBytes(test.type, {2, 1, 2}, test.values);
    for (const Bytes& file : {plain, Gzip(plain)}) {
      const auto array = ParseIdx(file);
      ASSERT_TRUE(array.ok()) << array.status().message();
      EXPECT_EQ(array->shape(), (std::vector<uint64_t>{2, 1, 2}));
      std::vector<float> sample(array->values_per_sample());
      array->DecodeSample(1, sample.data());
      EXPECT_EQ(sample, test.second_sample) << "type " << int{test.type};
    }
  }
}

TEST(Idx, JoinsGzipMembers) {
  const auto array = ParseIdx(Gzip(IdxBytes(8, {3}, {7})) + Gzip({}) + Gzip({8, 9}));
  ASSERT_TRUE(array.ok()) << array.status().message();
  EXPECT_EQ(array->At(0), 7);
  EXPECT_EQ(array->At(2), 9);
}

TEST(Idx, GrowsForAFileThatCompressesWell) {
  Bytes values(3 << 20);
  for (size_t i = 0; i < values.size(); i += 4099) values[i] = i % 251;
  const Bytes file = Gzip(IdxBytes(8, {3 << 10, 1 << 10}, values));
  ASSERT_LT(file.size() * 64, values.size());
  const auto array = ParseIdx(file);
  ASSERT_TRUE(array.ok()) << array.status().message();
  for (size_t i = 0; i < values.size(); i += 4099) ASSERT_EQ(array->At(i), i % 251);
}

TEST(Idx, NamesWhatIsWrong) {
  const Bytes good = IdxBytes(8, {2, 2}, {1, 2, 3, 4});
  Bytes wrong_checksum = Gzip(good);
  wrong_checksum[wrong_checksum.size() - 8] ^= 1;
  const std::pair<Bytes, const char*> cases[] = {
      {{}, "it is empty"},
      {{'<', 'h', 't', 'm', 'l'}, "not an idx file: it starts with 0x3c68746d"},
      {IdxBytes(0x0a, {1}, {1}), "not an idx file"},
      {IdxBytes(8, {}, {1}), "not an idx file"},
      {{0, 0, 8, 2, 0, 0, 0, 1}, "truncated inside its idx header"},
      {IdxBytes(8, {0, 2}, {}), "no samples"},
      {IdxBytes(8, {2, 0}, {}), "no values"},
      {IdxBytes(8, {2, 2}, {1, 2, 3}), "declares 4 bytes of values, and it has 3"},
      {IdxBytes(8, {~0u, ~0u, ~0u}, {1}), "more than 2^64 bytes"},
      // An exabyte: had the reader believed it, the message would be about memory.
      {IdxBytes(8, {1 << 30, 1 << 30}, {1}), "truncated"},
      {Gzip(IdxBytes(8, {1 << 30, 1 << 30}, {1})), "truncated"},
      {good + Bytes{0}, "extra bytes after the 4"},
      {Gzip(good + Bytes{0}), "extra bytes after the 4"},
      {Gzip(good) + Bytes{0}, "extra bytes after the end of its gzip data"},
      {wrong_checksum, "gzip data is damaged"},
  };
  for (const auto& [file, message] : cases) {
    const Status status = ParseIdx(file).status();
    EXPECT_EQ(status.code(), Status::Code::kBadInput) << message;
    EXPECT_PRED_FORMAT2(IsSubstring, message, status.message());
  }
}

TEST(Idx, RefusesEveryTruncation) {
  const Bytes plain = IdxBytes(0x0b, {2, 3}, Bytes(12, 5));
  for (const Bytes& file : {plain, Gzip(plain)}) {
    for (size_t size = 0; size < file.size(); ++size) {
      EXPECT_EQ(ParseIdx(std::span(file).first(size)).status().code(), Status::Code::kBadInput)
          << size;
    }
  }
}

TEST(Idx, StopsInTheMiddleWhenCancelled) {
  const Bytes file = IdxBytes(8, {3 << 20}, Bytes(3 << 20));
  int asked = 0;
  const auto array = IdxArray::Read(*OpenMemory(file), [&] { return ++asked == 2; });
  EXPECT_EQ(array.status().code(), Status::Code::kCancelled);
}

}  // namespace
}  // namespace pawl
