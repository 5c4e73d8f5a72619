#pragma once

#include <string_view>

namespace tessera::engine {

// True only if `text` is ASCII, without a backslash, "null" or a signed exponent. None of its cells then has
// another spelling, which saves asking each of them.
bool IsPlainlySpelled(std::string_view text);

}  // namespace tessera::engine
