#ifndef PAWL_WORKER_DEVICE_DEVICE_CHOICE_H_
#define PAWL_WORKER_DEVICE_DEVICE_CHOICE_H_

#include <memory>
#include <string>
#include <string_view>

#include "common/base/status.h"
#include "common/device/device.h"
#include "cuda/cuda_device.h"

namespace pawl {

// The value of --device.
struct DeviceRequest {
  enum class Kind { kAuto, kCpu, kCuda };
  Kind kind = Kind::kAuto;
  int ordinal = 0;
};

// "auto", "cpu", "cuda" or "cuda:N"; anything else is kBadInput.
Result<DeviceRequest> ParseDeviceRequest(std::string_view text);

struct ChosenDevice {
  std::unique_ptr<Device> device;
  std::string explanation;  // For the log: which device, and why `auto` took no GPU.
};

// Where there is no usable GPU, kAuto takes the CPU and kCuda is kBadInput. A GPU that is there but
// fails to open is an error for both, since a quiet change of device would change the run's bytes.
Result<ChosenDevice> ChooseDevice(const DeviceRequest& request, const CudaOptions& options);

}  // namespace pawl

#endif  // PAWL_WORKER_DEVICE_DEVICE_CHOICE_H_
