// The product's kernels, as plain C++.
#include "cuda/kernels.cu"
