#pragma once

#include <span>
#include <string>
#include <vector>

#include "engine/config/infer.h"

namespace tessera::engine {

struct CrossSample {
  std::vector<std::pair<std::string, const ColumnSample*>> members;
  double combinations = 0;  // Of the values of its bags, in all sampled rows.
};

// Fills in the scales, bins and table sizes that `job` leaves open, once its columns have types, and adds
// what it finds to `report`. Reorders the sampled values.
void InferFeatureSettings(std::span<ColumnSample> samples, std::span<const CrossSample> crosses,
                          SampleTotals& totals, pb::Job& job, SampleReport& report);

}  // namespace tessera::engine
