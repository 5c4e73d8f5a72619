#pragma once

#include <parquet/column_reader.h>
#include <parquet/file_reader.h>

#include <memory>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/io/arrow/row_packer.h"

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

// Goes through one column of one row group, which it decodes in batches. Throws what Arrow does.
//
// An entry is a value, a null or an empty list. A row has one, or in a list several.
class ColumnCursor {
 public:
  static constexpr size_t kLargestBatch = 1024;
  // What it holds for each entry of a batch, beside its reader. Most is for the text of times and decimals.
  static constexpr size_t kBytesPerEntry = 112;

  struct Options {
    size_t batch;
    arrow::MemoryPool* pool;
    CellHash hash;   // As in ParquetSelection, or null.
    bool is_list;    // Even where the leaf does not repeat.
    bool is_stored;  // Whether a cell is an integer with a number's bits, or bytes, and not what they mean.
  };

  // The leaf must be readable.
  static std::unique_ptr<ColumnCursor> Create(parquet::RowGroupReader& group, int leaf, Options options);

  virtual ~ColumnCursor() = default;
  const parquet::ColumnDescriptor& leaf() const { return leaf_; }
  bool is_list() const { return is_list_; }
  // Of the batch. If there are none, AtEnd decodes the next.
  size_t entries_left() const { return entries_ - entry_; }
  bool AtEnd();
  void Skip(uint64_t rows);

  // Whether every cell of the batch is a number or short plain text. These two then take a run of rows at
  // once. The first adds to their sizes as text. The second fills a column of a tile, which grows by at most
  // that much.
  bool has_words() const { return has_words_; }
  void MeasureWords(std::span<uint32_t> text_bytes) const;
  void PutWords(char* start, CellTile& tile, size_t column);
  // Otherwise, a row at a time. Only a list may have no entries left.
  void AddNext(RowPacker& row, size_t column);
  // Gives `use` the values of the next row's list, until it returns false. A null is an empty cell.
  void TakeList(bool keeps_nulls, absl::FunctionRef<bool(Cell)> use);
  // The same for all of the row's entries, with their definition levels.
  void TakeEntries(absl::FunctionRef<bool(int level, Cell)> use);

 protected:
  ColumnCursor(const parquet::ColumnDescriptor& leaf, Options options);

  // Calls Take with up to `most` entries.
  virtual void Decode(size_t most) = 0;
  template <typename Value, typename CellOf>
  void Take(size_t entries, std::span<const Value> values, const CellOf& cell_of);
  // The same for entries of a dictionary, with the hash of each and its size as text.
  void TakeHashes(size_t entries, std::span<const int32_t> indices, const uint64_t* hashes,
                  const uint8_t* sizes);

  std::vector<int16_t> definitions_;  // Left at 0 for a column without nulls.
  std::vector<int16_t> repetitions_;

 private:
  void StartBatch(size_t entries, size_t values);
  void LeaveGapsInWords(size_t values);
  template <typename Move>
  void LeaveGaps(size_t values, const Move& move) const;
  template <typename Use>
  void ForEachEntry(const Use& use);
  bool ListGoesOn() { return !AtEnd() && repetitions_[entry_] != 0; }

  const parquet::ColumnDescriptor& leaf_;
  const bool is_list_;
  const int16_t level_of_values_;
  const int16_t level_of_nulls_;  // In a list.
  const bool has_floats_;
  // The batch is in the first three, or in the last.
  std::vector<uint64_t> words_;
  std::vector<CellTile::Tag> tags_;
  std::vector<uint8_t> text_bytes_;
  std::vector<Cell> cells_;
  bool has_words_ = false;
  bool has_addresses_ = false;
  uint64_t decoded_ = 0;
  size_t entries_ = 0;
  size_t entry_ = 0;
};

}  // namespace tessera::engine
