// A frame's columns, which are those that a Parquet file of it would have.
#pragma once

#include <optional>
#include <vector>

#include "engine/io/columns/column_cursor.h"
#include "engine/io/columns/meaning.h"
#include "engine/io/frame/arrow_abi.h"
#include "engine/io/parquet.h"

namespace tessera::engine {

// How an array without children holds its values.
struct Storage {
  enum class Kind : uint8_t {
    kNull,
    kBoolean,
    kSigned,
    kUnsigned,
    kFloat,
    kDateInMillis,
    kFixed,
    kText,
    kView
  };
  Kind kind = Kind::kNull;
  int width = 0;  // Of a value; or of an offset, for kText.
};

struct FrameLeaf {
  enum class List : uint8_t { kNone, kOffsets, kViews, kFixed };

  // A null or an empty list is level 0.
  static constexpr int16_t kNullInList = 1;
  static constexpr int16_t kValue = 2;
  ColumnCursor::Levels levels() const {
    return {is_part || list != List::kNone, kValue, kNullInList, storage.kind == Storage::Kind::kFloat};
  }

  std::vector<int> path;  // The children that lead from a batch to the list, or without one to the values.
  List list = List::kNone;
  int list_width = 0;              // Of an offset; or the size, for kFixed.
  std::vector<int> inner_path;     // From the list's child to the values.
  std::optional<Storage> indices;  // With a dictionary.
  Storage storage;
  Meaning::Type meaning;
  bool is_part = false;  // Of a column of several leaves.
};

struct FrameSchema {
  std::vector<ParquetColumn> columns;
  std::vector<std::vector<int>> leaves_of;  // For each column; none if it is unreadable.
  std::vector<FrameLeaf> leaves;
};

// A caller's stream of record batches, which it takes over.
class BatchStream {
 public:
  explicit BatchStream(ArrowArrayStream& stream) : stream_(stream) {}

  absl::StatusOr<FrameSchema> ReadSchema();
  // Nothing at the end. It passes over batches without rows.
  absl::StatusOr<std::optional<Owned<ArrowArray>>> Next();

 private:
  absl::Status Check(int error);

  Owned<ArrowArrayStream> stream_;
  Owned<ArrowSchema> schema_;
};

}  // namespace tessera::engine
