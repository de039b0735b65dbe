// The small parsers: of a store's index and names, of addresses, and of the status file.

#include <glog/logging.h>

#include <nlohmann/json.hpp>

#include "common/base/bytes.h"
#include "common/base/hash.h"
#include "common/run_folder/status_file.h"
#include "common/transport/address.h"
#include "common/transport/zmq_socket.h"
#include "ps/checkpoint/format/names.h"
#include "ps/checkpoint/remote/store_index.h"
#include "tests/fuzz/target.h"
#include "worker/data/source/partitions.h"

namespace pawl::fuzz {
namespace {

// What Seal puts before a message: the format's name and version, and then the length.
constexpr size_t kFormatBytes = 12;
constexpr size_t kSealBytes = kFormatBytes + sizeof(uint64_t);

// The harness supplies the checksum, which a fuzzer could not guess.
bool ReadIndex(std::string_view message) {
  std::string file = StoreIndex().Serialize().substr(0, kFormatBytes);
  AppendNumber<uint64_t>(message.size(), file);
  file += message;
  const Result<StoreIndex> index = StoreIndex::Parse(file + Hash(file));
  if (!index.ok()) {
    CHECK(index.status().code() == Status::Code::kDamaged) << index.status().message();
    return false;
  }
  CHECK(index->List(""));
  for (const auto& [path, entry] : index->entries()) {
    CHECK_EQ(index->List(path).has_value(), entry.folder());
    StoreIndex changed = *index;
    changed.Add(Path(path) / "new", {});
    CHECK(changed.Take(path).contains(""));
  }
  return true;
}

bool ReadAddress(std::string_view text) {
  const Result<Address> address = Address::Parse(text);
  if (!address.ok()) return false;
  const Result<Address> again = Address::Parse(address->ToString());
  CHECK(again.ok() && again->host == address->host && again->port == address->port);
  return true;
}

bool ReadName(std::string_view name) {
  const std::optional<uint64_t> step = ParseStepName(name);
  if (step) CHECK_EQ(StepName(*step), name);
  const std::optional<IndexName> index = IndexName::Parse(name);
  if (index) CHECK_EQ(index->ToString(), name);
  const std::optional<UploadName> upload = UploadName::Parse(name);
  if (upload) CHECK(name.starts_with(upload->ToString()));
  return !PartitionsOf(name).empty() || step || index || upload;
}

bool ReadRoute(std::string_view bytes) {
  const std::optional<Route> route = Route::Decode(bytes);
  if (route) CHECK(std::equal(bytes.begin(), bytes.end(), route->Encode().begin()));
  return route.has_value();
}

bool ReadStatus(std::string_view bytes) {
  const std::string text(bytes);
  return ParseStatusFile(text) || ParseStatusFile(text + "\n" + ToHex(Hash(text)));
}

bool RunRecords(std::string_view bytes) {
  bool accepted = false;
  for (const auto read : {ReadIndex, ReadAddress, ReadName, ReadRoute, ReadStatus})
    accepted |= read(bytes);
  return accepted;
}

std::vector<Seed> RecordsSeeds() {
  StoreIndex index;
  index.Add("checkpoints/step-3/manifest", {"object", 7});
  const std::string file = index.Serialize();
  const auto route = Route{.peer = {Peer::Kind::kCaller, 1}}.Encode();
  return {{"index", file.substr(kSealBytes, file.size() - kSealBytes - kHashBytes)},
          {"address", "tcp://[::1]:80"},
          {"step", StepName(3)},
          {"index_name", IndexName{1, 2, 3}.ToString()},
          {"upload", UploadName{"save", "shard-0", "1.sst", "step-3"}.ToString()},
          {"partition", "dt=2024-06-01%2012/part.csv"},
          {"route", {route.begin(), route.end()}},
          {"status", R"({"time":1.5,"workers":[]})"},
          {"nothing", "nothing", false}};
}

}  // namespace

const Target kRecordsTarget = {"records", RunRecords, RecordsSeeds};

}  // namespace pawl::fuzz
