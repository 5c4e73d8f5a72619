// From a position in a batch's keys to its example and feature.
#pragma once

#include "kernels/cuda/search.cuh"
#include "kernels/sparse_operands.h"

namespace tessera::cuda {

struct KeyPlace {
  int example;
  int feature;
};

__device__ inline KeyPlace PlaceOf(const KeyBatch& batch, uint32_t position) {
  const uint32_t singles = batch.SingleKeys();
  if (position < singles) {
    return {static_cast<int>(position / batch.single_tables),
            static_cast<int>(position % batch.single_tables)};
  }
  const auto bag = static_cast<int>(LastWhere(0, batch.examples * batch.bag_tables, [&](uint32_t i) {
    return batch.bag_starts[i] <= position - singles;
  }));
  return {bag / batch.bag_tables, batch.single_tables + bag % batch.bag_tables};
}

__device__ inline uint32_t SegmentAt(const TableSet& tables, const KeyBatch& batch, uint32_t position,
                                     KeyPlace place) {
  return batch.SegmentOf(
      position, tables.SegmentOf(tables.sparse_features[place.feature], place.example, place.feature));
}

// The table that has `id` among its own.
__device__ inline uint32_t TableOf(const TableSet& tables, uint64_t id) {
  return LastWhere(0, tables.count, [&](uint32_t i) { return tables.tables[i].first_id <= id; });
}

}  // namespace tessera::cuda
