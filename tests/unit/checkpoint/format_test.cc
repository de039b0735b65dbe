#include <functional>
#include <set>

#include "common/base/bytes.h"
#include "common/base/hash.h"
#include "common/run_folder/run_record.h"
#include "ps/checkpoint/format/manifest.h"
#include "tests/support/fake_disk.h"
#include "tests/unit/checkpoint/fixture.h"

namespace pawl {
namespace {

using proto::Manifest;
using Edit = std::function<void(Manifest&)>;

Manifest TinyManifest(const proto::Job& job = {}) {
  FakeDisk disk;
  return SaveStep(disk.storage(), "/run", TinyPlan(2, job), 7)->manifest;
}

proto::SavedChunk& FirstChunk(Manifest& m) { return *m.mutable_shards(0)->mutable_chunks(0); }
proto::SavedFile& FirstFile(Manifest& m) { return *m.mutable_shards(0)->mutable_files(0); }
proto::TensorSpec& FirstSpec(Manifest& m) { return *m.mutable_model()->mutable_tensors(0); }

TEST(Hash, IsXxh3) {
  EXPECT_EQ(ToHex(Hash("")), "99aa06d3014798d86001c324468d497f");
  Hasher hasher;
  hasher.Add(std::string(300, 'a'));
  hasher.Add(std::string(5000, 'a'));
  EXPECT_EQ(hasher.Finish(), Hash(std::string(5300, 'a')));
}

TEST(Manifest, AnyChangedOrMissingByteIsDamage) {
  const std::string whole = Seal(kManifestFormat, TinyManifest());
  ASSERT_TRUE(IsOk(ParseManifest(whole).status()));
  for (size_t i = 0; i < whole.size(); ++i) {
    std::string flipped = whole;
    flipped[i] ^= 2;
    EXPECT_TRUE(Fails(ParseManifest(flipped).status(), Code::kDamaged)) << i;
    EXPECT_TRUE(Fails(ParseManifest(whole.substr(0, i)).status(), Code::kDamaged)) << i;
  }
}

TEST(Manifest, NonsenseUnderAGoodChecksumIsDamage) {
  const std::vector<std::pair<std::string_view, Edit>> cases = {
      {"digest", [](Manifest& m) { m.set_step(8); }},
      {"no training samples", [](Manifest& m) { m.Clear(); }},
      {"two tensors", [](Manifest& m) { FirstSpec(m).set_name("b"); }},
      {"more than", [](Manifest& m) { FirstSpec(m).add_shape(uint64_t{1} << 63); }},
      {"chunks are saved", [](Manifest& m) { FirstSpec(m).add_shape(1 << 30); }},
      {"chunks are saved", [](Manifest& m) { m.mutable_shards()->RemoveLast(); }},
      {"tensors are saved", [](Manifest& m) { m.add_tensors(); }},
      {"slots", [](Manifest& m) { m.mutable_tensors(0)->add_slots("third"); }},
      {"slots", [](Manifest& m) { m.mutable_tensors(0)->set_slots(0, "weights"); }},
      {"not in the model", [](Manifest& m) { FirstChunk(m).set_tensor(2); }},
      {"not in the model", [](Manifest& m) { FirstChunk(m).set_index(uint64_t{1} << 32); }},
      {"twice", [](Manifest& m) { FirstChunk(m).set_tensor(1); }},
      {"hashes", [](Manifest& m) { FirstChunk(m).mutable_hashes()->RemoveLast(); }},
      {"hashes", [](Manifest& m) { FirstChunk(m).set_hashes(0, "short"); }},
      {"files", [](Manifest& m) { FirstFile(m).set_name("../manifest"); }},
      {"files", [](Manifest& m) { FirstFile(m).set_bytes(UINT64_MAX); }},
      {"train.slices", [](Manifest& m) { m.mutable_job()->mutable_train()->set_slices(0); }},
  };
  for (const auto& [message, edit] : cases) {
    Manifest manifest = TinyManifest();
    edit(manifest);
    EXPECT_TRUE(
        Fails(ParseManifest(Seal(kManifestFormat, manifest)).status(), Code::kDamaged, {message}))
        << message;
  }
  EXPECT_TRUE(Fails(MakeManifest(TinyPlan(2), {7}, {TinyManifest().shards(0)}).status(),
                    Code::kFailed, {"1 chunks are saved"}));
}

TEST(Manifest, ALaterReleasesFieldsAreIgnoredAndItsChoicesRefused) {
  Manifest manifest = TinyManifest();
  manifest.mutable_unknown_fields()->AddVarint(99, 1);
  manifest.mutable_job()->mutable_train()->mutable_unknown_fields()->AddVarint(99, 1);
  FirstChunk(manifest).mutable_unknown_fields()->AddVarint(99, 1);
  const auto parse = [](const Manifest& m) {
    return ParseManifest(Seal(kManifestFormat, m)).status();
  };
  EXPECT_TRUE(IsOk(parse(manifest)));

  // Not damage, although it has more slots than any optimizer of this release.
  Manifest later = manifest;
  later.mutable_tensors(1)->mutable_unknown_fields()->AddVarint(
      proto::SavedTensor::kOptimizerFieldNumber, 99);
  later.mutable_tensors(1)->add_slots("third");
  EXPECT_TRUE(Fails(parse(later), Code::kFailed, {"SavedTensor.optimizer", "later Pawl"}));
  manifest.mutable_job()->mutable_data()->mutable_unknown_fields()->AddVarint(
      proto::DataSettings::kNumericTransformFieldNumber, 99);
  EXPECT_TRUE(Fails(parse(manifest), Code::kFailed, {"numeric_transform", "later Pawl"}));
}

TEST(Manifest, ItsHashesCatchADatabaseOfAnotherStep) {
  FakeDisk disk;
  Checkpoint saved = *SaveStep(disk.storage(), "/run", TinyPlan(2), 8);
  *saved.manifest.mutable_shards(0)->mutable_chunks() = TinyManifest().shards(0).chunks();
  saved.manifest.set_digest(ComputeDigest(saved.manifest, *PlaceChunks(saved.manifest)));
  ASSERT_TRUE(IsOk(disk.WriteFile(saved.path / "manifest", Seal(kManifestFormat, saved.manifest))));
  EXPECT_TRUE(Fails(LoadStep(disk.storage(), saved.path, TinyPlan(1), 8), Code::kDamaged,
                    {"shard-0", "'w'", "checksum"}));
}

TEST(Digest, IsTheDocumentedEncodingAndIgnoresTheJob) {
  std::string bytes;
  const auto numbers = [&](std::initializer_list<uint64_t> values) {
    for (const uint64_t value : values) AppendNumber(value, bytes);
  };
  const auto text = [&](std::string_view value) {
    numbers({value.size()});
    bytes += value;
  };
  const auto state = [&](std::string_view tensor, size_t size) {
    numbers({2});
    text("exp_avg");
    text("exp_avg_sq");
    numbers({7});
    for (const char* array : {"weights", "exp_avg", "exp_avg_sq"}) {
      std::vector<float> values;
      while (values.size() < size) values.push_back(ValueAt(7, tensor, array, values.size()));
      bytes += Hash(BytesOf(values));
    }
  };
  numbers({7, 2});
  text("w");
  numbers({2, 2, 3});
  state("w", 6);
  text("b");
  numbers({1, 5});
  state("b", 5);

  proto::Job job;
  job.mutable_run()->set_dir("/elsewhere");
  job.mutable_optimizer()->set_kind(proto::OptimizerSettings::ADAMW);
  EXPECT_EQ(TinyManifest().digest(), ToHex(Hash(bytes)));
  EXPECT_EQ(TinyManifest(job).digest(), ToHex(Hash(bytes)));
}

TEST(RunRecord, IsOldOrNewAfterACrashAndNoticesDamage) {
  Random random(3);
  std::set<uint32_t> seen;
  for (uint64_t trial = 0; trial < 50; ++trial) {
    FakeDisk disk;
    proto::RunRecord record = *ReadRunRecord(disk, "/");
    EXPECT_FALSE(record.has_recent_losses());
    record.set_recent_losses(1);
    ASSERT_TRUE(IsOk(WriteRunRecord(disk, "/", record)));
    record.set_recent_losses(2);
    disk.FailAfter(trial % 5);
    const bool written = WriteRunRecord(disk, "/", record).ok();
    EXPECT_NE(disk.StopFailing(), written);
    disk.PowerCut(random);
    const uint32_t losses = ReadRunRecord(disk, "/")->recent_losses();
    EXPECT_TRUE(losses == 2 || !written);
    seen.insert(losses);
    ASSERT_TRUE(IsOk(disk.FlipByte("/record", trial)));
    EXPECT_TRUE(Fails(ReadRunRecord(disk, "/").status(), Code::kDamaged, {"/record"}));
  }
  EXPECT_EQ(seen, (std::set<uint32_t>{1, 2}));
}

TEST(RunRecord, HasFinishedUnlessTheJobAsksForMoreOrCannotResume) {
  proto::Job job;
  job.mutable_train()->set_epochs(2);
  proto::RunRecord record;
  EXPECT_FALSE(HasFinished(record, job));
  record.mutable_finished()->set_step(8);  // Two epochs of four batches.
  *record.mutable_finished()->mutable_job() = job;
  EXPECT_FALSE(HasFinished(record, job)) << "no samples";
  record.mutable_finished()->set_samples(1000);
  EXPECT_TRUE(HasFinished(record, job));
  job.mutable_train()->set_epochs(3);
  EXPECT_FALSE(HasFinished(record, job));
  job.mutable_train()->set_steps(5);
  job.mutable_cluster()->set_shards(9);
  EXPECT_TRUE(HasFinished(record, job));
  job.mutable_run()->set_seed(1);
  EXPECT_FALSE(HasFinished(record, job));
}

}  // namespace
}  // namespace pawl
