#pragma once

#include <cstdint>

#include "kernels/formulas/keyed_random.h"

namespace tessera::engine {

// Splits the rows of some files in two. It goes by where a row stands, so that equal rows fall on both sides
// as they do in new data, and takes no seed, so that jobs that are compared hold out the same rows.
struct Holdout {
  double share = 0;
  bool reads_held_rows = false;  // Otherwise the others.

  // `place` is as in TextFile::counts_places.
  bool Holds(uint64_t file, uint64_t place) const {
    return static_cast<double>(KeyedRandom(KeyedRandom(0, file), place)) < share * 0x1p64;
  }
};

}  // namespace tessera::engine
