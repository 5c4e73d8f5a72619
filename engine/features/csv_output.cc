#include "engine/features/csv_output.h"

#include "engine/features/cell.h"

namespace tessera::engine {

char* WriteCsvCell(std::string_view cell, char* out, ListSeparators list) {
  const std::string_view visible = cell.substr(std::min(cell.find_first_not_of(" \t\r\n"), cell.size()));
  double number = 0;
  const bool is_formula = visible.find_first_of("=+-@") == 0 && visible != "-" &&
                          ParseNumber(visible, ',', number) != NumberKind::kNumber;
  constexpr std::string_view kSpecial = "\",;\t\r\n";
  const bool is_list = list.read != 0 && cell.find(list.read) != std::string_view::npos;
  const bool quoted = cell.find_first_of(kSpecial) != std::string_view::npos || cell.starts_with(' ') ||
                      cell.ends_with(' ') ||
                      (is_list && kSpecial.find(list.written) != std::string_view::npos);
  if (quoted) *out++ = '"';
  if (is_formula) *out++ = '\'';
  for (char c : cell) {
    if (is_list && c == list.read) c = list.written;
    if (c == '"') *out++ = '"';
    *out++ = c;
  }
  if (quoted) *out++ = '"';
  *out++ = ',';
  return out;
}

}  // namespace tessera::engine
