// The sample cache. It must give a text file's samples back, and after damage either the same
// samples or kDamaged. An input is a Damage, and then an input of the text readers.

#include <glog/logging.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "common/base/bytes.h"
#include "common/base/hash.h"
#include "tests/fuzz/target.h"
#include "tests/fuzz/text_input.h"
#include "worker/data/cache/cache_file.h"

namespace pawl::fuzz {
namespace {

constexpr uint64_t kKey = 7;

// It changes one byte at most. With more, the fuzzer would learn to forge a record's checksum.
struct Damage {
  uint16_t from_end = 0;
  uint8_t flips = 0;  // The bits to flip there. With none, the file is cut off there.
  uint8_t csv = 0;    // Otherwise the text is libsvm.
};

Descriptor MemoryFileOf(std::string_view bytes) {
  Descriptor file(memfd_create("cache", MFD_CLOEXEC));
  CHECK(file.valid() && file.WriteAll(bytes));
  return file;
}

std::string CacheOf(std::string_view text, const SampleFormat& format) {
  const Descriptor file = MemoryFileOf("");
  const Status written = WithReader(text, format, [&](SampleReader& reader) {
    uint64_t samples = 0;
    return WriteCacheFile(reader, format, kKey, file, MemoryFileOf(""), samples);
  });
  CHECK(written.ok()) << written.message();
  std::string bytes(lseek(file.get(), 0, SEEK_END), '\0');
  CHECK_EQ(file.Fill(bytes, 0), std::ssize(bytes));
  return bytes;
}

// By their bytes, since a missing cell is NaN.
bool AreSame(const Batch& a, const Batch& b) {
  const auto same = [&](auto... part) {
    return (
        std::ranges::equal(std::as_bytes(std::span(a.*part)), std::as_bytes(std::span(b.*part))) &&
        ...);
  };
  return same(&Batch::features, &Batch::labels, &Batch::targets, &Batch::weights, &Batch::groups,
              &Batch::starts, &Batch::ids, &Batch::values, &Batch::fields);
}

Status ReadBack(std::string_view bytes, const Batch& expected) {
  PAWL_ASSIGN_OR_RETURN(const CacheFile cache, CacheFile::Adopt(MemoryFileOf(bytes), "c", kKey));
  const uint64_t samples = cache.footer().samples;
  Batch batch;
  std::string buffer;
  PAWL_RETURN_IF_ERROR(cache.Append(0, samples / 2, batch, buffer));
  PAWL_RETURN_IF_ERROR(cache.Append(samples / 2, samples - samples / 2, batch, buffer));
  CHECK(AreSame(batch, expected));
  return {};
}

bool RunCache(std::string_view input) {
  if (input.size() <= sizeof(Damage)) return false;
  const auto damage = LoadNumber<Damage>(input.data());
  input.remove_prefix(sizeof(Damage));
  // Only labelled samples are cached.
  const SampleFormat format =
      FormatOf(damage.csv != 0 ? proto::DataSettings::CSV : proto::DataSettings::LIBSVM,
               input[0] & ~kUnlabelled);
  const std::string_view text = input.substr(1);
  Batch expected;
  if (!ReadAllSamples(text, format, expected).ok()) return false;

  std::string bytes = CacheOf(text, format);
  const Status whole = ReadBack(bytes, expected);
  CHECK(whole.ok()) << whole.message();

  const size_t at = bytes.size() - 1 - damage.from_end % bytes.size();
  bytes[at] = static_cast<char>(bytes[at] ^ damage.flips);
  if (damage.flips == 0) bytes.resize(at);
  const Status damaged = ReadBack(bytes, expected);
  CHECK(damaged.ok() || damaged.code() == Status::Code::kDamaged) << damaged.message();
  return true;
}

Seed CacheSeed(std::string name, Damage damage, int options, std::string_view text) {
  std::string input;
  AppendNumber(damage, input);
  input += static_cast<char>(options);
  return {std::move(name), input.append(text)};
}

std::vector<Seed> CacheSeeds() {
  constexpr uint16_t kTail = sizeof(CacheFooter) + kHashBytes;
  return {CacheSeed("footer", {20, 1, 1}, 0, "x,y,c\n1.5,0,a\n,1,7.0\n"),
          CacheSeed("record", {kTail + 50, 4, 1}, 0, "x,y,c\n1.5,0,a\n,1,7.0\n"),
          CacheSeed("cut", {3, 0, 1}, kFields | kRegression, "x,y,c\n2,-3.5,a|b\n0,1,\n"),
          CacheSeed("index", {kTail + 15, 8, 0}, 0, "1 3:1 10:0.5\n0\n"),
          CacheSeed("libffm", {kTail + 30, 1, 0}, kFields, "1 0:7:1 1:7:0.5\n0 2:1:1\n")};
}

}  // namespace

const Target kCacheTarget = {"cache", RunCache, CacheSeeds};

}  // namespace pawl::fuzz
