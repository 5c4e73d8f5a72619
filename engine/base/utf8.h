#pragma once

#include <string>
#include <string_view>

namespace tessera::engine {

bool IsUtf8(std::string_view text);

// What a column's name has in common with its spellings in the other case, as far as Latin-1 goes.
std::string FoldName(std::string_view name);

// Appends `text` as a JSON string. Bytes beyond ASCII stay as they are.
void AppendJsonString(std::string_view text, std::string& json);

}  // namespace tessera::engine
