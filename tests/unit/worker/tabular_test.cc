#include <fcntl.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/file.h>

#include <atomic>
#include <cmath>
#include <fstream>
#include <future>
#include <numeric>
#include <string>

#include "common/os/descriptor.h"
#include "common/os/file_system.h"
#include "tests/support/temp_folder.h"
#include "worker/data/dataset.h"
#include "worker/data/file_loader.h"
#include "worker/data/formats/open_samples.h"
#include "worker/data/rows/cells.h"

namespace pawl {
namespace {

using testing::ElementsAre;
using testing::IsSubstring;

class TabularTest : public testing::Test {
 protected:
  void SetUp() override { Write("a.csv", "x,c,y\n1,p,0\n2,q,1\n,p,0\n"); }

  void Write(const Path& name, const std::string& text) const {
    std::filesystem::create_directories((folder_ / name).parent_path());
    std::ofstream(folder_ / name, std::ios::binary) << text;
  }

  Result<Dataset> Load(std::vector<std::string> overrides = {}) {
    log_.clear();
    return LoadWith(std::move(overrides), {.log = [this](auto line) { (log_ += line) += '\n'; }});
  }

  Result<Dataset> LoadWith(std::vector<std::string> overrides, const LoadOptions& options) const {
    PAWL_ASSIGN_OR_RETURN(const LoadedJob job, JobWith(std::move(overrides)));
    return LoadDataset(job, options);
  }

  Result<LoadedJob> JobWith(std::vector<std::string> overrides) const {
    return ParseJob("run.dir = 'run'\nmodel.kind = 'linear'\ndata.train = '*.csv'\n" + keys_,
                    {folder_ / "job.toml", std::move(overrides), folder_});
  }

  bool Converts(std::vector<std::string> overrides = {}) {
    const Result<Dataset> data = Load(std::move(overrides));
    EXPECT_TRUE(data.ok()) << data.status().message();
    return log_.find("converted") != std::string::npos;
  }

  std::vector<std::string> Cached() const { return *RealFileSystem().List(folder_ / "run/cache"); }
  Path OnlyCacheFile() const { return folder_ / "run/cache" / Cached().at(0); }

  static Result<Batch> GatherAll(Samples& samples) {
    std::vector<int64_t> indices(samples.size());
    std::iota(indices.begin(), indices.end(), 0);
    Batch batch;
    PAWL_RETURN_IF_ERROR(samples.Gather(indices, batch));
    return batch;
  }

  // Whatever byte of the cache changes, the samples that come out are the right ones.
  void ExpectEveryDamageMended() {
    const Batch expected = *GatherAll(*Load()->train);
    const Path file = OnlyCacheFile();
    const std::string whole = *RealFileSystem().ReadFile(file);
    for (size_t at = 0; at < whole.size(); at += 3) {
      std::string damaged = whole;
      damaged[at] ^= 0x10;
      Write(file, at % 11 == 0 ? whole.substr(0, at) : damaged);
      const Result<Dataset> data = Load();
      ASSERT_TRUE(data.ok()) << data.status().message();
      Result<Batch> batch = GatherAll(*data->train);
      if (log_.find("damaged") == std::string::npos) {
        ASSERT_EQ(batch.status().code(), Status::Code::kDamaged) << at;
        ASSERT_TRUE(data->train->Repair().ok());
        batch = GatherAll(*data->train);
      }
      ASSERT_TRUE(batch.ok()) << batch.status().message();
      EXPECT_EQ(batch->ids, expected.ids);
      ASSERT_EQ(*RealFileSystem().ReadFile(file), whole) << at;
    }
  }

  const TempFolder temp_{"pawl [tabular]"};
  const Path folder_ = temp_.path();
  std::string keys_ =
      "data.format = 'csv'\ndata.label = 'y'\ndata.numeric = ['x']\ndata.categorical = ['c']\n";
  std::string log_;
};

TEST_F(TabularTest, TheCacheKeepsTargetsWeightsAndLists) {
  Write("a.csv", "x,c,y,w,l\n1,p,-2.5,3,a|b\n2,q,1e6,0,\n");
  keys_ += "model.loss = 'mse'\ndata.weight = 'w'\n";
  for (const bool lists : {false, true}) {
    if (lists) keys_ += "data.lists = ['l']\n";
    const auto data = Load();
    ASSERT_TRUE(data.ok()) << data.status().message();
    const Batch batch = *GatherAll(*data->train);
    EXPECT_THAT(batch.features, ElementsAre(1, 2));
    EXPECT_THAT(batch.labels, ElementsAre(0, 0));
    EXPECT_THAT(batch.targets, ElementsAre(-2.5, 1e6));
    EXPECT_THAT(batch.weights, ElementsAre(3, 0));
    EXPECT_EQ(batch.values,
              (lists ? std::vector<float>{1, 0.5, 0.5, 1} : std::vector<float>{1, 1}));
    EXPECT_EQ(batch.fields, (lists ? std::vector{0, 1, 1, 0} : std::vector<int>()));
  }
  EXPECT_TRUE(Converts({"data.list_separator=';'"}));
  ExpectEveryDamageMended();
}

TEST_F(TabularTest, OnlyTheEvaluationHasGroups) {
  const std::string version = Load()->version;
  const std::vector<std::string> keys = {"data.eval=a.csv", "data.group=c"};
  const auto data = Load(keys);
  ASSERT_TRUE(data.ok()) << data.status().message();
  EXPECT_EQ(data->version, version);
  const CellIds ids("c");
  EXPECT_THAT(GatherAll(*data->eval)->groups, ElementsAre(ids.Of("p"), ids.Of("q"), ids.Of("p")));
  EXPECT_TRUE(GatherAll(*data->train)->groups.empty());
  EXPECT_FALSE(Converts(keys));
}

TEST_F(TabularTest, PatternsTakeWhatNothingElseNamesInTheFirstFile) {
  Write("a.csv", "Report\n;C2;y;I1;C1;w;x[0];x0;Cn\n0;a;1;2;b;1;3;c;4\n");
  Write("b.csv", "C1,C2,C3,y,I1,w,x[0],x0,Cn\nb,a,z,1,2,1,3,c,4\n");
  const auto data =
      Load({"data.numeric=['I?', 'x[0]', 'cn']", "data.categorical=['*']", "data.weight=w"});
  ASSERT_TRUE(data.ok()) << data.status().message();
  const proto::Columns columns = data->columns.value_or(proto::Columns());
  EXPECT_THAT(columns.numeric(), ElementsAre("I1", "x[0]", "cn"));
  EXPECT_THAT(columns.categorical(), ElementsAre("C2", "C1", "x0"));
  EXPECT_EQ(data->files[0].hash(), data->files[1].hash());
  const auto named = Load({"data.numeric=['I1', 'x[0]', 'cn']",
                           "data.categorical=['C2', 'C1', 'x0']", "data.weight=w"});
  EXPECT_EQ(named->version, data->version);
  EXPECT_FALSE(named->columns.has_value());
  EXPECT_PRED_FORMAT2(IsSubstring, "'z*' in data.numeric matches no column",
                      Load({"data.numeric=['z*']"}).status().message());
  EXPECT_PRED_FORMAT2(IsSubstring, "only columns that the job uses otherwise",
                      Load({"data.numeric=['y*']"}).status().message());
}

TEST_F(TabularTest, APartitionFolderIsAColumn) {
  Write("a.csv", "x,c,y\n1,a/b 5%,0\n,,1\n2,own,1\n");
  Write("t/x=1/c=a%2Fb 5%/p.csv", "y\n0\n");
  Write("t/x=__HIVE_DEFAULT_PARTITION__/c=/p.csv", "y\n1\n");
  Write("t/y=1/c=other/p.csv", "c,x\nown,2\n");
  const auto data = Load({"data.train=t"});
  ASSERT_TRUE(data.ok()) << data.status().message();
  EXPECT_EQ(data->version, Load()->version);
}

TEST_F(TabularTest, ListsThatWouldBeOneIdGetOneWarning) {
  for (const char* name : {"a.csv", "b.csv"}) Write(name, "x,c,y\n1,p|q,0\n2,q,1\n");
  ASSERT_TRUE(Converts());
  EXPECT_NE(log_.find("to data.lists"), log_.npos);
  EXPECT_EQ(log_.find("warning"), log_.rfind("warning"));
  const std::vector<std::string> as_list = {"data.categorical=[]", "data.lists=['c']"};
  ASSERT_TRUE(Converts(as_list));
  EXPECT_EQ(log_.find("warning"), log_.npos);
  Write("a.csv", "x,c,y\n1,\"['p', 'q']\",0\n");
  ASSERT_TRUE(Converts(as_list));
  EXPECT_PRED_FORMAT2(IsSubstring, "data.list_separator", log_);
  Write("a.csv", "x,c,y\n1,\"Smith, Ann\",0\n");
  ASSERT_TRUE(Converts());
  EXPECT_EQ(log_.find("warning"), log_.npos);
}

TEST_F(TabularTest, MoreClassesThanSamplesGetAWarning) {
  Write("a.csv", "x,y\n1,340000\n2,250000\n");
  ASSERT_TRUE(Converts({"data.categorical=[]", "model.kind=mlp", "model.hidden=[2]"}));
  EXPECT_PRED_FORMAT2(IsSubstring, "340001 classes for 2 samples", log_);
  EXPECT_PRED_FORMAT2(IsSubstring, "model.loss = \"mse\"", log_);
}

TEST_F(TabularTest, AFileOutlivesItsSourceInTheCache) {
  const Path path = folder_ / "a.csv";
  const FileLoader loader(JobWith({})->settings, std::nullopt, {});
  const Result<LoadedFile> loaded = loader.Load(path);
  ASSERT_TRUE(loaded.ok()) << loaded.status().message();
  EXPECT_EQ(loaded->file.SerializeAsString(), Load()->files.at(0).SerializeAsString());
  EXPECT_EQ(loaded->file.bytes(), std::filesystem::file_size(path));
  EXPECT_EQ(loaded->file.samples(), 3);
  EXPECT_EQ(loaded->moments.at(0).Mean(), 1.5);

  std::filesystem::remove(path);
  EXPECT_EQ(loader.OpenCached(path, "other").status().code(), Status::Code::kNotFound);
  const Result<LoadedFile> again = loader.OpenCached(path, loaded->file.hash());
  ASSERT_TRUE(again.ok()) << again.status().message();
  loader.RemoveCached(path);
  EXPECT_TRUE(Cached().empty());
  EXPECT_EQ(GatherAll(*again->samples)->ids, GatherAll(*loaded->samples)->ids);
  for (const char* text : {"", "x,c,y\n"}) {
    Write(path, text);
    EXPECT_EQ(loader.Load(path)->samples->size(), 0);
  }
}

TEST_F(TabularTest, KeptCellsComeWithEachSample) {
  Write("dt=5/a.csv", "c,x,note\np,1,\"a, b\"\n");
  const SampleFormat format = {
      .data = JobWith({})->settings.data(), .labelled = false, .keep = {"Note", "dt", "c"}};
  const auto reader = OpenSamples(folder_ / "dt=5/a.csv", format);
  ASSERT_TRUE(reader.ok()) << reader.status().message();
  Batch batch;
  ASSERT_TRUE(*(*reader)->Append(batch));
  const std::span<const std::string> kept = (*reader)->kept();
  EXPECT_THAT(std::vector(kept.begin(), kept.end()), ElementsAre("a, b", "5", "p"));
}

TEST_F(TabularTest, FilesFollowEachOtherInSortedOrder) {
  Write("b.csv", "y;c;x\n");
  Write("c.csv", "y;c;x\n1;q;4\n0;r;9\n");
  Write(".hidden.csv", "junk");
  const auto data = Load({"data.eval=['c.csv', 'a.csv']"});
  ASSERT_TRUE(data.ok()) << data.status().message();
  Batch batch;
  ASSERT_TRUE(data->train->Gather(std::vector<int64_t>{4, 0, 1, 3, 4, 3}, batch).ok());
  EXPECT_EQ(batch.features, (std::vector<float>{9, 1, 2, 4, 9, 4}));
  EXPECT_EQ(batch.labels, (std::vector<int32_t>{0, 0, 1, 1, 0, 1}));
  EXPECT_EQ(batch.ids[2], batch.ids[3]);
  EXPECT_EQ(GatherAll(*data->eval)->labels, (std::vector<int32_t>{1, 0, 0, 1, 0}));
  EXPECT_FALSE(data->train->Gather(std::vector<int64_t>{5}, batch).ok());
  EXPECT_EQ(data->moments[0].Mean(), 4);
  EXPECT_EQ(data->moments[0].Deviation(), std::sqrt(9.5f));
  EXPECT_PRED_FORMAT2(IsSubstring, "among 5 training samples: 1 in 'x'", log_);
}

TEST_F(TabularTest, TheVersionFollowsTheTrainingSamplesAlone) {
  const std::string version = Load()->version;
  Write("p/1", "Y;other;c;x\r\nfalse;7;\"p\";1.0\r\n");
  Write("p/2", "x,c,y\n");
  Write("p/3", "x,c,y\n2,q,1\nNA,p,0\n");
  EXPECT_EQ(Load({"data.train=p/*", "data.eval=p/3"})->version, version);
  for (const char* rows : {"1,p,1\n2,q,1\n,p,0\n", "1,p,0\n3,q,1\n,p,0\n", "1,p,0\n2,q,1\n,q,0\n",
                           "2,q,1\n1,p,0\n,p,0\n"}) {
    Write("a.csv", std::string("x,c,y\n") + rows);
    EXPECT_NE(Load()->version, version) << rows;
  }
}

TEST_F(TabularTest, MoreFilesThanStayOpen) {
  for (int i = 0; i < 260; ++i) Write(fmt::format("p/{:03}", i), fmt::format("x,c,y\n{},a,1", i));
  const auto data = Load({"data.train=?/[0-9]*"});
  ASSERT_TRUE(data.ok()) << data.status().message();
  std::vector<float> expected(260);
  std::iota(expected.begin(), expected.end(), 0);
  EXPECT_EQ(GatherAll(*data->train)->features, expected);

  // Another worker replaces a cache that this one does not hold open.
  for (size_t blanks = 1; blanks < 3; ++blanks) {
    Write("p/259", "x,c,y\n259,a,1" + std::string(blanks, '\n'));
    ASSERT_TRUE(Converts({"data.train=p/259"}));
    const Result<Batch> batch = GatherAll(*data->train);
    ASSERT_TRUE(batch.ok()) << batch.status().message();
    EXPECT_EQ(batch->features, expected);
  }
  Write("p/259", "x,c,y\n259,a,0");
  ASSERT_TRUE(Converts({"data.train=p/259"}));
  EXPECT_EQ(GatherAll(*data->train).status().code(), Status::Code::kDamaged);
  EXPECT_PRED_FORMAT2(IsSubstring, "259: it has changed", data->train->Repair().message());
}

TEST_F(TabularTest, ConvertsAgainOnlyIfTheSourceOrItsSettingsChange) {
  EXPECT_TRUE(Converts());
  EXPECT_FALSE(Converts({"data.shuffle=false", "data.numeric_transform=none", "run.seed=3"}));
  for (const char* change : {"data.positive=['0']", "data.categorical=['c', 'x']",
                             "data.numeric=[]", "data.delimiter=,"}) {
    EXPECT_TRUE(Converts({change})) << change;
    EXPECT_TRUE(Converts()) << change;
  }
  const auto time = std::filesystem::last_write_time(folder_ / "a.csv");
  Write("a.csv", "x,c,y\n7,p,0\n2,q,1\n,p,0\n");
  std::filesystem::last_write_time(folder_ / "a.csv", time);
  EXPECT_EQ(GatherAll(*Load()->train)->features[0], 7);
  EXPECT_EQ(Cached().size(), 1u);
}

TEST_F(TabularTest, ADamagedCsvCacheIsMadeAgain) { ExpectEveryDamageMended(); }

TEST_F(TabularTest, ADamagedLibsvmCacheIsMadeAgain) {
  keys_ = "data.format = 'libsvm'\n";
  Write("a.csv", "1 4:2 9:3\n0\n1 5:0.5\n");
  Batch batch;
  ASSERT_TRUE(Load()->train->Gather(std::vector<int64_t>{2, 0, 1}, batch).ok());
  EXPECT_EQ(batch.starts, (std::vector<int64_t>{0, 1, 3, 3}));
  EXPECT_EQ(batch.ids, (std::vector<int64_t>{5, 4, 9}));
  EXPECT_EQ(batch.values, (std::vector<float>{0.5, 2, 3}));
  ExpectEveryDamageMended();
}

TEST_F(TabularTest, ARepairRefusesASourceOnlyIfItsSamplesHaveChanged) {
  const auto data = Load();
  Write("a.csv", "x;c;y\n1;p;0\n2;q;1\n;p;0\n");
  EXPECT_TRUE(data->train->Repair().ok());
  EXPECT_EQ(GatherAll(*data->train)->labels, (std::vector<int32_t>{0, 1, 0}));
  Write("a.csv", "x,c,y\n5,p,0\n2,q,1\n,p,0\n");
  EXPECT_PRED_FORMAT2(IsSubstring, "a.csv: it has changed", data->train->Repair().message());
}

TEST_F(TabularTest, ADraftWhoseHolderIsFrozenOrDeadStopsNobody) {
  ASSERT_TRUE(Converts());
  const Path file = OnlyCacheFile();
  const Path draft = file.string() + ".0.draft";
  std::filesystem::remove(file);
  Write(draft, std::string(5000, 'x'));
  {
    const Descriptor frozen(open(draft.c_str(), O_RDWR));
    ASSERT_EQ(flock(frozen.get(), LOCK_EX), 0);
    EXPECT_TRUE(Converts({"faults.heartbeat_timeout=0.1"}));
    EXPECT_PRED_FORMAT2(IsSubstring, "going on without it", log_);
    EXPECT_EQ(std::filesystem::file_size(draft), 5000u);
  }
  EXPECT_FALSE(Converts());
  EXPECT_EQ(Cached().size(), 1u);

  std::filesystem::remove(file);
  Write(draft, std::string(5000, 'x'));
  EXPECT_TRUE(Converts({"faults.heartbeat_timeout=1h"}));
  EXPECT_FALSE(Converts());
}

TEST_F(TabularTest, WorkersThatStartTogetherConvertEachFileOnce) {
  for (int i = 0; i < 7; ++i) Write(fmt::format("{}.csv", i), "x,c,y\n1,a,1\n");
  std::atomic<int> conversions = 0;
  const LoadOptions options = {
      .log = [&](auto line) { conversions += line.starts_with("converted"); }};
  std::vector<std::future<Result<Dataset>>> loads(4);
  for (auto& load : loads) {
    load = std::async(std::launch::async,
                      [&] { return LoadWith({"faults.heartbeat_timeout=1h"}, options); });
  }
  for (auto& load : loads) EXPECT_EQ(load.get()->train->size(), 10u);
  EXPECT_EQ(conversions, 8);
}

TEST_F(TabularTest, AnInterruptionLeavesNothingBehind) {
  std::string text = "x,c,y,z\n";
  for (int i = 0; i < 300; ++i) text += "1,a,1," + std::string(1000, 'z') + "\n";
  Write("a.csv", text);
  int asked = 0;
  const Status status = LoadWith({}, {.interrupted = [&] { return ++asked > 4; }}).status();
  EXPECT_EQ(status.code(), Status::Code::kCancelled);
  EXPECT_PRED_FORMAT2(IsSubstring, "while converting", status.message());
  EXPECT_TRUE(Cached().empty());
}

TEST_F(TabularTest, BlamesTheKeyAndTheFile) {
  Write("header", "x,c,y\n");
  Write("bad", "x,c,y\n1,a,0\nz,a,0\n");
  for (const auto& [change, cause] :
       {std::pair("data.eval=none", "/none: cannot open it"),
        std::pair("data.eval=*.tsv", "/*.tsv: no file matches it"),
        std::pair("data.eval=header", "/header: there are no samples"),
        std::pair("data.eval=bad", "/bad:3: column 1 (x): "),
        std::pair("data.positive=['yes']", "no sample of data.train")}) {
    const Status status = Load({change}).status();
    EXPECT_EQ(status.code(), Status::Code::kBadInput) << change;
    EXPECT_PRED_FORMAT2(IsSubstring, change, status.message());
    EXPECT_PRED_FORMAT2(IsSubstring, cause, status.message());
  }
}

TEST_F(TabularTest, TheMlpTakesMoreClasses) {
  Write("a.csv", "x,y\n1,0\n2,4\n");
  Write("other", "x,y\n1,5\n");
  std::vector<std::string> mlp = {"model.kind=mlp", "model.hidden=[2]", "data.categorical=[]"};
  EXPECT_EQ(Load(mlp)->classes, 5);
  EXPECT_PRED_FORMAT2(IsSubstring, "a.csv:3: ", Load({"data.categorical=[]"}).status().message());
  mlp.emplace_back("data.eval=other");
  EXPECT_PRED_FORMAT2(IsSubstring, "label 5", Load(mlp).status().message());
}

TEST(Moments, ALargeOffsetDoesNotDrownTheSpread) {
  Moments whole;
  Moments parts[2];
  for (int i = 0; i < 30000; ++i) {
    whole.Add(1e7f + i % 3);
    parts[i % 7 == 0].Add(1e7f + i % 3);
  }
  parts[0].Add(parts[1]);
  EXPECT_EQ(whole.Mean(), 1e7f + 1);
  EXPECT_NEAR(whole.Deviation(), std::sqrt(2.0 / 3), 1e-4);
  EXPECT_EQ(parts[0].Deviation(), whole.Deviation());
  Moments constant;
  EXPECT_EQ(constant.Deviation(), 1);
  for (int i = 0; i < 7; ++i) constant.Add(0.1f);
  EXPECT_EQ(constant.Deviation(), 1);
}

}  // namespace
}  // namespace pawl
