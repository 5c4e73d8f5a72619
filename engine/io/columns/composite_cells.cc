#include "engine/io/columns/composite_cells.h"

#include <string>

#include "engine/base/utf8.h"

namespace tessera::engine {
namespace {

// Packed. It stops once that is too long for the row, which is then refused.
std::string TakePacked(ColumnCursor& cursor, const RowPacker& row) {
  std::string packed;
  cursor.TakeList(true, [&](Cell value) {
    value.AppendPacked(packed);
    return packed.size() <= 4 * row.space();
  });
  return packed;
}

}  // namespace

void AddMap(ColumnCursor& keys, ColumnCursor& values, RowPacker& row, size_t column) {
  const std::string all_keys = TakePacked(keys, row);
  const std::string all_values = TakePacked(values, row);
  if (std::max(all_keys.size(), all_values.size()) > 4 * row.space()) return row.Overflow();
  std::string text;
  Digits digits;
  for (std::string_view key = all_keys, value = all_values; !key.empty() && !value.empty();) {
    text += text.empty() ? '{' : ',';
    AppendJsonString(Cell::Unpack(key).Text(digits), text);
    text += ':';
    AppendJson(Cell::Unpack(value), ValueType::kReal, text);
  }
  if (!text.empty()) text += '}';
  row.Add(column, text);
}

void AddSparkVector(ColumnCursor& size, ColumnCursor& indices, ColumnCursor& values, RowPacker& row,
                    size_t column) {
  std::string text;
  size.TakeList(false, [&](Cell value) { return text = '(' + value.ToString(), true; });
  const std::string all_indices = TakePacked(indices, row);
  if (text.empty()) return values.AddNext(row, column);
  const std::string all_values = TakePacked(values, row);
  if (std::max(all_indices.size(), all_values.size()) > 4 * row.space()) return row.Overflow();
  for (const std::string* list : {&all_indices, &all_values})
    AppendJson(Cell::OfList(*list), ValueType::kReal, text += ',');
  row.Add(column, text + ')');
}

}  // namespace tessera::engine
