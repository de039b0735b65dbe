#ifndef PAWL_COMMON_MODEL_COLUMNS_H_
#define PAWL_COMMON_MODEL_COLUMNS_H_

#include "proto/job.pb.h"
#include "proto/model.pb.h"

namespace pawl {

// The job's [data], with the columns that its patterns stood for when the model was made.
inline proto::DataSettings WithColumnsOf(const proto::ModelSpec& model, proto::DataSettings data) {
  if (!model.has_columns()) return data;
  *data.mutable_numeric() = model.columns().numeric();
  *data.mutable_categorical() = model.columns().categorical();
  *data.mutable_lists() = model.columns().lists();
  return data;
}

}  // namespace pawl

#endif  // PAWL_COMMON_MODEL_COLUMNS_H_
