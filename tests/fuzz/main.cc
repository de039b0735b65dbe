// fuzz_seeds           runs each target over its seeds, whole and cut short
// fuzz_seeds FOLDER    writes FOLDER/TARGET/corpus/SEED and FOLDER/TARGET/dictionary

#include <fmt/format.h>
#include <glog/logging.h>

#include <algorithm>

#include "common/os/file_system.h"
#include "tests/fuzz/target.h"

namespace pawl::fuzz {
namespace {

bool RunSeeds(const Target& target) {
  constexpr size_t kCuts = 32;
  bool passed = true;
  for (const Seed& seed : target.seeds()) {
    const bool accepted = target.run(seed.bytes);
    if (accepted != seed.accepted.value_or(accepted)) {
      fmt::print("{}: seed {} was {}\n", target.name, seed.name, accepted ? "accepted" : "refused");
      passed = false;
    }
    const size_t stride = std::max<size_t>(1, seed.bytes.size() / kCuts);
    for (size_t size = 0; size < seed.bytes.size(); size += stride) {
      target.run(seed.bytes.substr(0, size));
    }
  }
  return passed;
}

Status WriteSeeds(const Target& target, const Path& folder) {
  FileSystem& files = RealFileSystem();
  PAWL_RETURN_IF_ERROR(files.MakeFolder(folder / "corpus"));
  for (const Seed& seed : target.seeds()) {
    PAWL_RETURN_IF_ERROR(files.WriteFile(folder / "corpus" / seed.name, seed.bytes));
  }
  if (target.dictionary == nullptr) return {};
  std::string text;
  for (const std::string& word : target.dictionary()) {
    text += '"';
    for (const unsigned char byte : word) text += fmt::format("\\x{:02x}", byte);
    text += "\"\n";
  }
  return files.WriteFile(folder / "dictionary", text);
}

}  // namespace
}  // namespace pawl::fuzz

int main(int argc, char** argv) {
  using pawl::fuzz::Target;
  bool passed = true;
  for (const Target* target :
       {&pawl::fuzz::kCacheTarget, &pawl::fuzz::kCsvTarget, &pawl::fuzz::kEventsTarget,
        &pawl::fuzz::kIdxTarget, &pawl::fuzz::kJobTarget, &pawl::fuzz::kLibsvmTarget,
        &pawl::fuzz::kManifestTarget, &pawl::fuzz::kRecordsTarget, &pawl::fuzz::kSafetensorsTarget,
        &pawl::fuzz::kWireTarget}) {
    if (argc > 1) {
      const pawl::Status status =
          pawl::fuzz::WriteSeeds(*target, pawl::Path(argv[1]) / target->name);
      CHECK(status.ok()) << status.message();
    } else {
      passed = pawl::fuzz::RunSeeds(*target) && passed;
    }
  }
  return passed ? 0 : 1;
}
