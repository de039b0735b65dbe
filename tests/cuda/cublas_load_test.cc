#include <gtest/gtest.h>

#include "cuda/cublas.h"

namespace pawl {
namespace {

// The real library loads without a driver.
TEST(Cublas, HasEveryFunctionThatPawlCalls) {
  const Result<Cublas> cublas = LoadCublas();
  if (cublas.status().code() == Status::Code::kNotFound) GTEST_SKIP() << cublas.status().message();
  ASSERT_TRUE(cublas.ok()) << cublas.status().message();
  EXPECT_STREQ(cublas->status_name(CUBLAS_STATUS_ALLOC_FAILED), "CUBLAS_STATUS_ALLOC_FAILED");
}

}  // namespace
}  // namespace pawl
