// Zeek's logs: delimited text whose columns, separator and missing values are named in comments.
#pragma once

#include <optional>
#include <string_view>

#include "engine/data/text_file.h"

namespace tessera::engine {

// Nothing unless `text`, the first lines of a file, is such a log.
std::optional<Layout> FindZeekLayout(std::string_view text);

}  // namespace tessera::engine
