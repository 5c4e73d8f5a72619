// JSON Lines: an object on each line. The fields of a nested object are columns of their own, such as
// "user.age", and a key that a row lacks is a missing value.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "engine/data/row_fault.h"
#include "engine/data/text_file.h"

namespace tessera::engine {

inline constexpr int kMostJsonLevels = 32;
// That a parser holds for each byte of its longest line.
inline constexpr size_t kJsonBytesPerByte = 10;

// Unless it `must_be_sound`, the first line only has to start as an object does.
bool StartsAsJsonLines(std::string_view text, bool must_be_sound);

// The keys of the lines in `text`. An object is one column if `known` names it, or if it maps ever other keys
// to numbers. Lines that are not JSON are left for the reader to report.
Layout FindJsonLayout(std::string_view text, std::span<const std::string> known);

class JsonLineSplitter {
 public:
  // `layout` must outlive it.
  explicit JsonLineSplitter(const Layout& layout);
  JsonLineSplitter(JsonLineSplitter&&) noexcept;
  JsonLineSplitter& operator=(JsonLineSplitter&&) noexcept;
  ~JsonLineSplitter();

  // Fills a cell for each column, which is valid until the next call. 64 bytes behind `line` can be read.
  std::optional<RowFault> Split(std::string_view line, std::span<Cell> cells);
  // A key with a value that no column has taken so far, if any.
  const std::string& unknown_key() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace tessera::engine
