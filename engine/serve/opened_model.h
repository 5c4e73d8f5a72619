#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "engine/model/network.h"
#include "engine/model/seen_ranges.h"
#include "engine/serve/stored_table.h"
#include "kernels/cpu/thread_pool.h"

namespace tessera::engine {

// A saved model without a job round it: its layers in host memory, and its tables where they lie.
struct OpenedModel {
  // Refuses layers beyond `memory_limit`.
  static absl::StatusOr<std::unique_ptr<const OpenedModel>> Open(FileSystem& file_system,
                                                                 const SavedModel& saved,
                                                                 uint64_t memory_limit);
  uint64_t HeldBytes() const;

  SavedModel saved;
  ModelSpec spec;
  std::vector<StoredTable> tables;

  ThreadPool pool{1};
  std::unique_ptr<Backend> backend;
  MemoryPlan plan{DeviceKind::kCpu};
  std::optional<Network> network;
  std::optional<SeenRanges> ranges;
};

}  // namespace tessera::engine
