#include "cuda/cuda_device.h"

#include <cstring>
#include <string>
#include <vector>

#include "cuda/cublas.h"
#include "cuda/kernels.h"
#include "cuda/pass_memory.h"
#include "cuda/stream.h"

namespace pawl {
namespace {

// All work goes to one stream, which is one of cuBLAS's conditions for repeating exactly. Every
// copy goes through pinned memory, since a copy from other memory may block with no deadline.
class CudaDevice final : public Device {
 public:
  CudaDevice(std::string description, const Cublas& cublas, const CudaOptions& options)
      : description_(std::move(description)), cublas_(cublas), stream_(description_, options) {}

  ~CudaDevice() override {
    if (stream_.Wait() && handle_ != nullptr) Check(cublas_.destroy(handle_), "closing cuBLAS");
  }

  // Pedantic math rules out TF32 and every other reduced precision.
  Status Start() {
    const bool started =
        stream_.ok() && Check(cublas_.create(&handle_), "starting cuBLAS") &&
        Check(cublas_.set_stream(handle_, stream_.get()), "setting cuBLAS's stream") &&
        Check(cublas_.set_math_mode(handle_, CUBLAS_PEDANTIC_MATH), "turning off TF32") &&
        Check(cublas_.set_atomics_mode(handle_, CUBLAS_ATOMICS_NOT_ALLOWED), "turning off atomics");
    return started ? Status() : stream_.status();
  }

  std::string Description() const override { return description_; }

  float* Output(std::span<float> host) override {
    auto* device = static_cast<float*>(transfers_.Take(host.size_bytes()));
    downloads_.push_back({host, device, pinned_.Take(host.size_bytes())});
    return device;
  }

  float* Scratch(size_t elements) override {
    return static_cast<float*>(scratch_.Take(elements * sizeof(float)));
  }

  // cuBLAS is column-major, and so sees each matrix transposed: it computes out' = b' x a'.
  void Multiply(const MatrixProduct& p) override {
    if (!stream_.ok()) return;
    const float one = 1;
    const float zero = 0;
    const int rows = static_cast<int>(p.rows);
    const int columns = static_cast<int>(p.columns);
    const int depth = static_cast<int>(p.depth);
    Check(cublas_.sgemm(handle_, p.b_transposed ? CUBLAS_OP_T : CUBLAS_OP_N,
                        p.a_transposed ? CUBLAS_OP_T : CUBLAS_OP_N, columns, rows, depth, &one, p.b,
                        p.b_transposed ? depth : columns, p.a, p.a_transposed ? rows : depth, &zero,
                        p.out, columns),
          "multiplying matrices");
  }

  void BiasRelu(int64_t rows, int64_t columns, const float* bias, float* values) override {
    if (!stream_.ok()) return;
    stream_.Check(LaunchBiasRelu(stream_.get(), rows, columns, bias, values), "launching BiasRelu");
  }

  void BiasSoftmaxCrossEntropy(int64_t rows, int64_t classes, const float* bias,
                               const int32_t* labels, float* logits, float* losses,
                               float* hits) override {
    if (!stream_.ok()) return;
    stream_.Check(LaunchBiasSoftmaxCrossEntropy(stream_.get(), rows, classes, bias, labels, logits,
                                                losses, hits),
                  "launching BiasSoftmaxCrossEntropy");
  }

  void BiasReluBackward(int64_t rows, int64_t columns, const float* relu_output, float* delta,
                        float* bias_gradient) override {
    if (!stream_.ok()) return;
    stream_.Check(
        LaunchBiasReluBackward(stream_.get(), rows, columns, relu_output, delta, bias_gradient),
        "launching BiasReluBackward");
  }

  Status Finish() override {
    for (const Download& download : downloads_) {
      if (!stream_.ok()) break;
      stream_.Check(cudaMemcpyAsync(download.pinned, download.device, download.host.size_bytes(),
                                    cudaMemcpyDeviceToHost, stream_.get()),
                    "copying from the GPU");
    }
    if (stream_.Wait()) {
      for (const Download& download : downloads_) {
        std::memcpy(download.host.data(), download.pinned, download.host.size_bytes());
      }
    }
    downloads_.clear();
    transfers_.EndPass();
    scratch_.EndPass();
    pinned_.EndPass();
    stream_.EndPass();
    return stream_.status();
  }

 private:
  struct Download {
    std::span<float> host;
    const float* device = nullptr;
    void* pinned = nullptr;
  };

  const void* InputBytes(std::span<const std::byte> host) override {
    void* device = transfers_.Take(host.size());
    void* pinned = pinned_.Take(host.size());
    if (!stream_.ok()) return nullptr;
    std::memcpy(pinned, host.data(), host.size());
    stream_.Check(
        cudaMemcpyAsync(device, pinned, host.size(), cudaMemcpyHostToDevice, stream_.get()),
        "copying to the GPU");
    return device;
  }

  bool Check(cublasStatus_t result, std::string_view action) {
    if (result != CUBLAS_STATUS_SUCCESS) {
      stream_.Fail(Status::Failed(cublas_.status_name(result)).Within(action));
    }
    return stream_.ok();
  }

  const std::string description_;
  const Cublas cublas_;
  CudaStream stream_;
  cublasHandle_t handle_ = nullptr;
  PassMemory transfers_{stream_, PassMemory::Kind::kDevice};
  PassMemory scratch_{stream_, PassMemory::Kind::kDevice};
  PassMemory pinned_{stream_, PassMemory::Kind::kPinned};
  std::vector<Download> downloads_;
};

Status FindGpu(int ordinal) {
  int count = 0;
  const cudaError_t error = cudaGetDeviceCount(&count);
  if (error == cudaErrorInsufficientDriver) {
    return Status::NotFound(
        fmt::format("the NVIDIA driver is missing or too old for CUDA {}", CUDART_VERSION / 1000));
  }
  if (error == cudaErrorNoDevice || error == cudaErrorStubLibrary) {
    return Status::NotFound(DescribeCudaError(error));
  }
  // A GPU that has failed is not an absent one: taking the CPU instead would change the digest.
  if (error != cudaSuccess)
    return Status::Failed("CUDA does not work: " + DescribeCudaError(error));
  if (ordinal < count) return {};
  return Status::NotFound(fmt::format("CUDA sees {} GPU{}", count, count == 1 ? "" : "s"));
}

// Makes the GPU current, and returns its description.
Result<std::string> SelectGpu(int ordinal) {
  cudaDeviceProp properties = {};
  cudaError_t error = cudaGetDeviceProperties(&properties, ordinal);
  if (error == cudaSuccess) error = cudaSetDevice(ordinal);
  if (error == cudaSuccess) error = CheckKernelsLoad();
  if (error == cudaSuccess) return fmt::format("cuda:{} ({})", ordinal, &properties.name[0]);
  if (error == cudaErrorNoKernelImageForDevice || error == cudaErrorInvalidDeviceFunction ||
      error == cudaErrorUnsupportedPtxVersion) {
    return Status::NotFound(fmt::format("this build has no kernels for the {} (sm_{}{}): {}",
                                        &properties.name[0], properties.major, properties.minor,
                                        DescribeCudaError(error)));
  }
  return Status::Failed(fmt::format("cannot open cuda:{}: {}", ordinal, DescribeCudaError(error)));
}

}  // namespace

Result<std::unique_ptr<Device>> OpenCudaDevice(int ordinal, const CudaOptions& options) {
  PAWL_RETURN_IF_ERROR(FindGpu(ordinal));
  PAWL_ASSIGN_OR_RETURN(std::string description, SelectGpu(ordinal));
  PAWL_ASSIGN_OR_RETURN(const Cublas cublas, LoadCublas());
  auto device = std::make_unique<CudaDevice>(std::move(description), cublas, options);
  PAWL_RETURN_IF_ERROR(device->Start());
  return std::unique_ptr<Device>(std::move(device));
}

}  // namespace pawl
