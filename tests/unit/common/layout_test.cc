#include "common/model/layout.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "common/base/limits.h"

namespace pawl {
namespace {

proto::ModelSpec ModelOfSizes(const std::vector<uint64_t>& sizes) {
  proto::ModelSpec model;
  for (const uint64_t size : sizes) model.add_tensors()->add_shape(size);
  return model;
}

std::vector<uint64_t> ShardLoads(const Layout& layout) {
  std::vector<uint64_t> loads(layout.shards());
  for (const Parcel& parcel : layout.parcels()) loads[parcel.shard] += parcel.size;
  return loads;
}

TEST(LayoutTest, ChunksTileTheTensorsAndParcelsTileTheChunks) {
  const std::vector<uint64_t> sizes = {0, 1, kChunkElements, 0, 9 * kChunkElements + 1, 7, 0};
  for (const uint32_t shards : {1, 2, 3, 64}) {
    for (const uint64_t parcel_elements : {uint64_t{1}, kParcelElements}) {
      const Layout layout(ModelOfSizes(sizes), shards, parcel_elements);
      ASSERT_EQ(layout.chunks().size(), 13U);
      uint64_t offset = 0;
      size_t chunks = 0;
      for (uint32_t index = 0; index < layout.parcels().size(); ++index) {
        const Parcel& parcel = layout.parcels()[index];
        EXPECT_EQ(layout.ParcelsOf(parcel.shard).at(parcel.position), index);
        EXPECT_EQ(parcel.offset, offset);
        EXPECT_EQ(parcel.first_chunk, chunks);
        for (const Chunk& chunk : layout.ChunksOf(parcel)) {
          const uint64_t within = chunk.index * kChunkElements;
          EXPECT_EQ(chunk.offset, offset);
          EXPECT_EQ(chunk.offset, layout.tensors()[chunk.tensor].offset + within);
          EXPECT_EQ(chunk.size, std::min(kChunkElements, sizes[chunk.tensor] - within));
          offset += chunk.size;
          ++chunks;
        }
        EXPECT_EQ(parcel.offset + parcel.size, offset);
        EXPECT_LE(parcel.size, parcel_elements + kChunkElements);
      }
      EXPECT_EQ(offset, 10 * kChunkElements + 9);
      EXPECT_EQ(offset, layout.elements());
    }
  }
}

TEST(LayoutTest, OneHugeTensorBalances) {
  for (const uint64_t size : {uint64_t{25'000'000}, (uint64_t{1} << 32) + 5, kMaxModelElements}) {
    for (const uint32_t shards : {2, 3, 7, 16}) {
      const Layout layout(ModelOfSizes({size}), shards);
      EXPECT_EQ(layout.chunks().back().offset + layout.chunks().back().size, size);
      const double share = static_cast<double>(size) / shards;
      for (const uint64_t load : ShardLoads(layout)) {
        // Stripes end on chunk boundaries, which matters less the more stripes a shard has.
        const double slack = size > 100'000'000 ? 0.001 : 0.05;
        EXPECT_NEAR(static_cast<double>(load), share, slack * share) << size << " over " << shards;
      }
    }
  }
}

TEST(LayoutTest, SmallTensorsShareParcels) {
  const Layout layout(ModelOfSizes(std::vector<uint64_t>(1000, 10)), 2);
  EXPECT_EQ(layout.parcels().size(), 2U);
  EXPECT_EQ(ShardLoads(layout), (std::vector<uint64_t>{5000, 5000}));
}

TEST(LayoutTest, WithMoreShardsThanChunksSomeHoldNothing) {
  const Layout layout(ModelOfSizes({100, 100}), 5);
  EXPECT_EQ(layout.shards(), 5U);
  EXPECT_EQ(std::ranges::count(ShardLoads(layout), 100U), 2);
  EXPECT_EQ(std::ranges::count(ShardLoads(layout), 0U), 3);
}

}  // namespace
}  // namespace pawl
