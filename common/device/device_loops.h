#ifndef PAWL_COMMON_DEVICE_DEVICE_LOOPS_H_
#define PAWL_COMMON_DEVICE_DEVICE_LOOPS_H_

#include <math.h>

#include <cstdint>

#ifdef __CUDACC__
#define PAWL_ANY_DEVICE __host__ __device__
#else
#define PAWL_ANY_DEVICE
#endif

// Operations on samples. Each is a loop over `items()` whose turns share no output, so a
// device may run them in any order. Pointers are device addresses, and may be null where a size is
// 0. nvcc compiles this too, as C++17.
namespace pawl {

struct IdSamples {
  // Of the deep layers' input: the features, then each field's embedding or the sum of them all.
  PAWL_ANY_DEVICE int64_t deep_width() const { return width + (fields > 0 ? fields : 1) * dim; }
  // Where an entry's embedding goes in that input.
  PAWL_ANY_DEVICE int64_t DeepPlace(int64_t row, int64_t entry) const {
    const int64_t field = entry_fields != nullptr ? entry_fields[entry] : entry - starts[row];
    return row * deep_width() + width + (fields > 0 ? field : 0) * dim;
  }
  // The end of the entries that are pooled with `first`: those of its list, or itself alone.
  PAWL_ANY_DEVICE int64_t PoolEnd(int64_t row, int64_t first) const {
    int64_t end = first + 1;
    if (entry_fields == nullptr) return end;
    while (end < starts[row + 1] && entry_fields[end] == entry_fields[first]) ++end;
    return end;
  }
  // Element `d` of those entries' embedding.
  PAWL_ANY_DEVICE float Pooled(int64_t first, int64_t end, int64_t d) const {
    float x = values[first] * embeddings[first * dim + d];
    for (int64_t e = first + 1; e < end; ++e) x += values[e] * embeddings[e * dim + d];
    return x;
  }

  int64_t rows = 0;
  int64_t width = 0;
  int64_t fields = 0;  // The columns with ids, or 0 if entries are not in columns.
  int64_t dim = 0;
  const float* features = nullptr;    // (rows, width)
  const int64_t* starts = nullptr;    // (rows + 1): where each row's entries start.
  const float* values = nullptr;      // (entries)
  const float* embeddings = nullptr;  // (entries, dim), each to be multiplied by its value.
  // (entries), ascending in a row. If null, a row that has entries has one for each field.
  const int32_t* entry_fields = nullptr;
};

// A factorization machine's sums, and the input of the deep layers.
struct Embed {
  PAWL_ANY_DEVICE int64_t items() const { return in.rows * (in.dim + in.width); }

  PAWL_ANY_DEVICE void operator()(int64_t item) const {
    const int64_t row = item / (in.dim + in.width);
    const int64_t d = item % (in.dim + in.width);
    if (d >= in.dim) {
      const int64_t column = d - in.dim;
      if (deep != nullptr)
        deep[row * in.deep_width() + column] = in.features[row * in.width + column];
      return;
    }
    float sum = 0;
    float products = 0;
    // An empty list leaves zeros.
    for (int64_t field = 0; deep != nullptr && field < in.fields; ++field) {
      deep[row * in.deep_width() + in.width + field * in.dim + d] = 0;
    }
    for (int64_t e = in.starts[row], end = 0; e < in.starts[row + 1]; e = end) {
      end = in.PoolEnd(row, e);
      const float x = in.Pooled(e, end, d);
      products += sum * x;
      sum += x;
      if (deep != nullptr && in.fields > 0) deep[in.DeepPlace(row, e) + d] = x;
    }
    if (deep != nullptr && in.fields == 0) deep[in.DeepPlace(row, 0) + d] = sum;
    sums[row * in.dim + d] = sum;
    pairs[row * in.dim + d] = products;
  }

  IdSamples in;
  float* sums = nullptr;   // (rows, dim): over a row's entries, or its pooled fields.
  float* pairs = nullptr;  // (rows, dim): of the products of each two of them.
  float* deep = nullptr;   // (rows, deep_width), or null.
};

// What each row should give, and where its score goes.
struct RowScores {
  const int32_t* labels = nullptr;  // (rows)
  const float* targets = nullptr;   // (rows), for a squared error; or null, for classes.
  const float* shares = nullptr;    // (rows): of the weights' sum. Null if they are all alike.
  float* losses = nullptr;          // (rows)
  float* hits = nullptr;            // (rows)
};

// Adds up each row's one output. It is a logit, which is scored against a label of 0 or 1, or a
// value, which is scored against a target.
struct OutputLoss {
  PAWL_ANY_DEVICE int64_t items() const { return in.rows; }

  PAWL_ANY_DEVICE void operator()(int64_t row) const {
    const int64_t first = in.starts != nullptr ? in.starts[row] : 0;
    const int64_t end = in.starts != nullptr ? in.starts[row + 1] : 0;
    float output = bias[0];
    for (int64_t c = 0; c < in.width; ++c) output += in.features[row * in.width + c] * weight[c];
    for (int64_t e = first; e < end; ++e) output += in.values[e] * id_weights[e];
    for (int64_t d = 0; d < in.dim; ++d) output += pairs[row * in.dim + d];
    if (deep != nullptr) output += deep[row];

    float slope = scores.targets != nullptr ? SquaredError(row, output) : LogLoss(row, output);
    if (scores.shares == nullptr) {
      slope /= static_cast<float>(in.rows);
    } else {
      slope = scores.shares[row] == 0 ? 0 : slope * scores.shares[row];
    }
    outputs[row] = output;
    delta[row] = slope;
    if (id_gradients == nullptr) return;
    for (int64_t e = first; e < end; ++e) id_gradients[e] = in.values[e] * slope;
  }

  // Each of these scores the row, and returns the derivative of its loss.
  PAWL_ANY_DEVICE float LogLoss(int64_t row, float logit) const {
    const bool positive = scores.labels[row] != 0;
    const float margin = positive ? logit : -logit;
    const float small = expf(-fabsf(margin));
    const float loss = log1pf(small) - (margin < 0 ? margin : 0);
    const float wrong = (margin < 0 ? 1 : small) / (1 + small);  // The other class's probability.
    scores.losses[row] = loss;
    scores.hits[row] = (logit > 0) == positive && !isnan(loss) ? 1 : 0;
    return positive ? -wrong : wrong;
  }
  PAWL_ANY_DEVICE float SquaredError(int64_t row, float value) const {
    const float error = value - scores.targets[row];
    scores.losses[row] = error * error;
    scores.hits[row] = 0;
    return 2 * error;
  }

  IdSamples in;                       // Its `starts` are null in a model without ids.
  const float* bias = nullptr;        // (1)
  const float* weight = nullptr;      // (width)
  const float* id_weights = nullptr;  // (entries)
  const float* pairs = nullptr;       // From Embed.
  const float* deep = nullptr;        // (rows): the deep layers' output, or null.
  RowScores scores;
  float* outputs = nullptr;       // (rows)
  float* delta = nullptr;         // (rows): the mean loss's gradient with respect to the outputs.
  float* id_gradients = nullptr;  // (entries), or null.
};

// Turns the gradient of the rows' mean loss into that of their weighted mean.
struct WeighRows {
  PAWL_ANY_DEVICE int64_t items() const { return rows * columns; }

  PAWL_ANY_DEVICE void operator()(int64_t item) const {
    const float factor = shares[item / columns] * static_cast<float>(rows);
    delta[item] = factor == 0 ? 0 : delta[item] * factor;
  }

  int64_t rows = 0;
  int64_t columns = 0;
  const float* shares = nullptr;  // (rows), as in RowScores.
  float* delta = nullptr;         // (rows, columns)
};

// The gradient with respect to each entry's embedding.
struct EmbedBackward {
  PAWL_ANY_DEVICE int64_t items() const { return in.rows * in.dim; }

  PAWL_ANY_DEVICE void operator()(int64_t item) const {
    const int64_t row = item / in.dim;
    const int64_t d = item % in.dim;
    for (int64_t first = in.starts[row], end = 0; first < in.starts[row + 1]; first = end) {
      end = in.PoolEnd(row, first);
      float slope = delta[row] * (sums[item] - in.Pooled(first, end, d));
      if (deep_delta != nullptr) slope += deep_delta[in.DeepPlace(row, first) + d];
      for (int64_t e = first; e < end; ++e) gradients[e * in.dim + d] = in.values[e] * slope;
    }
  }

  IdSamples in;
  const float* sums = nullptr;        // From Embed.
  const float* delta = nullptr;       // From OutputLoss.
  const float* deep_delta = nullptr;  // (rows, deep_width), or null.
  float* gradients = nullptr;         // (entries, dim)
};

}  // namespace pawl

#endif  // PAWL_COMMON_DEVICE_DEVICE_LOOPS_H_
