#include "worker/device/cpu/sparse_product.h"

#include <algorithm>
#include <utility>

#include "common/math/simd_targets.h"
#include "common/math/vector_ops.h"

// Highway compiles this file once for each target.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/device/cpu/sparse_product.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace pawl::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Entry = SparseMultiplier::Entry;

// The right factor is copied in panels that fit the first cache, and are as wide as the sums that
// fit the registers.
constexpr hn::CappedTag<float, 16> kFloats;
constexpr int64_t kLanes = hn::MaxLanes(kFloats);
constexpr int64_t kPanelVectors = 8;
constexpr int64_t kPanelColumns = kPanelVectors * kLanes;
constexpr int64_t kPanelDepth = std::min<int64_t>(128, 6144 / kPanelColumns);
static_assert(kPanelColumns <= SparseMultiplier::kWidestPanel &&
              kPanelDepth >= SparseMultiplier::kShallowestPanel);

int64_t CountNonzero(const float* values, int64_t size) {
  uint32_t count = 0;
  for (int64_t i = 0; i < size; ++i) count += values[i] != 0 ? 1 : 0;
  return count;
}

// Lists the entries by panel depth and then by row. `ends` gets the end of each list.
void ListEntries(const MatrixProduct p, Entry* entries, uint32_t* ends) {
  const int64_t row_stride = p.a_transposed ? 1 : p.depth;
  const int64_t depth_stride = p.a_transposed ? p.rows : 1;
  uint32_t count = 0;
  for (int64_t top = 0; top < p.depth; top += kPanelDepth) {
    const int64_t depth = std::min(kPanelDepth, p.depth - top);
    for (int64_t r = 0; r < p.rows; ++r) {
      const float* values = p.a + r * row_stride + top * depth_stride;
      for (int64_t d = 0; d < depth; ++d) {
        // A branch here could not be predicted.
        const float value = values[d * depth_stride];
        entries[count] = {value, static_cast<uint32_t>(d * kPanelColumns)};
        count += value != 0 ? 1 : 0;
      }
      *ends++ = count;
    }
  }
}

void CopyPanel(const MatrixProduct p, int64_t top, int64_t left, float* HWY_RESTRICT panel) {
  const int64_t depth = std::min(kPanelDepth, p.depth - top);
  const int64_t columns = std::min(kPanelColumns, p.columns - left);
  if (columns < kPanelColumns) std::fill_n(panel, depth * kPanelColumns, 0.0f);
  if (p.b_transposed) {
    for (int64_t c = 0; c < columns; ++c) {
      const float* values = p.b + (left + c) * p.depth + top;
      for (int64_t d = 0; d < depth; ++d) panel[d * kPanelColumns + c] = values[d];
    }
  } else {
    for (int64_t d = 0; d < depth; ++d) {
      std::copy_n(p.b + (top + d) * p.columns + left, columns, panel + d * kPanelColumns);
    }
  }
}

// to = from + the entries times their rows of the panel. A null `from` stands for zeros.
HWY_INLINE void AddRows(const Entry* entry, const Entry* end, const float* panel, const float* from,
                        float* to) {
  hn::Vec<decltype(kFloats)> sums[kPanelVectors];
#pragma GCC unroll 8
  for (int64_t v = 0; v < kPanelVectors; ++v) {
    sums[v] = from == nullptr ? hn::Zero(kFloats) : hn::LoadU(kFloats, from + v * kLanes);
  }
  for (; entry != end; ++entry) {
    const auto value = hn::Set(kFloats, entry->value);
    const float* row = panel + entry->offset;
#pragma GCC unroll 8
    for (int64_t v = 0; v < kPanelVectors; ++v) {
      sums[v] = hn::MulAdd(value, hn::Load(kFloats, row + v * kLanes), sums[v]);
    }
  }
#pragma GCC unroll 8
  for (int64_t v = 0; v < kPanelVectors; ++v) hn::StoreU(sums[v], kFloats, to + v * kLanes);
}

void MultiplySparse(const MatrixProduct p, Entry* entries, uint32_t* ends, float* sums) {
  ListEntries(p, entries, ends);
  HWY_ALIGN float panel[kPanelDepth * kPanelColumns];
  for (int64_t left = 0; left < p.columns; left += kPanelColumns) {
    const int64_t columns = std::min(kPanelColumns, p.columns - left);
    const Entry* next = entries;
    const uint32_t* end = ends;
    for (int64_t top = 0; top < p.depth; top += kPanelDepth) {
      CopyPanel(p, top, left, panel);
      const bool last = top + kPanelDepth >= p.depth;
      for (int64_t r = 0; r < p.rows; ++r, next = entries + *end++) {
        float* sum = sums + r * kPanelColumns;
        float* out = p.out + r * p.columns + left;
        const bool direct = last && columns == kPanelColumns;
        AddRows(next, entries + *end, panel, top == 0 ? nullptr : sum, direct ? out : sum);
        if (last && !direct) std::copy_n(sum, columns, out);
      }
    }
  }
}

}  // namespace
}  // namespace pawl::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pawl {
namespace {

HWY_EXPORT(CountNonzero);
HWY_EXPORT(MultiplySparse);

// Fewer rows do not pay for copying the panels.
constexpr int64_t kFewestSparseRows = 32;
// Bounds the list of entries to 32 MiB.
constexpr int64_t kMostSparseElements = 1 << 22;

}  // namespace

// Listing and copying gain nothing from wider vectors, while BLAS does. Other kernels may stand for
// CPUs with and without fused multiply-add, which would round differently.
SparseMultiplier::SparseMultiplier(std::string_view blas_core) {
  if (blas_core == "Haswell" || blas_core == "Zen") densest_percent_ = 55;
  if (blas_core == "SkylakeX" || blas_core == "Cooperlake") densest_percent_ = 25;
}

bool SparseMultiplier::Multiply(const MatrixProduct& p) {
  const int64_t elements = p.rows * p.depth;
  const int64_t sums = p.rows * kWidestPanel;
  if (densest_percent_ == 0 || p.rows < kFewestSparseRows || p.columns < kWidestPanel ||
      std::max(elements, sums) > kMostSparseElements) {
    return false;
  }
  entries_.resize(std::max<size_t>(entries_.size(), elements));
  ends_.resize(std::max<size_t>(ends_.size(), p.rows * (p.depth / kShallowestPanel + 1)));
  if (std::cmp_less(sums_.size(), sums)) sums_ = Buffer::Allocate(sums);
  if (100 * HWY_DYNAMIC_DISPATCH(CountNonzero)(p.a, elements) > densest_percent_ * elements ||
      !AllFinite({p.b, static_cast<size_t>(p.depth * p.columns)})) {
    return false;
  }
  HWY_DYNAMIC_DISPATCH(MultiplySparse)
  (p, entries_.data(), ends_.data(), sums_.mutable_values().data());
  return true;
}

}  // namespace pawl
#endif
