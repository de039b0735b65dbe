#include "worker/device/device_choice.h"

#include "common/base/strings.h"
#include "worker/device/cpu/cpu_device.h"

namespace pawl {
namespace {

ChosenDevice ExplainDevice(std::unique_ptr<Device> device, std::string_view note = "") {
  std::string explanation = fmt::format("computing on {}{}", device->Description(), note);
  return {std::move(device), std::move(explanation)};
}

}  // namespace

Result<DeviceRequest> ParseDeviceRequest(std::string_view text) {
  using Kind = DeviceRequest::Kind;
  if (text == "auto") return DeviceRequest{Kind::kAuto};
  if (text == "cpu") return DeviceRequest{Kind::kCpu};
  if (text == "cuda") return DeviceRequest{Kind::kCuda};
  if (constexpr std::string_view kPrefix = "cuda:"; text.starts_with(kPrefix)) {
    const int ordinal = ParseNumber<int>(text.substr(kPrefix.size())).value_or(-1);
    if (ordinal >= 0) return DeviceRequest{Kind::kCuda, ordinal};
  }
  return Status::BadInput(
      fmt::format("--device must be auto, cpu, cuda or cuda:N, not '{}'", text));
}

Result<ChosenDevice> ChooseDevice(const DeviceRequest& request, const CudaOptions& options) {
  if (request.kind == DeviceRequest::Kind::kCpu) return ExplainDevice(OpenCpuDevice());
  auto gpu = OpenCudaDevice(request.ordinal, options);
  if (gpu.ok()) return ExplainDevice(*std::move(gpu));
  if (gpu.status().code() != Status::Code::kNotFound) return gpu.status();
  const std::string reason = "no usable GPU: " + gpu.status().message();
  if (request.kind == DeviceRequest::Kind::kAuto) {
    return ExplainDevice(OpenCpuDevice(), "; " + reason);
  }
  return Status::BadInput(fmt::format("--device cuda:{}: {}", request.ordinal, reason));
}

}  // namespace pawl
