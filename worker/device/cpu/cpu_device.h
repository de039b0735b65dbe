#ifndef PAWL_WORKER_DEVICE_CPU_CPU_DEVICE_H_
#define PAWL_WORKER_DEVICE_CPU_CPU_DEVICE_H_

#include <memory>

#include "common/device/device.h"

namespace pawl {

// A device that computes on the calling thread, in place in its inputs and outputs, and treats
// denormal numbers as zero. It calls PrepareOpenBlas, whose rule about threads applies.
std::unique_ptr<Device> OpenCpuDevice();

}  // namespace pawl

#endif  // PAWL_WORKER_DEVICE_CPU_CPU_DEVICE_H_
