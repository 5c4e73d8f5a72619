// Small pieces of messages, and the sizes that users write.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace tessera::engine {

// Users' text in single quotes: shortened, and with control characters escaped so that none reaches a
// terminal. So are backticks, which would mark a setting.
std::string Quote(std::string_view text);

// The first few of `names`, quoted.
std::string QuoteSome(std::span<const std::string> names);

// "; did you mean 'x'?" for the nearest of `candidates`, or else a list of them.
std::string SuggestNearest(std::string_view name, std::span<const std::string> candidates);

// "1,234,567"
std::string FormatCount(uint64_t count);

// "1.5 GiB"
std::string FormatBytes(uint64_t bytes);

// "42 s", "7 min" or "3.5 h"
std::string FormatDuration(double seconds);

// Reads "512MiB", "11.17G" (both powers of 1024), "16GB" (of 1000) or a plain number of bytes.
std::optional<uint64_t> ParseBytes(std::string_view text);

// Whether `name` is `pattern`, or matches it as a shell glob.
bool MatchesGlob(const std::string& pattern, const std::string& name);

}  // namespace tessera::engine
