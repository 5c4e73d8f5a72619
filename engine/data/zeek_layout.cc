#include "engine/data/zeek_layout.h"

#include "absl/strings/escaping.h"
#include "absl/strings/str_split.h"

namespace tessera::engine {

std::optional<Layout> FindZeekLayout(std::string_view text) {
  constexpr std::string_view kStart = "#separator ";
  if (!text.starts_with(kStart)) return std::nullopt;
  const std::string_view written = text.substr(kStart.size(), text.find_first_of("\r\n") - kStart.size());
  std::string separator;
  if (!absl::CUnescape({written.data(), written.size()}, &separator) || separator.size() != 1)
    return std::nullopt;
  Layout layout{.dialect = {separator[0], false}, .has_comments = true};
  for (const absl::string_view line : absl::StrSplit(absl::string_view(text.data(), text.size()),
                                                     absl::ByAnyChar("\r\n"), absl::SkipEmpty())) {
    if (line[0] != '#') break;
    const std::vector<std::string> words = absl::StrSplit(line, separator);
    if (words.size() < 2) continue;
    if (words[0] == "#unset_field" || words[0] == "#empty_field") layout.blanks.push_back(words[1]);
    if (words[0] == "#fields") layout.columns.assign(words.begin() + 1, words.end());
  }
  layout.header = layout.columns;
  return layout.columns.empty() ? std::nullopt : std::optional(layout);
}

}  // namespace tessera::engine
