#pragma once

#include <cstdint>
#include <span>

namespace tessera::engine {

// Whether a column's values come in bursts, as the ids of visits do in a log: each is in a few rows that
// stand close together, and then never again. Returns how many rows a burst has on average; 0 if they do not.
//
// `groups` has a hash of each sampled row's value, or 0 where it is missing, in the order of the files. The
// sample took each row that it passed with the probability `chance`.
double RowsInABurst(std::span<const uint64_t> groups, double chance);

}  // namespace tessera::engine
