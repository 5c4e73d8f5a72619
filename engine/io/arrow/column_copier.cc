#include "engine/io/arrow/column_copier.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "engine/base/utf8.h"

namespace tessera::engine {
namespace {

using parquet::Repetition;
using parquet::schema::GroupNode;
using parquet::schema::Node;
using parquet::schema::NodePtr;
using parquet::schema::PrimitiveNode;

NodePtr Clone(const Node& node, const std::string& name, Repetition::type repetition) {
  if (node.is_primitive()) {
    const auto& leaf = static_cast<const PrimitiveNode&>(node);
    return PrimitiveNode::Make(name, repetition, leaf.logical_type(), leaf.physical_type(),
                               leaf.type_length());
  }
  const auto& group = static_cast<const GroupNode&>(node);
  parquet::schema::NodeVector fields;
  for (int i = 0; i < group.field_count(); ++i)
    fields.push_back(Clone(*group.field(i), group.field(i)->name(), group.field(i)->repetition()));
  return GroupNode::Make(name, repetition, fields, group.converted_type());
}

// The definition levels that a StoredType has fewer: those of the structs round it, less the one that it
// gains by being optional.
int LostLevels(const Node& node) {
  int levels = node.is_required() ? -1 : 0;
  for (const Node* above = node.parent(); above->parent() != nullptr; above = above->parent())
    levels += above->is_required() ? 0 : 1;
  return levels;
}

std::string StoredCopy(const Node& node, std::span<const std::unique_ptr<ColumnCursor>> cursors,
                       size_t most) {
  const int lost = LostLevels(node);
  std::string copy;
  for (const auto& cursor : cursors) {
    std::string entries;
    cursor->TakeEntries([&](int level, Cell value) {
      Cell::OfInteger(std::max(0, level - lost)).AppendPacked(entries);
      value.AppendPacked(entries);
      return entries.size() <= most;
    });
    Cell::OfList(entries).AppendPacked(copy);
  }
  return copy;
}

std::string JsonOf(Cell value, const parquet::ColumnDescriptor& leaf) {
  const parquet::LogicalType& logical = *leaf.logical_type();
  const parquet::Type::type stored = leaf.physical_type();
  std::string text = value.ToString();
  if (stored == parquet::Type::BOOLEAN || logical.is_decimal() || logical.is_int()) return text;
  std::string json;
  if (!value.is_text() || stored == parquet::Type::FLOAT || stored == parquet::Type::DOUBLE ||
      logical.is_float16()) {
    AppendJson(value, ValueType::kReal, json);
    return json;
  }
  if (logical.is_timestamp() || stored == parquet::Type::INT96) std::ranges::replace(text, ' ', 'T');
  if (logical.is_timestamp() &&
      static_cast<const parquet::TimestampLogicalType&>(logical).is_adjusted_to_utc())
    text += 'Z';
  AppendJsonString(text, json);
  return json;
}

// The values of a leaf that repeats, or its one value, each on a line. None for a null.
using JsonValues = std::optional<std::string>;

JsonValues TakeJson(ColumnCursor& cursor, size_t most) {
  const parquet::ColumnDescriptor& leaf = ParquetCursor::LeafOf(cursor);
  const int of_values = leaf.max_definition_level();
  const bool repeats = leaf.max_repetition_level() > 0;
  const int of_elements = of_values - (repeats && leaf.schema_node()->is_optional() ? 1 : 0);
  JsonValues values;
  cursor.TakeEntries([&](int level, Cell value) {
    if (!values && level >= of_elements - (repeats ? 1 : 0)) values.emplace();
    if (!values || level < of_elements) return true;
    if (!values->empty()) *values += '\n';
    *values += level == of_values ? JsonOf(value, leaf) : "null";
    return values->size() <= most;
  });
  return values;
}

std::string JsonOf(JsonValues values, const parquet::ColumnDescriptor& leaf) {
  if (!values) return "null";
  std::ranges::replace(*values, '\n', ',');
  return leaf.max_repetition_level() > 0 ? '[' + *std::move(values) + ']' : *std::move(values);
}

std::string JsonOfMap(std::string_view keys, std::string_view values) {
  const auto take = [](std::string_view& lines) {
    const std::string line(lines.substr(0, lines.find('\n')));
    lines.remove_prefix(std::min(line.size() + 1, lines.size()));
    return line.empty() ? "null" : line;
  };
  std::string json = "{";
  while (!keys.empty()) {
    const std::string key = take(keys);
    json += (key.starts_with('"') ? key : '"' + key + '"') + ':' + take(values) + (keys.empty() ? "" : ",");
  }
  return json + '}';
}

std::string JsonCopy(const Node& node, ParquetColumn::Shape shape,
                     std::span<const std::unique_ptr<ColumnCursor>> cursors, size_t most) {
  std::vector<JsonValues> leaves;
  for (const auto& cursor : cursors) leaves.push_back(TakeJson(*cursor, most));
  JsonValues& first = leaves[0];
  if (leaves.size() == 1 || !first) return JsonOf(std::move(first), ParquetCursor::LeafOf(*cursors[0]));
  if (shape == ParquetColumn::Shape::kMap) return JsonOfMap(*first, leaves[1].value_or(""));
  std::string json;
  for (int i = 0; i < std::ssize(leaves); ++i) {
    AppendJsonString(static_cast<const GroupNode&>(node).field(i)->name(), json += i == 0 ? '{' : ',');
    json += ':' + JsonOf(std::move(leaves[i]), ParquetCursor::LeafOf(*cursors[i]));
  }
  return json + '}';
}

}  // namespace

StoredType::StoredType(const Node& node)
    : node_(Clone(node, "column", node.is_repeated() ? Repetition::REPEATED : Repetition::OPTIONAL)) {}

NodePtr StoredType::NodeNamed(const std::string& name) const {
  return Clone(*node_, name, node_->repetition());
}

// A copy is cut short once it is too long for the row, which is then refused.
void AddCopy(CopyForm form, const Node& node, ParquetColumn::Shape shape,
             std::span<const std::unique_ptr<ColumnCursor>> cursors, RowPacker& row, size_t column) {
  row.AddBytes(column, form == CopyForm::kStored ? StoredCopy(node, cursors, row.space())
                                                 : JsonCopy(node, shape, cursors, row.space()));
}

}  // namespace tessera::engine
