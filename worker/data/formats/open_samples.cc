#include "worker/data/formats/open_samples.h"

#include <algorithm>
#include <string>
#include <vector>

#include "worker/data/formats/other_formats.h"
#include "worker/data/parquet/parquet_reader.h"
#include "worker/data/rows/columns.h"
#include "worker/data/text/text_readers.h"

namespace pawl {
namespace {

constexpr std::string_view kStandardInput = "-";

std::string NameOf(const Path& path) {
  return path == kStandardInput ? std::string(kStandardInputName) : path.string();
}

Result<std::unique_ptr<ByteStream>> OpenBytes(const Path& path,
                                              const std::function<Status()>& on_progress) {
  auto stream = path == kStandardInput ? ByteStream::OpenStandardInput(on_progress)
                                       : ByteStream::OpenFile(path);
  if (!stream.ok()) return stream.status().Within(NameOf(path));
  return stream;
}

// A reader of text with all that it needs.
class TextFile final : public SampleReader {
 public:
  TextFile(const Path& path, std::unique_ptr<ByteStream> stream, SampleFormat format,
           std::function<Status()> on_progress)
      : format_(std::move(format)),
        stream_(std::move(stream)),
        lines_(*stream_, NameOf(path), std::move(on_progress)) {}

  Status Open() {
    auto reader = OpenText(lines_, format_);
    if (!reader.ok()) return Explain(reader.status());
    reader_ = *std::move(reader);
    return {};
  }

  // In place of Open.
  Result<std::vector<std::string>> ColumnNames() {
    auto names = CsvColumnNames(lines_, format_);
    if (!names.ok()) return Explain(names.status());
    return names;
  }

  Result<bool> Append(Batch& batch) override {
    Result<bool> found = reader_->Append(batch);
    if (!found.ok() && !has_samples_) return Explain(found.status());
    has_samples_ = true;
    return found;
  }

  std::span<const std::string> kept() const override { return reader_->kept(); }
  double progress() const override {
    const auto size = static_cast<double>(stream_->stored_bytes());
    return size == 0 ? 0 : static_cast<double>(stream_->stored_bytes_read()) / size;
  }
  uint64_t title_lines() const override { return reader_->title_lines(); }
  uint64_t empty_rows_skipped() const override { return reader_->empty_rows_skipped(); }
  std::vector<std::string> Warnings() const override { return reader_->Warnings(); }

 private:
  // The first bytes are judged only after a failure, so no file is refused for how it starts.
  Status Explain(const Status& failure) const {
    if (failure.code() != Status::Code::kBadInput) return failure;
    const std::optional<std::string> other = NameOtherFormat(lines_.start(), format_.data.format());
    return other ? Status::BadInput(*other).Within(lines_.name()) : failure;
  }

  const SampleFormat format_;
  const std::unique_ptr<ByteStream> stream_;
  LineReader lines_;
  std::unique_ptr<SampleReader> reader_;
  bool has_samples_ = false;
};

Status CheckIsParquet(const Path& path) {
  if (path == kStandardInput) {
    return Status::BadInput("Parquet cannot be read from a pipe, since its index is at its end");
  }
  PAWL_ASSIGN_OR_RETURN(const auto stream, ByteStream::OpenFile(path));
  std::string start(4 << 10, '\0');
  PAWL_ASSIGN_OR_RETURN(const size_t count,
                        stream->Read({reinterpret_cast<uint8_t*>(start.data()), start.size()}));
  start.resize(count);
  if (start.empty()) return Status::BadInput("it is empty");
  if (!start.starts_with("PAR1")) {
    return Status::BadInput(NameOtherFormat(start, proto::DataSettings::PARQUET)
                                .value_or("it does not start as a Parquet file does"));
  }
  if (stream->compressed()) return Status::BadInput("it is Parquet inside gzip or zstd; unpack it");
  return {};
}

Result<std::vector<std::string>> ColumnNames(const Path& path, const SampleFormat& format) {
  if (format.data.format() == proto::DataSettings::PARQUET) {
    PAWL_RETURN_IF_ERROR(CheckIsParquet(path).Within(NameOf(path)));
    return ParquetColumnNames(path);
  }
  const auto go_on = [] { return Status(); };
  PAWL_ASSIGN_OR_RETURN(auto stream, OpenBytes(path, go_on));
  return TextFile(path, std::move(stream), format, go_on).ColumnNames();
}

}  // namespace

Result<std::unique_ptr<SampleReader>> OpenSamples(const Path& path, const SampleFormat& format,
                                                  const std::function<Status()>& on_progress) {
  if (!format.keep.empty() && !format.HasColumns()) {
    return Status::BadInput(NameOf(path) + ": only csv and Parquet files have columns to keep");
  }
  if (format.data.format() == proto::DataSettings::PARQUET) {
    PAWL_RETURN_IF_ERROR(CheckIsParquet(path).Within(NameOf(path)));
    return OpenParquet(path, format, on_progress);
  }
  PAWL_ASSIGN_OR_RETURN(auto stream, OpenBytes(path, on_progress));
  auto file = std::make_unique<TextFile>(path, std::move(stream), format, on_progress);
  PAWL_RETURN_IF_ERROR(file->Open());
  return std::unique_ptr<SampleReader>(std::move(file));
}

Result<std::optional<proto::Columns>> ResolveColumns(const proto::Job& job, const Path& path) {
  if (!HasPatterns(job.data())) return std::optional<proto::Columns>();
  SampleFormat format = SampleFormat::ForTraining(job);
  format.data.clear_group();
  PAWL_ASSIGN_OR_RETURN(std::vector<std::string> names, ColumnNames(path, format));
  for (const Partition& partition : PartitionsOf(path)) {
    if (std::ranges::find(names, FoldedName(partition.name), FoldedName) == names.end()) {
      names.push_back(partition.name);
    }
  }
  auto columns = ExpandPatterns(job.data(), names);
  if (!columns.ok()) return columns.status().Within(NameOf(path));
  return columns;
}

}  // namespace pawl
