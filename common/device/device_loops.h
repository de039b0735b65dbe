#ifndef PAWL_COMMON_DEVICE_DEVICE_LOOPS_H_
#define PAWL_COMMON_DEVICE_DEVICE_LOOPS_H_

#include <math.h>

#include <cstdint>

#ifdef __CUDACC__
#define PAWL_ANY_DEVICE __host__ __device__
#else
#define PAWL_ANY_DEVICE
#endif

// Operations on samples with ids. Each is a loop over `items()` whose turns share no output, so a
// device may run them in any order. Pointers are device addresses, and may be null where a size is
// 0. nvcc compiles this too, as C++17.
namespace pawl {

struct IdSamples {
  // Of the deep layers' input: the features, then each field's embedding or the sum of them all.
  PAWL_ANY_DEVICE int64_t deep_width() const { return width + (fields > 0 ? fields : 1) * dim; }
  // Where an entry's embedding goes in that input.
  PAWL_ANY_DEVICE int64_t DeepPlace(int64_t row, int64_t entry) const {
    return row * deep_width() + width + (fields > 0 ? entry - starts[row] : 0) * dim;
  }

  int64_t rows = 0;
  int64_t width = 0;
  int64_t fields = 0;  // The entries of every row, or 0 if they vary.
  int64_t dim = 0;
  const float* features = nullptr;    // (rows, width)
  const int64_t* starts = nullptr;    // (rows + 1): where each row's entries start.
  const float* values = nullptr;      // (entries)
  const float* embeddings = nullptr;  // (entries, dim), each to be multiplied by its value.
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
    for (int64_t e = in.starts[row]; e < in.starts[row + 1]; ++e) {
      const float x = in.values[e] * in.embeddings[e * in.dim + d];
      products += sum * x;
      sum += x;
      if (deep != nullptr && in.fields > 0) deep[in.DeepPlace(row, e) + d] = x;
    }
    if (deep != nullptr && in.fields == 0) deep[in.DeepPlace(row, 0) + d] = sum;
    sums[row * in.dim + d] = sum;
    pairs[row * in.dim + d] = products;
  }

  IdSamples in;
  float* sums = nullptr;   // (rows, dim): over a row's entries.
  float* pairs = nullptr;  // (rows, dim): of the products of each two of them.
  float* deep = nullptr;   // (rows, deep_width), or null.
};

// Adds up each row's logit, and scores it against a label of 0 or 1.
struct LogLoss {
  PAWL_ANY_DEVICE int64_t items() const { return in.rows; }

  PAWL_ANY_DEVICE void operator()(int64_t row) const {
    const int64_t first = in.starts[row];
    const int64_t end = in.starts[row + 1];
    float logit = bias[0];
    for (int64_t c = 0; c < in.width; ++c) logit += in.features[row * in.width + c] * weight[c];
    for (int64_t e = first; e < end; ++e) logit += in.values[e] * id_weights[e];
    for (int64_t d = 0; d < in.dim; ++d) logit += pairs[row * in.dim + d];
    if (deep != nullptr) logit += deep[row];

    const bool positive = labels[row] != 0;
    const float margin = positive ? logit : -logit;
    const float small = expf(-fabsf(margin));
    const float loss = log1pf(small) - (margin < 0 ? margin : 0);
    const float wrong = (margin < 0 ? 1 : small) / (1 + small);  // The other class's probability.
    const float slope = (positive ? -wrong : wrong) / static_cast<float>(in.rows);
    logits[row] = logit;
    losses[row] = loss;
    hits[row] = (logit > 0) == positive && !isnan(loss) ? 1 : 0;
    delta[row] = slope;
    if (id_gradients == nullptr) return;
    for (int64_t e = first; e < end; ++e) id_gradients[e] = in.values[e] * slope;
  }

  IdSamples in;
  const float* bias = nullptr;        // (1)
  const float* weight = nullptr;      // (width)
  const float* id_weights = nullptr;  // (entries)
  const float* pairs = nullptr;       // From Embed.
  const float* deep = nullptr;        // (rows): the deep layers' output, or null.
  const int32_t* labels = nullptr;    // (rows)
  float* logits = nullptr;            // (rows)
  float* losses = nullptr;            // (rows)
  float* hits = nullptr;              // (rows)
  float* delta = nullptr;         // (rows): the mean loss's gradient with respect to the logits.
  float* id_gradients = nullptr;  // (entries), or null.
};

// The gradient with respect to each entry's embedding.
struct EmbedBackward {
  PAWL_ANY_DEVICE int64_t items() const { return in.rows * in.dim; }

  PAWL_ANY_DEVICE void operator()(int64_t item) const {
    const int64_t row = item / in.dim;
    const int64_t d = item % in.dim;
    for (int64_t e = in.starts[row]; e < in.starts[row + 1]; ++e) {
      float slope = delta[row] * (sums[item] - in.values[e] * in.embeddings[e * in.dim + d]);
      if (deep_delta != nullptr) slope += deep_delta[in.DeepPlace(row, e) + d];
      gradients[e * in.dim + d] = in.values[e] * slope;
    }
  }

  IdSamples in;
  const float* sums = nullptr;        // From Embed.
  const float* delta = nullptr;       // From LogLoss.
  const float* deep_delta = nullptr;  // (rows, deep_width), or null.
  float* gradients = nullptr;         // (entries, dim)
};

}  // namespace pawl

#endif  // PAWL_COMMON_DEVICE_DEVICE_LOOPS_H_
