// Hashes many short categories at once, with no branch on their lengths.
#pragma once

#include <cstdint>

#include "engine/features/short_numbers.h"

namespace tessera::engine {

// Gives what HashCategory would, for cells as LoadShortText gives them; or 0 for one that is left to it.
// Returns whether any is. `count` is a multiple of kShortTextsAtOnce.
bool HashShortTexts(const uint64_t* bytes, const uint64_t* lengths, int count, uint64_t* hashes);

}  // namespace tessera::engine
