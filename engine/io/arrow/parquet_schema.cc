#include "engine/io/arrow/parquet_schema.h"

#include <string>

namespace tessera::engine {
namespace {

using parquet::schema::GroupNode;
using parquet::schema::Node;

bool IsReadable(const parquet::LogicalType& type) {
  return type.is_none() || type.is_null() || type.is_string() || type.is_enum() || type.is_JSON() ||
         type.is_UUID() || type.is_int() || type.is_decimal() || type.is_float16() || type.is_date() ||
         type.is_time() || type.is_timestamp();
}

const GroupNode& AsGroup(const Node& node) { return static_cast<const GroupNode&>(node); }

int CountLeaves(const Node& node) {
  if (node.is_primitive()) return 1;
  int count = 0;
  for (int i = 0; i < AsGroup(node).field_count(); ++i) count += CountLeaves(*AsGroup(node).field(i));
  return count;
}

// As bags, its indices and values would lose what they mean.
bool IsSparkVector(const GroupNode& group) {
  return group.field_count() == 4 && group.field(0)->name() == "type" && group.field(1)->name() == "size" &&
         group.field(2)->name() == "indices" && group.field(3)->name() == "values";
}

// Null for a group that is a plain struct or a list.
const char* UnsupportedGroup(const GroupNode& group) {
  const parquet::LogicalType& logical = *group.logical_type();
  if (logical.is_map()) return "a map";
  if (IsSparkVector(group)) return "a Spark ML vector";
  return logical.is_none() || logical.is_list() ? nullptr : "a variant";
}

void AddColumns(const parquet::SchemaDescriptor& descriptor, const Node& node, const std::string& name,
                int first_leaf, ParquetSchema& schema) {
  const int leaves = CountLeaves(node);
  if (leaves == 0) return;
  const char* unsupported = node.is_group() ? UnsupportedGroup(AsGroup(node)) : nullptr;
  const bool is_list = node.is_repeated() || node.logical_type()->is_list();
  if (node.is_group() && !is_list && unsupported == nullptr) {
    for (int i = 0; i < AsGroup(node).field_count(); ++i) {
      const Node& field = *AsGroup(node).field(i);
      AddColumns(descriptor, field, name + "." + field.name(), first_leaf, schema);
      first_leaf += CountLeaves(field);
    }
    return;
  }
  const parquet::ColumnDescriptor& leaf = *descriptor.Column(first_leaf);
  if (unsupported == nullptr && leaves > 1) unsupported = "a list of structs";
  if (unsupported == nullptr && leaf.max_repetition_level() > 1) unsupported = "a list of lists";
  schema.leaves.push_back(first_leaf);
  std::string unreadable = unsupported != nullptr ? unsupported : "";
  if (unreadable.empty() && !IsReadable(*leaf.logical_type()))
    unreadable = (is_list ? "a list of " : "") + leaf.logical_type()->ToString();
  schema.columns.push_back({name, unreadable, is_list && unreadable.empty()});
}

}  // namespace

ParquetSchema FlattenSchema(const parquet::SchemaDescriptor& descriptor) {
  ParquetSchema schema;
  const GroupNode& root = *descriptor.group_node();
  for (int i = 0, first_leaf = 0; i < root.field_count(); first_leaf += CountLeaves(*root.field(i++))) {
    AddColumns(descriptor, *root.field(i), root.field(i)->name(), first_leaf, schema);
  }
  return schema;
}

}  // namespace tessera::engine
