#include <glog/logging.h>
#include <google/protobuf/text_format.h>

#include "common/base/hash.h"
#include "common/job/changes.h"
#include "ps/checkpoint/format/manifest.h"
#include "tests/fuzz/choices.h"
#include "tests/fuzz/target.h"

namespace pawl::fuzz {
namespace {

// The first byte says what the rest is. The harness supplies what a fuzzer could not guess.
enum ManifestForm : char {
  kWholeFile,
  kFileWithoutChecksum,
  kMessageWithoutDigest,
  kEditsOfAGoodOne,
  kManifestForms
};

// Two shards, a tensor of two chunks, and a table.
constexpr char kGoodManifest[] = R"(
  step: 7
  job { train { slices: 2 } optimizer { kind: ADAGRAD betas: [0.9, 0.99] group { match: "b" } } }
  model {
    samples: 10
    tensors { name: "w" shape: [300, 300] }
    tensors { name: "b" shape: 3 frozen: true }
    tables { name: "e" dim: 2 }
  }
  tables { optimizer: ADAGRAD slots: "sum" }
  tensors { optimizer: ADAGRAD slots: "sum" }
  tensors {}
  shards {
    chunks { tensor: 0 index: 0 updates: 7 hashes: ["0123456789abcdef", "0123456789abcdef"] }
    files { name: "1.sst" bytes: 9 hash: "0123456789abcdef" tail_hash: "0123456789abcdef" }
    rows {
      stores { records: 3 hash_low: 1 } stores {}
      layers { step: 5 stores { records: 3 block_hashes: "0123456789abcdef" } stores {} }
    }
  }
  shards {
    chunks { tensor: 0 index: 1 hashes: ["0123456789abcdef", "0123456789abcdef"] }
    chunks { tensor: 1 index: 0 hashes: "0123456789abcdef" }
    rows { stores {} stores {} }
  })";

const proto::Manifest& GoodManifest() {
  static const proto::Manifest good = [] {
    proto::Manifest manifest;
    CHECK(google::protobuf::TextFormat::ParseFromString(kGoodManifest, &manifest));
    return manifest;
  }();
  return good;
}

std::string SealWithDigest(proto::Manifest manifest) {
  if (const Result<ChunkPlaces> places = PlaceChunks(manifest); places.ok()) {
    manifest.set_digest(ComputeDigest(manifest, *places));
  }
  return Seal(kManifestFormat, manifest);
}

std::string ManifestFile(std::string_view bytes) {
  Choices choices(bytes);
  const size_t form = choices.Below(kManifestForms);
  std::string rest(bytes.substr(bytes.empty() ? 0 : 1));
  if (form == kWholeFile) return rest;
  if (form == kFileWithoutChecksum) return rest + Hash(rest);
  proto::Manifest manifest;
  if (form == kMessageWithoutDigest) {
    std::ignore = manifest.ParseFromString(rest);  // What came before an error will do.
  } else {
    manifest = GoodManifest();
    while (!choices.empty()) Edit(choices, manifest);
  }
  return SealWithDigest(std::move(manifest));
}

bool RunManifest(std::string_view bytes) {
  const Result<proto::Manifest> manifest = ParseManifest(ManifestFile(bytes));
  if (!manifest.ok()) {
    const Status::Code code = manifest.status().code();
    CHECK(code == Status::Code::kDamaged || code == Status::Code::kFailed);
    return false;
  }
  const Result<ChunkPlaces> places = PlaceChunks(*manifest);
  CHECK(places.ok());
  CHECK_EQ(manifest->digest(), ComputeDigest(*manifest, *places));
  // A run that resumes does this with the saved job, which nothing has checked.
  std::ignore = CompareJobs(manifest->job(), GoodManifest().job());
  return true;
}

std::vector<Seed> ManifestSeeds() {
  const std::string file = SealWithDigest(GoodManifest());
  const auto as = [](char form, const std::string& rest) { return form + rest; };
  return {{"file", as(kWholeFile, file)},
          {"unchecked", as(kFileWithoutChecksum, file.substr(0, file.size() - kHashBytes))},
          {"message", as(kMessageWithoutDigest, GoodManifest().SerializeAsString())},
          {"edits", as(kEditsOfAGoodOne, "")},
          {"damaged", as(kWholeFile, file + "x"), false}};
}

}  // namespace

const Target kManifestTarget = {"manifest", RunManifest, ManifestSeeds};

}  // namespace pawl::fuzz
