#include <glog/logging.h>
#include <zlib.h>

#include "tests/fuzz/target.h"
#include "tests/support/memory_stream.h"
#include "worker/data/idx/idx.h"

namespace pawl::fuzz {
namespace {

bool RunIdx(std::string_view bytes) {
  const Result<IdxArray> array =
      ParseIdx({reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()});
  if (!array.ok()) {
    CHECK(array.status().code() == Status::Code::kBadInput) << array.status().message();
    return false;
  }
  uint64_t values = 1;
  for (const uint64_t extent : array->shape()) values *= extent;
  CHECK_EQ(values, array->samples() * array->values_per_sample());
  std::vector<float> sample(array->values_per_sample());
  for (const uint64_t index : {uint64_t{0}, array->samples() - 1}) {
    array->Prefetch(index);
    array->DecodeSample(index, sample.data());
  }
  array->At(values - 1);
  return true;
}

std::string Gzipped(std::string plain) {
  constexpr int kGzipWindow = 16 + MAX_WBITS;
  z_stream stream = {};
  CHECK_EQ(deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, kGzipWindow, 8, Z_DEFAULT_STRATEGY),
           Z_OK);
  std::string packed(deflateBound(&stream, plain.size()), '\0');
  stream.next_in = reinterpret_cast<Bytef*>(plain.data());
  stream.avail_in = plain.size();
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = packed.size();
  CHECK_EQ(deflate(&stream, Z_FINISH), Z_STREAM_END);
  packed.resize(stream.total_out);
  deflateEnd(&stream);
  return packed;
}

std::string IdxFile(IdxArray::Type type, char samples, char width, size_t value_bytes) {
  const std::string header = {0, 0, static_cast<char>(type), 2, 0, 0, 0, samples, 0, 0, 0, width};
  return header + std::string(value_bytes * samples * width, '\x7f');
}

std::vector<Seed> IdxSeeds() {
  using Type = IdxArray::Type;
  const std::string small = IdxFile(Type::kUint8, 2, 3, 1);
  return {{"u8", small},
          {"i8", IdxFile(Type::kInt8, 2, 3, 1)},
          {"i16", IdxFile(Type::kInt16, 2, 3, 2)},
          {"i32", IdxFile(Type::kInt32, 2, 3, 4)},
          {"f32", IdxFile(Type::kFloat32, 2, 3, 4)},
          {"f64", IdxFile(Type::kFloat64, 2, 3, 8)},
          {"gzip", Gzipped(IdxFile(Type::kUint8, 100, 100, 1))},
          {"gzip_members", Gzipped(small.substr(0, 7)) + Gzipped(small.substr(7))},
          {"extra_byte", small + "x", false}};
}

}  // namespace

const Target kIdxTarget = {"idx", RunIdx, IdxSeeds};

}  // namespace pawl::fuzz
