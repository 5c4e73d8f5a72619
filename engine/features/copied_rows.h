#pragma once

#include <cstdint>
#include <vector>

namespace tessera::engine {

struct HashedRow {
  uint64_t features = 0;
  double label = 0;
};

// Whether many rows of the files are copies of others, as after oversampling or a join. Rows that are equal
// by nature differ in their labels now and then, and copies never do.
bool HasManyCopies(std::vector<HashedRow> sample, double rows_in_files);

}  // namespace tessera::engine
