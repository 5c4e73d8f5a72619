#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <span>

#include "engine/batches/block_file.h"
#include "engine/batches/position.h"
#include "engine/memory/memory_plan.h"

namespace tessera::engine {

// One rank's encoded rows, kept from one epoch for the next: in memory, then in a file, and beyond that not
// at all. Every epoch visits every block once, so nothing is ever worth evicting. Thread-safe.
//
// It keeps a block in the chunks in which it was parsed, since windows and saved positions depend on them.
class BlockCache {
 public:
  struct Shape {
    // Estimates for this rank's blocks. If they are too low, less is kept.
    uint64_t row_bytes = 0;
    uint64_t blocks = 0;
    uint64_t budget_bytes = 0;  // The most memory that it takes.
  };
  struct Chunk {
    size_t words = 0;
    bool ends_block = false;
  };
  // Where a block of a stream ends. The turns of later ones follow from that, and only reading tells it.
  struct Step {
    uint64_t position = 0;
    bool is_last = false;  // Of its part.
  };

  BlockCache(MemoryPlan& plan, const Shape& shape);

  // Before the first Keep. Without it, only memory is used.
  void UseDisk(DiskOffer offer) { file_.emplace(std::move(offer)); }
  uint64_t memory_bytes() const { return memory_words_ * sizeof(uint64_t); }

  // Whatever it has now, it has for the whole epoch. No Keep may be under way.
  void BeginEpoch();
  // Does nothing if there is no room.
  void Keep(BlockName name, uint32_t chunk, std::span<const uint64_t> rows, bool ends_block);
  // All of its chunks.
  bool Has(BlockName name) const;
  // Requires Has. `rows` has room for what was kept.
  absl::StatusOr<Chunk> Load(BlockName name, uint32_t chunk, std::span<uint64_t> rows) const;

  void Record(BlockName name, Step step);
  // Whether it has all steps and blocks of `part`, whose stream then need not be read.
  bool CanReplay(uint32_t part) const;
  // Requires CanReplay.
  Step Replay(BlockName name) const;

 private:
  // In place of a chunk's number.
  static constexpr uint32_t kStep = UINT32_MAX;

  // A slot of the index, which is a hash table with linear probing.
  struct Entry {
    enum class Kind : uint8_t { kFree, kInMemory, kInFile, kOfStream };

    uint64_t index;
    uint32_t part;
    uint32_t chunk;
    uint64_t value;  // Where the rows start, or a step's position.
    uint32_t words;
    Kind kind;
    bool is_last;
  };

  // With the lock held.
  Entry& SlotOf(BlockName name, uint32_t chunk) const;
  bool HasFreeSlot() const { return used_slots_ + 1 < index_.size() * 7 / 8; }

  // Of kind kFree if there is none.
  Entry Find(BlockName name, uint32_t chunk) const;
  void Insert(const Entry& entry);

  uint64_t memory_words_ = 0;
  std::span<uint64_t> memory_;
  std::optional<BlockFile> file_;

  mutable std::mutex mutex_;
  std::span<Entry> index_;
  uint64_t used_slots_ = 0;
  uint64_t used_words_ = 0;
};

}  // namespace tessera::engine
