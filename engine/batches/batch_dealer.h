#pragma once

#include <span>
#include <vector>

#include "engine/batches/batch.h"
#include "engine/batches/row_stream.h"

namespace tessera::engine {

// Takes the next batch from a stream, and gives each rank its share: consecutive rows, in the order of the
// ranks. Which rows make the batch does not depend on how many ranks there are.
//
// A shuffled batch is sorted by the ranks that have read its rows. So a rank trains on its own, and only the
// few by which it has more or less than its share travel.
class BatchDealer {
 public:
  struct Dealt {
    int examples = 0;            // Of all ranks; 0 at the end of an epoch.
    int first_example = 0;       // Of this rank.
    int received = 0;            // Of its share, from other ranks.
    bool was_cut_short = false;  // By its bags, rather than by the end of an epoch.
  };

  BatchDealer(MemoryPlan& plan, const BatchLimits& limits, int ranks);
  BatchDealer(const BatchDealer&) = delete;
  BatchDealer& operator=(const BatchDealer&) = delete;

  // The whole batch stays within `limit`, which is within the planned one.
  absl::StatusOr<Dealt> Deal(ThreadPool& pool, HostCommunicator& peers, RowStream& rows, BatchCapacity limit,
                             Batch& batch);
  const CpuTime& filling_time() const { return filling_time_; }

 private:
  // Rows of this rank's share.
  struct Run {
    std::span<uint64_t> words;
    Batch::Place first;
  };

  void Fill(ThreadPool& pool, Batch& batch);

  const RowFormat format_;
  std::span<uint64_t> received_;
  std::vector<Run> runs_;
  std::vector<Message> sends_;
  std::vector<Message> receives_;
  CpuTime filling_time_;
};

}  // namespace tessera::engine
