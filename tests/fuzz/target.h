#ifndef PAWL_TESTS_FUZZ_TARGET_H_
#define PAWL_TESTS_FUZZ_TARGET_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace pawl::fuzz {

// An input that fuzzing starts from. One that has found a bug is added as a seed.
struct Seed {
  std::string name;
  std::string bytes;
  std::optional<bool> accepted = true;  // Absent if either will do.
};

struct Target {
  std::string_view name;
  // Takes any bytes, and crashes if the product breaks its contract. Returns whether the product
  // accepted them, which shows that a seed still gets as far as it was meant to.
  bool (*run)(std::string_view bytes);
  std::vector<Seed> (*seeds)();
  std::vector<std::string> (*dictionary)() = nullptr;
};

extern const Target kCacheTarget;
extern const Target kCsvTarget;
extern const Target kEventsTarget;
extern const Target kIdxTarget;
extern const Target kJobTarget;
extern const Target kLibsvmTarget;
extern const Target kManifestTarget;
extern const Target kRecordsTarget;
extern const Target kSafetensorsTarget;
extern const Target kWireTarget;

}  // namespace pawl::fuzz

#endif  // PAWL_TESTS_FUZZ_TARGET_H_
