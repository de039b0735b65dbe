#include "cuda/cuda_device.h"

#include <glog/logging.h>

#include <algorithm>
#include <cstring>
#include <set>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "cuda/cublas.h"
#include "cuda/kernels.h"
#include "cuda/pass_memory.h"
#include "cuda/registered_memory.h"
#include "cuda/streams.h"

namespace pawl {
namespace {

// All computing goes to one stream, and each direction of copying has its own. No block of memory
// serves twice in a pass, and a pass ends with every stream idle, so the only order to keep is that
// a value is written before it is read.
//
// A copy of ordinary memory may block with no deadline, so what is not registered is staged.
class CudaDevice final : public Device {
 public:
  CudaDevice(int ordinal, std::string description, const Cublas& cublas, const CudaOptions& options)
      : description_(std::move(description)),
        cublas_(cublas),
        streams_(description_, options),
        registered_(streams_, ordinal, options.log) {}

  ~CudaDevice() override {
    if (streams_.Drain() && handle_ != nullptr) Check(cublas_.destroy(handle_), "closing cuBLAS");
  }

  // Beside other active streams, cuBLAS promises to repeat exactly only with a workspace of its
  // own, which setting the stream would take away. Pedantic math rules out reduced precision.
  Status Start(size_t workspace_bytes) {
    void* workspace = workspace_.Take(workspace_bytes);
    const bool started =
        streams_.ok() && Check(cublas_.create(&handle_), "starting cuBLAS") &&
        Check(cublas_.set_stream(handle_, streams_.compute()), "setting cuBLAS's stream") &&
        Check(cublas_.set_workspace(handle_, workspace, workspace_bytes),
              "setting cuBLAS's workspace") &&
        Check(cublas_.set_math_mode(handle_, CUBLAS_PEDANTIC_MATH), "turning off TF32") &&
        Check(cublas_.set_atomics_mode(handle_, CUBLAS_ATOMICS_NOT_ALLOWED), "turning off atomics");
    return started ? Status() : streams_.status();
  }

  std::string Description() const override { return description_; }
  std::string Arithmetic() const override {
    int version = 0;
    cublas_.get_version(handle_, &version);
    return fmt::format("{}, cuBLAS {}", description_.substr(description_.find('(')), version);
  }

  void Pin(std::span<const float> host, Use use, uint64_t version) override {
    registered_.Add(std::as_bytes(host), use, version);
  }

  float* Output(std::span<float> host) override {
    auto* device = static_cast<float*>(transfers_.Take(host.size_bytes()));
    const bool direct = registered_.Covers(std::as_bytes(host), Use::kOutput);
    unsent_.push_back({host, device, direct ? host.data() : pinned_.Take(host.size_bytes())});
    return device;
  }

  void Deliver(const float* output, std::function<void()> arrived) override {
    if (!streams_.ok()) return;
    const auto download = std::ranges::find(unsent_, output, &Download::device);
    CHECK(download != unsent_.end()) << "not an output of this pass, or delivered twice";
    download->arrived = std::move(arrived);
    Send(std::move(*download));
    unsent_.erase(download);
  }

  float* Scratch(size_t elements) override {
    return static_cast<float*>(scratch_.Take(elements * sizeof(float)));
  }

  // cuBLAS is column-major, and so sees each matrix transposed: it computes out' = b' x a'.
  void Multiply(const MatrixProduct& p) override {
    if (!BeginOperation()) return;
    // For a new shape cuBLAS may load a kernel, which may wait for queued work with no deadline.
    const Shape shape = {p.rows, p.columns, p.depth, p.a_transposed, p.b_transposed};
    if (shapes_.insert(shape).second && !streams_.Drain()) return;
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
    if (!BeginOperation()) return;
    streams_.Check(LaunchBiasRelu(streams_.compute(), rows, columns, bias, values),
                   "launching BiasRelu");
  }

  void BiasSoftmaxCrossEntropy(int64_t rows, int64_t classes, const float* bias,
                               const int32_t* labels, float* logits, float* losses,
                               float* hits) override {
    if (!BeginOperation()) return;
    streams_.Check(LaunchBiasSoftmaxCrossEntropy(streams_.compute(), rows, classes, bias, labels,
                                                 logits, losses, hits),
                   "launching BiasSoftmaxCrossEntropy");
  }

  void BiasReluBackward(int64_t rows, int64_t columns, const float* relu_output, float* delta,
                        float* bias_gradient) override {
    if (!BeginOperation()) return;
    streams_.Check(LaunchBiasReluBackward(streams_.compute(), rows, columns, relu_output, delta,
                                          bias_gradient),
                   "launching BiasReluBackward");
  }

  void Run(const Embed& loop) override { Launch(loop, "launching Embed"); }
  void Run(const OutputLoss& loop) override { Launch(loop, "launching OutputLoss"); }
  void Run(const WeighRows& loop) override { Launch(loop, "launching WeighRows"); }
  void Run(const EmbedBackward& loop) override { Launch(loop, "launching EmbedBackward"); }

  Status Finish() override {
    for (Download& download : unsent_) Send(std::move(download));
    for (const Download& download : sent_) {
      if (!streams_.Wait(download.done)) break;
      if (download.target != download.host.data()) {
        std::memcpy(download.host.data(), download.target, download.host.size_bytes());
      }
      if (download.arrived) download.arrived();
    }
    streams_.Drain();
    unsent_.clear();
    sent_.clear();
    transfers_.EndPass();
    scratch_.EndPass();
    pinned_.EndPass();
    streams_.EndPass();
    return streams_.status();
  }

 private:
  using Shape = std::tuple<int64_t, int64_t, int64_t, bool, bool>;

  struct Download {
    std::span<float> host;
    const float* device = nullptr;
    void* target = nullptr;  // `host`, or its staging buffer.
    cudaEvent_t done = nullptr;
    std::function<void()> arrived;
  };

  const void* InputBytes(std::span<const std::byte> host) override {
    void* device = transfers_.Take(host.size());
    const void* source = host.data();
    if (!registered_.Covers(host, Use::kInput)) {
      void* staged = pinned_.Take(host.size());
      if (staged != nullptr) source = std::memcpy(staged, host.data(), host.size());
    }
    if (!streams_.ok()) return nullptr;
    streams_.Check(
        cudaMemcpyAsync(device, source, host.size(), cudaMemcpyHostToDevice, streams_.upload()),
        "copying to the GPU");
    new_uploads_ = true;
    return device;
  }

  // Makes the next operation wait for every input so far. False after a failure.
  bool BeginOperation() {
    if (std::exchange(new_uploads_, false)) streams_.Order(streams_.upload(), streams_.compute());
    return streams_.ok();
  }

  template <typename Loop>
  void Launch(const Loop& loop, std::string_view action) {
    if (BeginOperation()) streams_.Check(LaunchLoop(streams_.compute(), loop), action);
  }

  // Queues the copy behind every operation so far.
  void Send(Download download) {
    if (!streams_.Order(streams_.compute(), streams_.download())) return;
    streams_.Check(cudaMemcpyAsync(download.target, download.device, download.host.size_bytes(),
                                   cudaMemcpyDeviceToHost, streams_.download()),
                   "copying from the GPU");
    download.done = streams_.Mark(streams_.download());
    sent_.push_back(std::move(download));
  }

  bool Check(cublasStatus_t result, std::string_view action) {
    if (result != CUBLAS_STATUS_SUCCESS) {
      streams_.Fail(Status::Failed(cublas_.status_name(result)).Within(action));
    }
    return streams_.ok();
  }

  const std::string description_;
  const Cublas cublas_;
  CudaStreams streams_;
  RegisteredMemory registered_;
  cublasHandle_t handle_ = nullptr;
  std::set<Shape> shapes_;                                     // Of every product so far.
  PassMemory workspace_{streams_, PassMemory::Kind::kDevice};  // Its pass never ends.
  PassMemory transfers_{streams_, PassMemory::Kind::kDevice};
  PassMemory scratch_{streams_, PassMemory::Kind::kDevice};
  PassMemory pinned_{streams_, PassMemory::Kind::kPinned};
  bool new_uploads_ = false;
  std::vector<Download> unsent_;
  std::vector<Download> sent_;  // In the order in which they arrive.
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

// Makes the GPU current, and loads the kernels onto it.
Result<cudaDeviceProp> SelectGpu(int ordinal) {
  cudaDeviceProp properties = {};
  cudaError_t error = cudaGetDeviceProperties(&properties, ordinal);
  if (error == cudaSuccess) error = cudaSetDevice(ordinal);
  if (error == cudaSuccess) error = LoadKernels();
  if (error == cudaSuccess) return properties;
  if (error == cudaErrorNoKernelImageForDevice || error == cudaErrorInvalidDeviceFunction ||
      error == cudaErrorUnsupportedPtxVersion) {
    return Status::NotFound(fmt::format("this build has no kernels for the {} (sm_{}{}): {}",
                                        &properties.name[0], properties.major, properties.minor,
                                        DescribeCudaError(error)));
  }
  return Status::Failed(fmt::format("cannot open cuda:{}: {}", ordinal, DescribeCudaError(error)));
}

// What cuBLAS's manual recommends.
size_t WorkspaceBytes(const cudaDeviceProp& gpu) { return size_t{gpu.major >= 9 ? 32U : 4U} << 20; }

}  // namespace

Result<std::unique_ptr<Device>> OpenCudaDevice(int ordinal, const CudaOptions& options) {
  PAWL_RETURN_IF_ERROR(FindGpu(ordinal));
  PAWL_ASSIGN_OR_RETURN(const cudaDeviceProp gpu, SelectGpu(ordinal));
  PAWL_ASSIGN_OR_RETURN(const Cublas cublas, LoadCublas());
  auto device = std::make_unique<CudaDevice>(
      ordinal, fmt::format("cuda:{} ({})", ordinal, &gpu.name[0]), cublas, options);
  PAWL_RETURN_IF_ERROR(device->Start(WorkspaceBytes(gpu)));
  return std::unique_ptr<Device>(std::move(device));
}

}  // namespace pawl
