#ifndef PAWL_COMMON_DEVICE_DEVICE_H_
#define PAWL_COMMON_DEVICE_DEVICE_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <span>
#include <string>

#include "common/device/device_loops.h"
#include "pawl/status.h"

namespace pawl {

// BLAS takes dimensions as `int`. A matrix as a whole may have more elements than this.
inline constexpr int64_t kMaxMatrixDimension = std::numeric_limits<int>::max();

// out (rows, columns) = a (rows, depth) x b (depth, columns). A transposed factor is stored with
// its dimensions the other way round.
struct MatrixProduct {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  const float* a = nullptr;
  bool a_transposed = false;
  const float* b = nullptr;
  bool b_transposed = false;
  float* out = nullptr;
};

// Where a built-in model computes. Work comes in passes: name the memory, queue operations on it,
// and call Finish. The device reuses its memory from pass to pass, so a pass allocates only if it
// asks for more than the earlier ones did.
//
// Pointers are device addresses, which the host must not read, and are valid until Finish. Matrices
// are dense and row-major, with dimensions from 1 to kMaxMatrixDimension. The same pass gives the
// same bits, whatever ran before it. Only the thread that opened a device uses it.
class Device {
 public:
  enum class Use { kInput, kOutput };

  virtual ~Device() = default;

  // For the log: "cuda:0 (NAME)".
  virtual std::string Description() const = 0;
  // Two devices give the same bits if they give the same text here.
  virtual std::string Arithmetic() const { return Description(); }

  // Optional, between passes: many inputs or outputs will lie in `host`, so that to copy them
  // faster is worth holding on to its pages. It is cheap to repeat, and changes no result.
  //
  // `host` stays mapped for as long as the device lives, and shares no page with other pinned
  // memory. Once other pages have been put behind any of it, call this with a new `version` before
  // the next pass, which lets go of everything pinned under the old one. Memory for inputs may be
  // read-only, and each of its private pages must have been written: a first write replaces a page.
  virtual void Pin(std::span<const float> host, Use use, uint64_t version) = 0;

  // The device's view of `host`, which must not change until Finish.
  template <typename T>
  const T* Input(std::span<const T> host) {
    return static_cast<const T*>(InputBytes(std::as_bytes(host)));
  }
  // Uninitialised memory whose contents are in `host` once Finish succeeds. After a failure the
  // device may still write to `host`.
  virtual float* Output(std::span<float> host) = 0;
  // Optional: no later operation uses this output, so it can go to the host while they run. Unless
  // the device fails first, `arrived` is called once it is there, from this call or from Finish, in
  // the order of these calls. It may be null, and must not use the device.
  virtual void Deliver(const float* output, std::function<void()> arrived) = 0;
  // Uninitialised.
  virtual float* Scratch(size_t elements) = 0;

  virtual void Multiply(const MatrixProduct& product) = 0;

  // values (rows, columns) = max(values + bias (columns), 0). NaN stays NaN.
  virtual void BiasRelu(int64_t rows, int64_t columns, const float* bias, float* values) = 0;

  // Adds bias (classes) to logits (rows, classes), scores each row against its label, and replaces
  // the logits by the gradient of the mean loss. losses (rows) gets the cross-entropy. hits (rows)
  // gets 1 if the first largest logit is the label's and the loss is not NaN, else 0.
  virtual void BiasSoftmaxCrossEntropy(int64_t rows, int64_t classes, const float* bias,
                                       const int32_t* labels, float* logits, float* losses,
                                       float* hits) = 0;

  // Zeroes delta (rows, columns) where relu_output (rows, columns) is 0, unless that is null, and
  // then sums delta's rows into bias_gradient (columns).
  virtual void BiasReluBackward(int64_t rows, int64_t columns, const float* relu_output,
                                float* delta, float* bias_gradient) = 0;

  virtual void Run(const Embed& loop) = 0;
  virtual void Run(const OutputLoss& loop) = 0;
  virtual void Run(const WeighRows& loop) = 0;
  virtual void Run(const EmbedBackward& loop) = 0;

  // Ends the pass with a bounded wait, and returns the device's first failure. After a failure
  // every other call does nothing, and the device stays failed.
  virtual Status Finish() = 0;

 protected:
  virtual const void* InputBytes(std::span<const std::byte> host) = 0;
};

}  // namespace pawl

#endif  // PAWL_COMMON_DEVICE_DEVICE_H_
