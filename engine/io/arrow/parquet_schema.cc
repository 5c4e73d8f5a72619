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

bool IsSparkVector(const GroupNode& group) {
  return group.field_count() == 4 && group.field(0)->name() == "type" && group.field(1)->name() == "size" &&
         group.field(2)->name() == "indices" && group.field(3)->name() == "values";
}

ValueType TypeOf(const parquet::ColumnDescriptor& leaf) {
  const parquet::LogicalType& logical = *leaf.logical_type();
  const parquet::Type::type stored = leaf.physical_type();
  if (stored == parquet::Type::BOOLEAN) return ValueType::kBoolean;
  if (stored == parquet::Type::FLOAT || stored == parquet::Type::DOUBLE || logical.is_float16())
    return ValueType::kReal;
  if (logical.is_int()) {
    const bool fits =
        stored == parquet::Type::INT32 || static_cast<const parquet::IntLogicalType&>(logical).is_signed();
    return fits ? ValueType::kInteger : ValueType::kText;
  }
  if (!logical.is_none() || stored == parquet::Type::INT96) return ValueType::kText;
  return stored == parquet::Type::INT32 || stored == parquet::Type::INT64 ? ValueType::kInteger
                                                                          : ValueType::kBytes;
}

// Adds a map to numbers or a Spark ML vector, if `group` is one.
bool AddComposite(const parquet::SchemaDescriptor& descriptor, const GroupNode& group,
                  const std::string& name, int first_leaf, ParquetSchema& schema) {
  const int leaves = CountLeaves(group);
  const parquet::ColumnDescriptor& last = *descriptor.Column(first_leaf + leaves - 1);
  const bool has_numbers = TypeOf(last) == ValueType::kInteger || TypeOf(last) == ValueType::kReal ||
                           last.logical_type()->is_decimal();
  if (!has_numbers || last.max_repetition_level() != 1) return false;
  if (group.logical_type()->is_map() && leaves == 2 &&
      IsReadable(*descriptor.Column(first_leaf)->logical_type())) {
    schema.columns.push_back({name, "", ParquetColumn::Shape::kMap, ValueType::kJson});
    schema.leaves.push_back({first_leaf, first_leaf + 1});
  } else if (IsSparkVector(group) && leaves == 4) {
    schema.columns.push_back({name, "", ParquetColumn::Shape::kSparkVector});
    schema.leaves.push_back({first_leaf, first_leaf + 1, first_leaf + 2, first_leaf + 3});
  } else {
    return false;
  }
  schema.nodes.push_back(&group);
  return true;
}

// Null for a group that is a plain struct or a list.
const char* UnsupportedGroup(const GroupNode& group) {
  const parquet::LogicalType& logical = *group.logical_type();
  if (logical.is_map()) return "a map to other values than numbers";
  return logical.is_none() || logical.is_list() ? nullptr : "a variant";
}

void AddColumns(const parquet::SchemaDescriptor& descriptor, const Node& node, const std::string& name,
                int first_leaf, ParquetSchema& schema) {
  const int leaves = CountLeaves(node);
  if (leaves == 0 || (node.is_group() && AddComposite(descriptor, AsGroup(node), name, first_leaf, schema)))
    return;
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
  schema.leaves.push_back({first_leaf});
  schema.nodes.push_back(&node);
  std::string unreadable = unsupported != nullptr ? unsupported : "";
  if (unreadable.empty() && !IsReadable(*leaf.logical_type()))
    unreadable = (is_list ? "a list of " : "") + leaf.logical_type()->ToString();
  schema.columns.push_back({name, unreadable});
  if (!unreadable.empty()) return;
  schema.columns.back().shape = is_list ? ParquetColumn::Shape::kList : ParquetColumn::Shape::kScalar;
  schema.columns.back().type = TypeOf(leaf);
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
