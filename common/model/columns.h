#ifndef PAWL_COMMON_MODEL_COLUMNS_H_
#define PAWL_COMMON_MODEL_COLUMNS_H_

#include "proto/job.pb.h"
#include "proto/model.pb.h"

namespace pawl {

// The job's [data], with the columns that its patterns stand for.
inline proto::DataSettings WithColumns(const proto::Columns& columns, proto::DataSettings data) {
  *data.mutable_numeric() = columns.numeric();
  *data.mutable_categorical() = columns.categorical();
  *data.mutable_lists() = columns.lists();
  return data;
}

// With those that they stood for when the model was made.
inline proto::DataSettings WithColumnsOf(const proto::ModelSpec& model,
                                         const proto::DataSettings& data) {
  return model.has_columns() ? WithColumns(model.columns(), data) : data;
}

}  // namespace pawl

#endif  // PAWL_COMMON_MODEL_COLUMNS_H_
