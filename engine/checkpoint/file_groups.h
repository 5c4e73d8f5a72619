#pragma once

#include "proto/checkpoint.pb.h"

namespace tessera::engine {

inline constexpr int kMostFingerprints = 1024;

// With neighbours joined where there are over kMostFingerprints, so that a manifest does not grow with the
// files.
google::protobuf::RepeatedPtrField<pb::FileFingerprint> Grouped(
    const google::protobuf::RepeatedPtrField<pb::FileFingerprint>& files);

}  // namespace tessera::engine
