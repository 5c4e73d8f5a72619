// From a job's columns and crosses to its features and tables.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "engine/features/categories.h"
#include "proto/job.pb.h"

namespace tessera::engine {

// `job` has everything inferred filled in, and `ranges` has a table for each of its files.
absl::StatusOr<FeatureSchema> FeatureSchemaOf(const pb::Job& job, const IpRangeTables& ranges);

// The column that a cross names, itself or by one of its parts; or null.
const pb::Column* CrossedColumn(const pb::Job& job, const std::string& name);

}  // namespace tessera::engine
