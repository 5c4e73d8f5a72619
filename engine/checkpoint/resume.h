// Decides whether a job may go on from what its directory holds, and from which checkpoint.
#pragma once

#include <optional>
#include <vector>

#include "engine/checkpoint/manifest.h"
#include "engine/comm/rank.h"
#include "engine/job/resolve.h"

namespace tessera::engine {

using Fingerprints = google::protobuf::RepeatedPtrField<pb::FileFingerprint>;

absl::StatusOr<Fingerprints> FingerprintFiles(FileSystem& file_system, const TextFiles& files);

// Refuses a job whose files or settings would give another model than the saved one's.
absl::Status CheckResumable(const SavedModel& saved, const ResolvedJob& resolved, const Fingerprints& files,
                            Reporter& reporter);

// A saved job, for --warm-start.
absl::StatusOr<BaseJob> BaseJobOf(FileSystem& file_system, const SavedModel& saved);

}  // namespace tessera::engine
