#pragma once

#include <parquet/column_reader.h>
#include <parquet/file_reader.h>

#include <memory>

#include "engine/io/columns/column_cursor.h"

namespace tessera::engine {

// Calls `use` with Parquet's tag for a physical type.
template <typename Use>
auto WithStoredType(parquet::Type::type type, const Use& use) {
  switch (type) {
    case parquet::Type::BOOLEAN:
      return use(parquet::BooleanType());
    case parquet::Type::INT32:
      return use(parquet::Int32Type());
    case parquet::Type::INT64:
      return use(parquet::Int64Type());
    case parquet::Type::INT96:
      return use(parquet::Int96Type());
    case parquet::Type::FLOAT:
      return use(parquet::FloatType());
    case parquet::Type::DOUBLE:
      return use(parquet::DoubleType());
    case parquet::Type::BYTE_ARRAY:
      return use(parquet::ByteArrayType());
    default:
      return use(parquet::FLBAType());
  }
}

// Of one column of one row group. Throws what Arrow does.
class ParquetCursor : public ColumnCursor {
 public:
  struct Options {
    size_t batch;
    arrow::MemoryPool* pool;
    CellHash hash;   // As in ParquetSelection, or null.
    bool is_list;    // Even where the leaf does not repeat.
    bool is_stored;  // Whether a cell is an integer with a number's bits, or bytes, and not what they mean.
  };

  // The leaf must be readable.
  static std::unique_ptr<ColumnCursor> Create(parquet::RowGroupReader& group, int leaf, Options options);
  // Of a cursor that Create made.
  static const parquet::ColumnDescriptor& LeafOf(const ColumnCursor& cursor) {
    return static_cast<const ParquetCursor&>(cursor).leaf_;
  }

 protected:
  ParquetCursor(const parquet::ColumnDescriptor& leaf, Options options);

 private:
  const parquet::ColumnDescriptor& leaf_;
};

}  // namespace tessera::engine
