// Brings text, however it was saved, to UTF-8 with line feeds.
#pragma once

#include <memory>
#include <string_view>

#include "engine/data/text_file.h"

namespace tessera::engine {

inline constexpr std::string_view kUtf8Mark = "\xef\xbb\xbf";

// What a message says of text that is not UTF-8.
inline constexpr const char* kEncodingRemedy =
    "name the file's encoding, as in `input.encoding=windows-1252`, or give `input.encoding=bytes` to take "
    "its bytes as they are";

bool IsKnownEncoding(const std::string& name);
// `head` is the start of a file. Its byte-order mark comes before the encoding that was `given`.
std::string EncodingOf(std::string_view head, const std::string& given);
// Whether the lines of `head` end in CR alone.
bool EndsLinesInCr(std::string_view head, bool quoting);
// The text in a `stream` of `file`, by what those two have found. A byte-order mark becomes that of UTF-8.
absl::StatusOr<std::unique_ptr<ByteStream>> DecodeText(std::unique_ptr<ByteStream> stream,
                                                       const TextFile& file);

size_t CountLineFeeds(std::string_view text);

}  // namespace tessera::engine
