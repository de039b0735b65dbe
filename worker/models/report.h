#ifndef PAWL_WORKER_MODELS_REPORT_H_
#define PAWL_WORKER_MODELS_REPORT_H_

#include <span>

#include "common/math/evaluation.h"
#include "worker/data/samples/samples.h"
#include "worker/models/parts.h"

// What a built-in model reports for a slice of an evaluation. All of it is weighted as the samples.
namespace pawl {

// `loss` and `rmse`.
SliceReport ReportRegression(const Batch& batch, const Score& score);

// `loss` and `accuracy`.
SliceReport ReportClasses(const Batch& batch, const Score& score);

// Those, `predicted_to_actual`, `auc` and, if the samples have groups, `gauc`.
SliceReport ReportTwoClasses(const Batch& batch, const Score& score, std::span<const float> logits);

// Of class 1.
double ProbabilityOf(double logit);

}  // namespace pawl

#endif  // PAWL_WORKER_MODELS_REPORT_H_
