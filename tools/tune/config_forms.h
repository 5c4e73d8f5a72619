// The two forms of a search's file, and the parts that they share.
#pragma once

#include <string>

#include "proto/tune.pb.h"
#include "tools/tune/config_mapping.h"

namespace tessera::engine::config {

bool HasStudySpec(const YAML::Node& root);
pb::SearchSpace ReadVertexStudy(const YAML::Node& root, Names& warnings);
pb::SearchSpace ReadCloudMlSearch(const YAML::Node& root, Names& warnings);

// `metric_key` names the metric, beside `goal`.
void ReadGoal(const Mapping& keys, const std::string& metric_key, pb::SearchSpace& space, Names& warnings);
void ReadAlgorithm(const Mapping& keys, pb::SearchSpace& space);
pb::Parameter::Scale ReadScale(const Mapping& keys);
// These two need the parameter's type, and the first its scale. `min` is the minValue of `keys`.
void ReadRange(const Mapping& keys, double min, pb::Parameter& parameter);
void ReadValues(const Mapping& keys, const std::string& key, pb::Parameter& parameter);
// `entry` is where the parameter was read from.
void AddParameter(const YAML::Node& entry, pb::Parameter parameter, pb::SearchSpace& space);
// Of the keys that describe the machines and the program of a cloud service.
void WarnOfServiceKeys(const std::string& service, const Names& ignored, Names& warnings);

}  // namespace tessera::engine::config
