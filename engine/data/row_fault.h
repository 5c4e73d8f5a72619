#pragma once

#include <string>
#include <string_view>

namespace tessera::engine {

// The text from which a row's cells were cut, if any. Cells within it can be read a word at a time.
struct CellSource {
  std::string_view text;
  bool is_plain = false;  // See IsPlainlySpelled.
};

// Why a row is bad.
struct RowFault {
  int cell = -1;  // Or -1, for the row as a whole.
  std::string cause;
};

}  // namespace tessera::engine
