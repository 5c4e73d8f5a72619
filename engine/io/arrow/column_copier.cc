#include "engine/io/arrow/column_copier.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "absl/strings/str_join.h"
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

// The values of a leaf that repeats, or its one value. None for a null.
using JsonValues = std::optional<std::vector<std::string>>;

JsonValues TakeJson(ColumnCursor& cursor, size_t most) {
  const parquet::ColumnDescriptor& leaf = cursor.leaf();
  const int of_values = leaf.max_definition_level();
  const bool repeats = leaf.max_repetition_level() > 0;
  const int of_elements = of_values - (repeats && leaf.schema_node()->is_optional() ? 1 : 0);
  JsonValues values;
  size_t bytes = 0;
  cursor.TakeEntries([&](int level, Cell value) {
    if (!values && level >= of_elements - (repeats ? 1 : 0)) values.emplace();
    if (level < of_elements) return true;
    bytes += values->emplace_back(level == of_values ? JsonOf(value, leaf) : "null").size() + 1;
    return bytes <= most;
  });
  return values;
}

std::string JsonOf(const JsonValues& values, const parquet::ColumnDescriptor& leaf) {
  if (!values) return "null";
  const std::string joined = absl::StrJoin(*values, ",");
  return leaf.max_repetition_level() > 0 ? '[' + joined + ']' : joined;
}

std::string JsonCopy(const Node& node, ParquetColumn::Shape shape,
                     std::span<const std::unique_ptr<ColumnCursor>> cursors, size_t most) {
  std::vector<JsonValues> leaves;
  for (const auto& cursor : cursors) leaves.push_back(TakeJson(*cursor, most));
  const JsonValues& first = leaves[0];
  if (leaves.size() == 1 || !first) return JsonOf(first, cursors[0]->leaf());
  std::vector<std::string> fields;
  if (shape == ParquetColumn::Shape::kMap) {
    const std::vector<std::string> values = leaves[1].value_or(std::vector<std::string>());
    for (size_t i = 0; i < first->size(); ++i) {
      const std::string& key = (*first)[i];
      fields.push_back((key.starts_with('"') ? key : '"' + key + '"') + ':' +
                       (i < values.size() ? values[i] : "null"));
    }
  } else {
    for (int i = 0; i < std::ssize(leaves); ++i) {
      AppendJsonString(static_cast<const GroupNode&>(node).field(i)->name(), fields.emplace_back());
      fields.back() += ':' + JsonOf(leaves[i], cursors[i]->leaf());
    }
  }
  return '{' + absl::StrJoin(fields, ",") + '}';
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
