#include "engine/data/shuffle_window.h"

#include <cstring>
#include <utility>

#include "kernels/formulas/keyed_random.h"

namespace tessera {

size_t ShuffleWindow::Append(std::span<const uint64_t> rows) {
  size_t taken = 0;
  while (taken < rows.size()) {
    const size_t words = reinterpret_cast<const EncodedRow*>(&rows[taken])->bytes / sizeof(uint64_t);
    if (used_words_ + taken + words + count_ / 2 + 1 > words_.size()) break;
    Place(count_++) = static_cast<uint32_t>(used_words_ + taken);
    taken += words;
  }
  std::memcpy(words_.data() + used_words_, rows.data(), taken * sizeof(uint64_t));
  used_words_ += taken;
  return taken;
}

// Not std::shuffle, whose order differs between standard libraries.
void ShuffleWindow::Shuffle(uint64_t seed) {
  for (uint64_t i = 1; i < count_; ++i) {
    std::swap(Place(i), Place((KeyedRandom(seed, i) >> 32) * (i + 1) >> 32));
  }
}

}  // namespace tessera
