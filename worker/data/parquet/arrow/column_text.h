#ifndef PAWL_WORKER_DATA_PARQUET_ARROW_COLUMN_TEXT_H_
#define PAWL_WORKER_DATA_PARQUET_ARROW_COLUMN_TEXT_H_

#include <memory>

#include "worker/data/parquet/parquet_file.h"

namespace arrow {
class Array;
class DataType;
}  // namespace arrow

namespace pawl {

ParquetColumn::Kind KindOf(const std::shared_ptr<arrow::DataType>& type);

// As ParquetColumn::float_bits.
int FloatBitsOf(const arrow::DataType& type);

// Adds the array's rows, whose kind is not kUnreadable. Ids follow from this text and checkpoints
// hold them, so it must never change.
void AppendRows(const arrow::Array& array, ColumnText& column);

}  // namespace pawl

#endif  // PAWL_WORKER_DATA_PARQUET_ARROW_COLUMN_TEXT_H_
