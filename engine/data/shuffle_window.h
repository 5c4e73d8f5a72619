#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "engine/data/encoded_row.h"

namespace tessera {

// A fixed buffer of encoded rows. The rows grow from its front, and the list of their places from its back.
class ShuffleWindow {
 public:
  // The least size that holds a row of `row_bytes`.
  static size_t BytesToHold(size_t row_bytes) { return row_bytes + sizeof(uint64_t); }

  ShuffleWindow() = default;
  explicit ShuffleWindow(std::span<uint64_t> words) : words_(words) {}

  // Takes as many whole rows from the front of `rows` as fit, and returns the words that they fill.
  size_t Append(std::span<const uint64_t> rows);
  void Shuffle(uint64_t seed);

  // From 0 to 1.
  double fill() const {
    return (static_cast<double>(used_words_) + static_cast<double>(count_) / 2) /
           static_cast<double>(words_.size());
  }
  size_t size() const { return count_; }
  EncodedRow& operator[](size_t index) const { return *reinterpret_cast<EncodedRow*>(&words_[Place(index)]); }

 private:
  uint32_t& Place(size_t index) const {
    return *(reinterpret_cast<uint32_t*>(words_.data() + words_.size()) - 1 - index);
  }

  std::span<uint64_t> words_;
  size_t used_words_ = 0;
  size_t count_ = 0;
};

}  // namespace tessera
