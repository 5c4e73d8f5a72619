#include "engine/batches/shuffle_window.h"

#include <algorithm>
#include <utility>

#include "kernels/formulas/keyed_random.h"

namespace tessera::engine {

void ShuffleWindow::Append(Chunk chunk) {
  words_ += chunk.words;
  if (chunk.rows > 0) chunks_.push_back(std::move(chunk));
}

void ShuffleWindow::Seal(std::optional<uint64_t> seed) {
  seed_ = seed;
  if (seed) std::ranges::sort(chunks_, {}, &Chunk::name);
  for (const Chunk& chunk : chunks_) first_rows_.push_back(first_rows_.back() + chunk.rows);
}

// Halves the chunks, and shares the rows up to any place between the halves by their sizes. Neither half's
// count ever falls as the place grows, so each row is in one range.
// NOLINTNEXTLINE(misc-no-recursion): as deep as the logarithm of the chunks.
void ShuffleWindow::Cut(size_t first_chunk, size_t end_chunk, uint64_t begin, uint64_t end,
                        std::vector<Slice>& slices) const {
  if (begin == end) return;
  if (first_chunk + 1 == end_chunk) {
    slices.push_back({&chunks_[first_chunk], static_cast<uint32_t>(begin), static_cast<uint32_t>(end)});
    return;
  }
  const size_t middle = (first_chunk + end_chunk) / 2;
  const uint64_t all = first_rows_[end_chunk] - first_rows_[first_chunk];
  const uint64_t left = first_rows_[middle] - first_rows_[first_chunk];
  const uint64_t dither = seed_ ? (KeyedRandom(*seed_, middle) >> 32) * all >> 32 : 0;
  const auto on_left = [&](uint64_t rows) {
    return seed_ ? (rows * left + dither) / all : std::min(rows, left);
  };
  const uint64_t left_begin = on_left(begin);
  const uint64_t left_end = on_left(end);
  Cut(first_chunk, middle, left_begin, left_end, slices);
  Cut(middle, end_chunk, begin - left_begin, end - left_end, slices);
}

}  // namespace tessera::engine
