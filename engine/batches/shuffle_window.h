#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "engine/batches/chunk.h"

namespace tessera::engine {

// The chunks whose rows are mixed together. Every rank has the same list.
//
// Their rows are already shuffled, so a range of the window takes its share of neighbouring rows from each.
// That costs nothing for a row, and gives every batch the same mixture.
class ShuffleWindow {
 public:
  void Append(Chunk chunk);
  // After the last Append. Without a seed, the rows keep their order.
  void Seal(std::optional<uint64_t> seed);

  uint64_t rows() const { return first_rows_.back(); }
  uint64_t words() const { return words_; }
  size_t chunks() const { return chunks_.size(); }
  // Appends the rows from `begin` to `end`. Shuffled ones are sorted by their blocks' names, and so by rank.
  void Cut(uint64_t begin, uint64_t end, std::vector<Slice>& slices) const {
    Cut(0, chunks_.size(), begin, end, slices);
  }

 private:
  void Cut(size_t first_chunk, size_t end_chunk, uint64_t begin, uint64_t end,
           std::vector<Slice>& slices) const;

  std::vector<Chunk> chunks_;
  std::vector<uint64_t> first_rows_ = {0};  // Of each chunk, and the total.
  uint64_t words_ = 0;
  std::optional<uint64_t> seed_;
};

}  // namespace tessera::engine
