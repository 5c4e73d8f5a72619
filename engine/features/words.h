// The words of free text. Saved models depend on these rules, so they never change.
#pragma once

#include <cstdint>
#include <string_view>

#include "absl/functional/function_ref.h"

namespace tessera::engine {

// Calls `use` with the hash of each word, until it returns false. Returns whether none did. A word is a run
// of letters, digits and marks, composed and in lower case; in Chinese and Japanese, each character is one.
bool ForEachWord(std::string_view text, absl::FunctionRef<bool(uint64_t)> use);

}  // namespace tessera::engine
