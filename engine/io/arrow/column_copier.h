// Exact copies of a Parquet column's cells, as opposed to what those mean to a model.
#pragma once

#include <parquet/schema.h>

#include <memory>
#include <span>
#include <string>

#include "engine/io/arrow/parquet_cursor.h"

namespace tessera::engine {

// A column's part of the schema, as a column of its own.
class StoredType final : public ParquetType {
 public:
  explicit StoredType(const parquet::schema::Node& node);

  bool Equals(const ParquetType& other) const override {
    return node_->Equals(static_cast<const StoredType&>(other).node_.get());
  }
  // A node belongs to one schema, so each call makes another.
  parquet::schema::NodePtr NodeNamed(const std::string& name) const;

 private:
  parquet::schema::NodePtr node_;
};

// Adds the next row's cell of `node`, whose leaves have the `cursors`, as one text. In CopyForm::kStored that
// is a packed list for each leaf, with each entry's definition level in the StoredType and then its value: an
// integer with a number's bits, or bytes.
void AddCopy(CopyForm form, const parquet::schema::Node& node, ParquetColumn::Shape shape,
             std::span<const std::unique_ptr<ColumnCursor>> cursors, RowPacker& row, size_t column);

}  // namespace tessera::engine
