#include "worker/data/file_loader.h"

#include "common/model/columns.h"
#include "worker/data/cache/cached_samples.h"
#include "worker/data/source/glob.h"

namespace pawl {
namespace {

LoadedFile AsLoadedFile(std::unique_ptr<CachedSamples> samples, proto::DataFile file) {
  LoadedFile loaded = {.file = std::move(file),
                       .moments = samples->moments(),
                       .largest_label = samples->largest_label()};
  loaded.samples = std::move(samples);
  return loaded;
}

// An empty file has no cache file.
LoadedFile WithoutSamples(const Cache& cache, const Path& path) {
  proto::DataFile file;
  file.set_path(path.native());
  file.set_hash(SequenceHash().Hex());
  file.set_samples(0);
  return AsLoadedFile(std::make_unique<CachedSamples>(cache), std::move(file));
}

}  // namespace

Cache CacheOf(const proto::Job& job, const std::optional<proto::Columns>& columns, DataUse use,
              const LoadOptions& options) {
  SampleFormat format = SampleFormat::ForTraining(job);
  if (columns) format.data = WithColumns(*columns, job.data());
  if (use == DataUse::kTraining) format.data.clear_group();
  return {Path(job.run().dir()) / "cache", std::move(format),
          FromSeconds(job.faults().heartbeat_timeout()), options};
}

Result<LoadedFile> FileLoader::Load(const Path& path) const {
  PAWL_ASSIGN_OR_RETURN(Cache::Source source, cache_.Identify(path));
  if (IsEmptyFile(path)) {
    LoadedFile loaded = WithoutSamples(cache_, path);
    loaded.file.set_bytes(source.bytes);
    loaded.file.set_modified(source.modified_ns);
    return loaded;
  }
  source.advise = true;
  auto samples = std::make_unique<CachedSamples>(cache_);
  PAWL_ASSIGN_OR_RETURN(proto::DataFile file, samples->Add(source));
  cache_.RemoveDrafts();
  return AsLoadedFile(std::move(samples), std::move(file));
}

Result<LoadedFile> FileLoader::OpenCached(const Path& path, std::string_view hash) const {
  if (hash == SequenceHash().Hex()) return WithoutSamples(cache_, path);
  Result<CacheFile> found = cache_.Find(path);
  auto samples = std::make_unique<CachedSamples>(cache_);
  if (!found.ok() || found->footer().contents.Hex() != hash ||
      std::cmp_not_equal(found->footer().features, samples->width())) {
    return Status::NotFound(path.string() + ": the cache does not have its samples");
  }
  proto::DataFile file = samples->Add(path, *std::move(found));
  return AsLoadedFile(std::move(samples), std::move(file));
}

}  // namespace pawl
