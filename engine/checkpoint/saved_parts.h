#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "engine/checkpoint/manifest.h"
#include "engine/checkpoint/section_io.h"
#include "engine/embedding/tiers/row_codec.h"

namespace tessera::engine {

// Finds the parts of a checkpoint or an export. It opens each file once, and what it hands out keeps that
// open.
class SavedParts {
 public:
  using Sections = std::vector<const pb::Section*>;
  struct Table {
    RowCodec codec;
    Sections rows;  // Oldest first.
    Sections keys;  // Of an exact table.
  };

  // `saved` must outlive it, and all that it returns.
  SavedParts(FileSystem& file_system, const SavedModel& saved)
      : file_system_(file_system), saved_(saved), files_(saved.held) {}

  absl::StatusOr<SectionReader> Open(const pb::Section& section);
  // Checks the manifest against `spec`, that of the saved job.
  absl::StatusOr<std::vector<Table>> Tables(const ModelSpec& spec) const;
  // Into the host's copy. Without `with_state`, the optimizer's state starts afresh.
  absl::Status ReadTensors(const DenseWeights& weights, bool with_state);

 private:
  absl::Status Mismatch(const std::string& name) const;

  FileSystem& file_system_;
  const SavedModel& saved_;
  std::map<std::string, SizedFile> files_;
};

// The range tables that a saved model's features need.
absl::StatusOr<IpRangeTables> LoadIpRanges(FileSystem& file_system, const SavedModel& saved);

}  // namespace tessera::engine
