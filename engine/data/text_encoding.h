// Brings text, however it was saved, to UTF-8 with line feeds.
#pragma once

#include <memory>
#include <string_view>

#include "engine/data/text_file.h"

namespace tessera::engine {

// `head` is the start of a file. UTF-16 shows by its byte-order mark, or by its zero bytes.
TextEncoding DetectEncoding(std::string_view head);
// Whether the lines of `head` end in CR alone.
bool EndsLinesInCr(std::string_view head, bool quoting);
// The text in a `stream` of `file`, by what those two have found. A byte-order mark becomes that of UTF-8.
absl::StatusOr<std::unique_ptr<ByteStream>> DecodeText(std::unique_ptr<ByteStream> stream,
                                                       const TextFile& file);

size_t CountLineFeeds(std::string_view text);

}  // namespace tessera::engine
