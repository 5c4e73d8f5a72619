#pragma once

#include <memory>

#include "engine/features/type_clues.h"

namespace tessera::engine {

// They suggest NUMERIC for numbers with marks, and settle what those marks mean.
std::unique_ptr<TypeClues> CreateNumberClues();

}  // namespace tessera::engine
