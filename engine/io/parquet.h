// Parquet files, read as tiles of typed cells.
//
//   strings, binary   text; without the spaces round it, unless a CSV file would have to quote it
//   integers, floats  numbers. NaN is missing, like a null
//   decimals          text without trailing zeros: 42, 42.5
//   booleans          true, false
//   dates and times   2024-01-31, 12:30:00.25, 2024-01-31 12:30:00; in UTC where they have a zone
//   UUIDs             123e4567-e89b-12d3-a456-426614174000
//   lists             their values, without nulls unless they are floats
//   maps to numbers   a JSON object
//   Spark ML vectors  a list, or if sparse (5,[0,3],[0.5,1])
//
// Saved models depend on these rules, so they never change.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "engine/base/parallel_for.h"
#include "engine/io/file_system.h"
#include "engine/io/typed_cell.h"

namespace tessera::engine {

struct ParquetColumn {
  enum class Shape : uint8_t { kScalar, kList, kMap, kSparkVector };

  std::string name;        // A struct's fields are columns of their own, such as "user.age".
  std::string unreadable;  // Its type, such as "a variant", if it cannot be read.
  Shape shape = Shape::kScalar;
  ValueType type = ValueType::kText;

  bool operator==(const ParquetColumn&) const = default;
};

// How a file stores a column, for a writer to store copies of it alike.
class ParquetType {
 public:
  virtual ~ParquetType() = default;
  virtual bool Equals(const ParquetType& other) const = 0;
};

// Of a cell that is copied exactly, rather than read by the rules above: for a Parquet writer, or as JSON.
enum class CopyForm : uint8_t { kStored, kJson };

struct ParquetRowGroup {
  uint64_t rows = 0;
  uint64_t bytes = 0;  // In the file.
  uint64_t offset = 0;
};

struct ParquetSelection {
  std::vector<int> columns;  // In ParquetFile::columns(), in any order.
  // Cells that end every row, such as the values of partition directories.
  std::vector<std::string> constants;
  size_t first_group = 0;
  size_t end_group = SIZE_MAX;  // Or to the end of the file.
  size_t max_row_bytes = 1 << 20;
  // For the first few columns. Where one has a function, the values of a dictionary may come as their hashes.
  std::vector<CellHash> hashes;
  size_t copies = 0;  // So many of the last columns come as copies.
  CopyForm copy_form = CopyForm::kStored;
};

// Rows are measured as CSV, so that limits and blocks mean the same in every format.
struct PackedSize {
  size_t rows = 0;
  size_t bytes = 0;
  size_t text_bytes = 0;
  size_t text_lines = 0;
  bool is_ascii = true;

  void operator+=(const PackedSize& more) {
    *this = {rows + more.rows, bytes + more.bytes, text_bytes + more.text_bytes, text_lines + more.text_lines,
             is_ascii && more.is_ascii};
  }
};

// Before its first Read and after its last, it holds only the footer, which its forks share.
class ParquetRows {
 public:
  virtual ~ParquetRows() = default;
  // What Read may write. The worst case is a tile for each list of one letter.
  static size_t BufferBytes(size_t text_bytes, size_t columns, size_t max_row_bytes) {
    return 14 * (text_bytes + columns) + 2 * max_row_bytes;
  }
  // Packs rows into `buffer` until they have `text_bytes`, or none is left. Columns are decoded side by side.
  virtual absl::StatusOr<PackedSize> Read(std::span<char> buffer, size_t text_bytes,
                                          ParallelFor parallel_for) = 0;
  virtual uint64_t rows_read() const = 0;  // Of the selected groups.
  virtual std::unique_ptr<ParquetRows> Fork() const = 0;
};

// Thread-safe. It holds the file's footer, so keep few open.
class ParquetFile {
 public:
  // Arrow's code that becomes resident by being run, once for the process. What loading it takes is resident
  // after the first Open.
  static constexpr uint64_t kLibraryGrowthBytes = 8 << 20;

  // Opening reads this much of the file's end, and then the footer if that is longer.
  static constexpr uint64_t kTailBytes = 64 << 10;

  // `file_system` is told what streams will read, and must outlive them.
  struct Source {
    FileSystem& file_system;
    std::string path;
    std::shared_ptr<ReadableFile> bytes;
    uint64_t size = 0;
  };

  // Reads the footer. A build without Arrow says what to install.
  static absl::StatusOr<std::unique_ptr<ParquetFile>> Open(const Source& source);

  virtual ~ParquetFile() = default;
  virtual const std::vector<ParquetColumn>& columns() const = 0;
  virtual std::shared_ptr<const ParquetType> TypeOf(int column) const = 0;
  virtual const std::vector<ParquetRowGroup>& row_groups() const = 0;
  // From its start to the end of the file.
  virtual uint64_t footer_bytes() const = 0;

  // The most memory that a stream of `selection` holds, the footer included. That is a page and a dictionary
  // for each column, however many rows a group has. A stream that would need more fails instead.
  virtual uint64_t Footprint(const ParquetSelection& selection) const = 0;

  // The selected columns must be readable. The stream may outlive the file.
  virtual std::unique_ptr<ParquetRows> Read(const ParquetSelection& selection) const = 0;
};

}  // namespace tessera::engine
