// The plugin's entry point: a ParquetFile that Apache Arrow reads.

#include <arrow/array.h>
#include <arrow/buffer.h>
#include <arrow/io/interfaces.h>
#include <arrow/memory_pool.h>
#include <arrow/record_batch.h>
#include <parquet/arrow/reader.h>
#include <parquet/arrow/schema.h>
#include <parquet/file_reader.h>

#include <algorithm>
#include <new>
#include <numeric>
#include <stdexcept>
#include <type_traits>

#include "worker/data/parquet/arrow/column_text.h"
#include "worker/data/parquet/parquet_file.h"

namespace pawl {
namespace {

constexpr int64_t kRowsInARead = 2048;
constexpr int64_t kColumnBufferBytes = 64 << 10;
constexpr int64_t kFarColumnBufferBytes = 4 << 20;

void Require(const arrow::Status& status) {
  if (status.IsOutOfMemory()) throw std::bad_alloc();
  if (status.IsNotImplemented()) throw std::domain_error(status.message());
  if (!status.ok()) throw std::runtime_error(status.message());
}

template <typename T>
T Take(arrow::Result<T> result) {
  Require(result.status());
  return *std::move(result);
}

void AddLeaves(const parquet::arrow::SchemaField& field, std::vector<int>& leaves) {
  if (field.is_leaf()) leaves.push_back(field.column_index);
  for (const parquet::arrow::SchemaField& child : field.children) AddLeaves(child, leaves);
}

class SourceFile final : public arrow::io::RandomAccessFile {
 public:
  SourceFile(ParquetSource source, arrow::MemoryPool* pool)
      : source_(std::move(source)), pool_(pool) {}

  arrow::Status Close() override { return {}; }
  bool closed() const override { return false; }
  arrow::Result<int64_t> GetSize() override { return static_cast<int64_t>(source_.size); }
  arrow::Result<int64_t> Tell() const override { return position_; }
  arrow::Status Seek(int64_t position) override {
    position_ = position;
    return {};
  }
  arrow::Result<int64_t> Read(int64_t size, void* out) override {
    size = Available(size);
    source_.read(position_, {static_cast<char*>(out), static_cast<size_t>(size)});
    position_ += size;
    return size;
  }
  arrow::Result<std::shared_ptr<arrow::Buffer>> Read(int64_t size) override {
    ARROW_ASSIGN_OR_RAISE(std::shared_ptr<arrow::Buffer> bytes,
                          arrow::AllocateBuffer(Available(size), pool_));
    ARROW_RETURN_NOT_OK(Read(size, bytes->mutable_data()));
    return bytes;
  }

 private:
  int64_t Available(int64_t size) const {
    const auto end = static_cast<int64_t>(source_.size);
    return position_ < 0 || position_ > end ? 0 : std::clamp<int64_t>(size, 0, end - position_);
  }

  const ParquetSource source_;
  arrow::MemoryPool* const pool_;
  int64_t position_ = 0;
};

// It holds a page of each selected column at a time, however large the row groups are, and starts
// no thread.
class ArrowFile final : public ParquetFile {
 public:
  explicit ArrowFile(const ParquetSource& source) {
    arrow::MemoryPool* const pool = arrow::system_memory_pool();
    parquet::ReaderProperties pages(pool);
    pages.enable_buffered_stream();
    pages.set_buffer_size(source.far ? kFarColumnBufferBytes : kColumnBufferBytes);
    pages.set_page_checksum_verification(true);
    parquet::ArrowReaderProperties rows(/*use_threads=*/false);
    rows.set_pre_buffer(false);
    rows.set_batch_size(kRowsInARead);
    rows.set_arrow_extensions_enabled(true);
    // Spark's old timestamps have microseconds, and in nanoseconds the year 9999 would overflow.
    rows.set_coerce_int96_timestamp_unit(arrow::TimeUnit::MICRO);
    parquet::arrow::FileReaderBuilder builder;
    Require(builder.Open(std::make_shared<SourceFile>(source, pool), pages));
    file_ = Take(builder.memory_pool(pool)->properties(rows)->Build());
    for (const parquet::arrow::SchemaField& top : file_->manifest().schema_fields) {
      const std::shared_ptr<arrow::DataType>& type = top.field->type();
      columns_.push_back({top.field->name(), type->ToString(), KindOf(type), FloatBitsOf(*type)});
    }
  }

  const std::vector<ParquetColumn>& columns() const override { return columns_; }
  int64_t rows() const override { return file_->parquet_reader()->metadata()->num_rows(); }

  void Select(std::span<const size_t> columns) override {
    selected_.assign(columns.begin(), columns.end());
    std::vector<int> leaves;
    for (const size_t column : columns) AddLeaves(file_->manifest().schema_fields[column], leaves);
    std::vector<int> groups(file_->num_row_groups());
    std::iota(groups.begin(), groups.end(), 0);
    batches_ = Take(file_->GetRecordBatchReader(groups, leaves));
  }

  int64_t Read(std::span<ColumnText> texts) override {
    std::shared_ptr<arrow::RecordBatch> batch;
    do {
      Require(batches_->ReadNext(&batch));
      if (batch == nullptr) return 0;
    } while (batch->num_rows() == 0);
    Require(batch->Validate());
    for (size_t i = 0; i < selected_.size(); ++i) {
      ColumnText& column = texts[selected_[i]];
      column.text.clear();
      column.starts.resize(1);
      column.lists.resize(1);
      AppendRows(*batch->column(static_cast<int>(i)), column);
    }
    return batch->num_rows();
  }

 private:
  std::unique_ptr<parquet::arrow::FileReader> file_;
  std::unique_ptr<arrow::RecordBatchReader> batches_;
  std::vector<ParquetColumn> columns_;
  std::vector<size_t> selected_;
};

}  // namespace

extern "C" __attribute__((visibility("default"))) ParquetFile* PawlOpenParquet3(
    const ParquetSource& source) {
  static_assert(std::is_same_v<decltype(PawlOpenParquet3), OpenParquetFunction>);
  return new ArrowFile(source);
}

}  // namespace pawl
