#include "worker/data/parquet/parquet_reader.h"

#include <exception>
#include <new>
#include <set>
#include <stdexcept>

#include "common/base/strings.h"
#include "common/os/plugin.h"
#include "common/os/url.h"
#include "worker/data/parquet/parquet_file.h"
#include "worker/data/rows/rounded_ids.h"
#include "worker/data/rows/row_builder.h"
#include "worker/data/source/byte_stream.h"

namespace pawl {
namespace {

constexpr std::string_view kUnreadableParquet = "it is damaged, cut off, or still being written";

// Not a std::exception, which Arrow would make a message of its own.
struct Unread {
  Status cause;
};

// Runs a call of the plugin.
template <typename Call>
Status Guarded(const Path& path, const Call& call) {
  try {
    call();
    return {};
  } catch (const Unread& unread) {
    return unread.cause;
  } catch (const std::bad_alloc&) {
    return Status::Failed("there is not enough memory to read it").Within(path.string());
  } catch (const std::domain_error& error) {
    return Status::BadInput(fmt::format(
        "{}: it has a type or an encoding that Apache Arrow does not read, such as Polars' Int128; "
        "cast or drop that column, even if the job does not name it. Arrow says: {}",
        path.string(), Printable(error.what())));
  } catch (const std::exception& error) {
    return Status::BadInput(fmt::format("{}: {}; Apache Arrow says: {}", path.string(),
                                        kUnreadableParquet, Printable(error.what())));
  }
}

Result<std::unique_ptr<ParquetFile>> OpenParquetFile(const Path& path) {
  const Result<void*> open = LoadPlugin("parquet", kOpenParquetSymbol, "reads Parquet");
  if (!open.ok()) return open.status().Within(path.string());
  const bool far = IsUrl(path.native());
  PAWL_ASSIGN_OR_RETURN(const std::shared_ptr<FileReader> bytes,
                        far ? OpenDataObject(path) : OpenDiskFile(path));
  const auto read = [bytes](uint64_t offset, std::span<char> part) {
    const Status status = part.empty() ? Status() : bytes->Read(offset, part);
    if (status.code() == Status::Code::kDamaged) throw std::runtime_error("it has become shorter");
    if (!status.ok()) throw Unread{status};
  };
  std::unique_ptr<ParquetFile> file;
  PAWL_RETURN_IF_ERROR(Guarded(path, [&] {
    file.reset(reinterpret_cast<OpenParquetFunction*>(*open)({bytes->size(), read, far}));
  }));
  return file;
}

std::vector<std::string> NamesIn(const ParquetFile& file) {
  std::vector<std::string> names;
  for (const ParquetColumn& column : file.columns()) names.push_back(column.name);
  return names;
}

Status CheckType(const ParquetColumn& found, Column::Role role) {
  if (found.kind == ParquetColumn::Kind::kValue) return {};
  const bool list = found.kind == ParquetColumn::Kind::kList;
  if (list && (role == Column::Role::kList || role == Column::Role::kKept)) return {};
  return Status::BadInput(fmt::format(
      "the column '{}' has the type {}, {}", Excerpt(found.name), Excerpt(found.type),
      list ? "and only data.lists takes a list"
           : "which Pawl does not read; a column holds plain values, or lists of them"));
}

class ParquetReader final : public SampleReader, private Row {
 public:
  ParquetReader(Path path, std::unique_ptr<ParquetFile> file, RowBuilder builder,
                std::vector<Column> float_ids, std::function<Status()> on_progress)
      : path_(std::move(path)),
        file_(std::move(file)),
        builder_(std::move(builder)),
        float_ids_(std::move(float_ids)),
        on_progress_(std::move(on_progress)),
        texts_(file_->columns().size()) {}

  Result<bool> Append(Batch& batch) override {
    if (++row_ >= rows_held_) {
      PAWL_RETURN_IF_ERROR(on_progress_());
      rows_before_ += std::exchange(rows_held_, 0);
      row_ = 0;
      PAWL_RETURN_IF_ERROR(Guarded(path_, [this] { rows_held_ = file_->Read(texts_); }));
    }
    if (rows_held_ == 0) {
      if (rows_before_ == file_->rows()) return false;
      return Status::BadInput(fmt::format("{}: {}; it should have {} rows, and has {}",
                                          path_.string(), kUnreadableParquet, file_->rows(),
                                          rows_before_));
    }
    for (const Column& column : float_ids_) PAWL_RETURN_IF_ERROR(CheckFloatIds(column));
    PAWL_RETURN_IF_ERROR(builder_.Append(*this, batch));
    return true;
  }

  std::span<const std::string> kept() const override { return builder_.kept(); }
  double progress() const override {
    return static_cast<double>(rows_before_) / std::max<int64_t>(1, file_->rows());
  }
  std::vector<std::string> Warnings() const override { return builder_.Warnings(); }

 private:
  Status CheckFloatIds(const Column& column) const {
    const ParquetColumn& found = file_->columns()[*column.cell];
    const ColumnText& texts = texts_[*column.cell];
    const bool list = found.kind == ParquetColumn::Kind::kList;
    const size_t row = row_;
    const size_t end = list ? texts.lists[row + 1] : row + 1;
    for (size_t i = list ? texts.lists[row] : row; i < end; ++i) {
      if (IsBeyondExactIntegers(texts.Value(i), found.float_bits)) {
        return Refuse(column, RoundedIdMessage(texts.Value(i)));
      }
    }
    return {};
  }

  std::string_view Text(size_t cell) const override { return TrimBlanks(texts_[cell].Value(row_)); }

  bool Items(size_t cell, std::vector<std::string_view>& items) const override {
    if (file_->columns()[cell].kind != ParquetColumn::Kind::kList) return false;
    const ColumnText& column = texts_[cell];
    for (size_t i = column.lists[row_]; i < column.lists[row_ + 1]; ++i) {
      items.push_back(TrimBlanks(column.Value(i)));
    }
    return true;
  }

  Status Refuse(const Column& column, std::string_view complaint) const override {
    return Status::BadInput(
        fmt::format("{}: row {}: {} {}: {}", path_.string(), rows_before_ + row_ + 1,
                    column.cell ? "column" : "its folder's", Excerpt(column.name), complaint));
  }

  const Path path_;
  const std::unique_ptr<ParquetFile> file_;
  RowBuilder builder_;
  const std::vector<Column> float_ids_;  // The columns of floats that become ids.
  const std::function<Status()> on_progress_;
  std::vector<ColumnText> texts_;
  int64_t rows_before_ = 0;  // Those in `texts_`.
  int64_t rows_held_ = 0;
  int64_t row_ = 0;  // Among the held ones.
};

}  // namespace

Result<std::unique_ptr<SampleReader>> OpenParquet(const Path& path, const SampleFormat& format,
                                                  std::function<Status()> on_progress) {
  PAWL_ASSIGN_OR_RETURN(std::unique_ptr<ParquetFile> file, OpenParquetFile(path));
  std::vector<Column> columns = WantedColumns(format);
  PAWL_RETURN_IF_ERROR(
      PlaceColumns(NamesIn(*file), PartitionsOf(path), "", columns).Within(path.string()));
  std::set<size_t> cells;
  std::vector<Column> float_ids;
  for (const Column& column : columns) {
    if (!column.cell) continue;
    PAWL_RETURN_IF_ERROR(
        CheckType(file->columns()[*column.cell], column.role).Within(path.string()));
    cells.insert(*column.cell);
    using enum Column::Role;
    const bool ids = column.role == kCategorical || column.role == kList || column.role == kGroup;
    if (ids && file->columns()[*column.cell].float_bits > 0) float_ids.push_back(column);
  }
  PAWL_RETURN_IF_ERROR(
      Guarded(path, [&] { file->Select(std::vector(cells.begin(), cells.end())); }));
  return std::unique_ptr<SampleReader>(
      std::make_unique<ParquetReader>(path, std::move(file), RowBuilder(format, std::move(columns)),
                                      std::move(float_ids), std::move(on_progress)));
}

Result<std::vector<std::string>> ParquetColumnNames(const Path& path) {
  PAWL_ASSIGN_OR_RETURN(const std::unique_ptr<ParquetFile> file, OpenParquetFile(path));
  return NamesIn(*file);
}

}  // namespace pawl
