// Tells the user what was found and inferred.
#pragma once

#include <string>
#include <vector>

#include "engine/config/resolve.h"

namespace tessera::engine {

inline std::vector<std::string> ToVector(const google::protobuf::RepeatedPtrField<std::string>& list) {
  return {list.begin(), list.end()};
}

// The first, and how many more there are.
std::string SomePaths(const std::vector<std::string>& paths);

// The first few, and how many more there are.
void WarnOfSome(const std::vector<Remark>& warnings, Reporter& reporter);

void RemarkOnFiles(const ResolvedJob& resolved, Reporter& reporter);
void RemarkOnJob(const ResolvedJob& resolved, Reporter& reporter);

}  // namespace tessera::engine
