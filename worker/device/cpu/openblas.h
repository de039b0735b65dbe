#ifndef PAWL_WORKER_DEVICE_CPU_OPENBLAS_H_
#define PAWL_WORKER_DEVICE_CPU_OPENBLAS_H_

#include <string>

namespace pawl {

// Makes OpenBLAS compute on the calling thread alone, with kernels that suit this CPU unless
// OPENBLAS_CORETYPE names others, and returns their name. It may change the environment, so call it
// while no other thread reads that or uses OpenBLAS.
std::string PrepareOpenBlas();

}  // namespace pawl

#endif  // PAWL_WORKER_DEVICE_CPU_OPENBLAS_H_
