#include <arrow/io/interfaces.h>
#include <parquet/column_writer.h>
#include <parquet/file_writer.h>

#include <charconv>
#include <optional>
#include <utility>

#include "engine/base/text.h"
#include "engine/base/utf8.h"
#include "engine/io/arrow/bounded_pool.h"
#include "engine/io/arrow/column_copier.h"
#include "engine/io/arrow/plugin.h"

namespace tessera::engine {
namespace {

using parquet::LogicalType;
using parquet::Repetition;

// One of our files, for Arrow to write.
class ParquetSink final : public arrow::io::OutputStream {
 public:
  explicit ParquetSink(WritableFile& file) : file_(file) {}

  const absl::Status& failure() const { return failure_; }

  arrow::Status Close() override { return arrow::Status::OK(); }
  bool closed() const override { return false; }
  arrow::Result<int64_t> Tell() const override { return position_; }
  using arrow::io::OutputStream::Write;
  arrow::Status Write(const void* data, int64_t bytes) override {
    if (failure_.ok()) failure_ = file_.Append({static_cast<const char*>(data), static_cast<size_t>(bytes)});
    position_ += bytes;
    return failure_.ok() ? arrow::Status::OK() : arrow::Status::IOError("cannot write");
  }

 private:
  WritableFile& file_;
  int64_t position_ = 0;
  absl::Status failure_;
};

parquet::schema::NodePtr NodeOf(const OutputColumn& column) {
  if (column.copied != nullptr) return static_cast<const StoredType&>(*column.copied).NodeNamed(column.name);
  const auto leaf = [&](parquet::Type::type type, const std::shared_ptr<const LogicalType>& logical) {
    return parquet::schema::PrimitiveNode::Make(column.is_list ? "element" : column.name,
                                                Repetition::OPTIONAL, logical, type);
  };
  parquet::schema::NodePtr values =
      column.type == ValueType::kInteger   ? leaf(parquet::Type::INT64, LogicalType::None())
      : column.type == ValueType::kReal    ? leaf(parquet::Type::DOUBLE, LogicalType::None())
      : column.type == ValueType::kBoolean ? leaf(parquet::Type::BOOLEAN, LogicalType::None())
      : column.type == ValueType::kBytes   ? leaf(parquet::Type::BYTE_ARRAY, LogicalType::None())
                                           : leaf(parquet::Type::BYTE_ARRAY, LogicalType::String());
  if (!column.is_list) return values;
  return parquet::schema::GroupNode::Make(
      column.name, Repetition::OPTIONAL,
      {parquet::schema::GroupNode::Make("list", Repetition::REPEATED, {values})}, LogicalType::List());
}

// These return whether the cell is of the type.
bool Convert(Cell cell, int64_t& value) {
  value = cell.integer();
  return cell.kind() == Cell::Kind::kInteger;
}
bool Convert(Cell cell, bool& value) {
  value = cell.bytes() == "true";
  return value || cell.bytes() == "false";
}
bool Convert(Cell cell, double& value) {
  value = cell.kind() == Cell::Kind::kInteger ? static_cast<double>(cell.integer()) : cell.real();
  const std::string_view text = cell.bytes();  // Such as "inf".
  return text.empty() || std::from_chars(text.begin(), text.end(), value).ptr == text.end();
}
bool Convert(Cell cell, parquet::ByteArray& value) {
  value = parquet::ByteArray(cell.bytes());
  return true;
}

// Writes a leaf's entries in batches.
template <typename Stored>
class EntryWriter {
 public:
  explicit EntryWriter(parquet::ColumnWriter& writer)
      : writer_(static_cast<parquet::TypedColumnWriter<Stored>&>(writer)) {}

  // Returns the place for its value, if its level says that it has one.
  typename Stored::c_type* Add(int16_t definition, bool repeats) {
    if (entries_ == kBatch) Flush();
    definitions_[entries_] = definition;
    repetitions_[entries_++] = repeats ? 1 : 0;
    return definition == writer_.descr()->max_definition_level() ? &values_[count_++] : nullptr;
  }
  void Flush() {
    if (entries_ > 0) writer_.WriteBatch(entries_, definitions_.data(), repetitions_.data(), values_.data());
    entries_ = count_ = 0;
  }

 private:
  static constexpr int kBatch = 1024;

  parquet::TypedColumnWriter<Stored>& writer_;
  std::array<typename Stored::c_type, kBatch> values_{};
  std::array<int16_t, kBatch> definitions_{};
  std::array<int16_t, kBatch> repetitions_{};
  int entries_ = 0;
  int count_ = 0;
};

template <typename Value>
void Restore(Cell cell, const parquet::ColumnDescriptor& leaf, Value& value) {
  const std::string_view bytes = cell.bytes();
  if constexpr (std::is_arithmetic_v<Value>) {
    const uint64_t bits = cell.bits();
    std::memcpy(&value, &bits, sizeof(value));
  } else if constexpr (std::is_same_v<Value, parquet::ByteArray>) {
    value = parquet::ByteArray(bytes);
  } else if constexpr (std::is_same_v<Value, parquet::Int96>) {
    bytes.copy(reinterpret_cast<char*>(&value), sizeof(value));
  } else {
    if (std::ssize(bytes) != leaf.type_length()) throw parquet::ParquetException("an input has changed");
    value = parquet::FixedLenByteArray(reinterpret_cast<const uint8_t*>(bytes.data()));
  }
}

// Of cells as AddCopy makes them. A bad row's may be empty.
void WriteCopiedLeaf(std::string_view cells, int leaf, parquet::ColumnWriter& writer) {
  WithStoredType(writer.type(), [&]<typename Stored>(Stored /*type*/) {
    EntryWriter<Stored> entries(writer);
    while (!cells.empty()) {
      std::string_view leaves = Cell::Unpack(cells).bytes();
      std::string_view rest;
      for (int i = 0; i <= leaf && !leaves.empty(); ++i) rest = Cell::Unpack(leaves).bytes();
      if (rest.empty()) entries.Add(0, false);
      for (bool repeats = false; !rest.empty(); repeats = true) {
        auto* const value = entries.Add(static_cast<int16_t>(Cell::Unpack(rest).integer()), repeats);
        const Cell cell = Cell::Unpack(rest);
        if (value != nullptr) Restore(cell, *writer.descr(), *value);
      }
    }
    entries.Flush();
  });
}

class ParquetWriter final : public TableWriter {
 public:
  ParquetWriter(WritableFile& file, std::vector<OutputColumn> columns)
      : sink_(std::make_shared<ParquetSink>(file)), columns_(std::move(columns)), cells_(columns_.size()) {}

  absl::Status Append(std::string_view rows) override {
    constexpr size_t kGroupBytes = 8 << 20;
    while (!rows.empty()) {
      const size_t before = rows.size();
      for (size_t i = 0; i < columns_.size(); ++i) Add(Cell::Unpack(rows), columns_[i], cells_[i]);
      bytes_ += before - rows.size();
      if (bytes_ >= kGroupBytes) TESSERA_RETURN_IF_ERROR(WriteGroup(false));
    }
    return absl::OkStatus();
  }
  absl::Status Finish() override { return WriteGroup(true); }

 private:
  static bool HoldsText(const OutputColumn& column) {
    return column.type != ValueType::kInteger && column.type != ValueType::kReal &&
           column.type != ValueType::kBoolean;
  }

  // What a column of text gets beside text, as where files differ, becomes its JSON.
  static void Add(Cell cell, const OutputColumn& column, std::string& packed) {
    if (!HoldsText(column) || cell.is_text()) return cell.AppendPacked(packed);
    std::string text;
    if (!column.is_list || cell.kind() != Cell::Kind::kList) {
      AppendJson(cell, ValueType::kText, text);
      return Cell(text).AppendPacked(packed);
    }
    for (std::string_view rest = cell.bytes(); !rest.empty();) Add(Cell::Unpack(rest), {}, text);
    Cell::OfList(text).AppendPacked(packed);
  }

  template <typename Stored>
  static absl::Status WriteColumn(const OutputColumn& column, std::string_view cells,
                                  parquet::ColumnWriter& writer) {
    EntryWriter<Stored> entries(writer);
    const auto is_null = [&](Cell cell) {
      return cell.empty() && !(cell.is_empty_text() && HoldsText(column));
    };
    const auto add = [&](Cell cell, int16_t level_of_values, bool repeats) {
      auto* const value =
          entries.Add(static_cast<int16_t>(level_of_values - (is_null(cell) ? 1 : 0)), repeats);
      const bool is_sound = column.type == ValueType::kBytes || !HoldsText(column) || IsUtf8(cell.bytes());
      return value == nullptr || (cell.kind() != Cell::Kind::kList && is_sound && Convert(cell, *value));
    };
    while (!cells.empty()) {
      const Cell cell = Cell::Unpack(cells);
      bool fits = cell.empty() || column.is_list == (cell.kind() == Cell::Kind::kList);
      if (!column.is_list) {
        fits &= add(cell, 1, false);
      } else if (cell.bytes().empty()) {
        entries.Add(cell.empty() ? 0 : 1, false);
      }
      for (std::string_view rest = fits && column.is_list ? cell.bytes() : ""; !rest.empty();) {
        const bool repeats = rest.size() < cell.bytes().size();
        fits &= add(Cell::Unpack(rest), 3, repeats);
      }
      if (!fits) {
        return BadData(
            "column %s: %s is not of the type of the file's first rows, and a column of Parquet has one "
            "type; write JSON Lines",
            Quote(column.name), Quote(cell.ToString(',')));
      }
    }
    entries.Flush();
    return absl::OkStatus();
  }

  void Open() {
    parquet::schema::NodeVector fields;
    for (const OutputColumn& column : columns_) fields.push_back(NodeOf(column));
    const auto root = parquet::schema::GroupNode::Make("schema", Repetition::REQUIRED, fields);
    writer_ =
        parquet::ParquetFileWriter::Open(sink_, std::static_pointer_cast<parquet::schema::GroupNode>(root),
                                         parquet::WriterProperties::Builder()
                                             .memory_pool(&pool_)
                                             ->disable_dictionary()
                                             ->compression(parquet::Compression::SNAPPY)
                                             ->build());
  }

  absl::Status WriteGroup(bool is_last) try {
    if (writer_ == nullptr) Open();
    parquet::RowGroupWriter* const group = std::exchange(bytes_, 0) > 0 ? writer_->AppendRowGroup() : nullptr;
    const parquet::SchemaDescriptor& schema = *writer_->schema();
    for (int i = 0, leaf = 0; group != nullptr && i < std::ssize(columns_); ++i) {
      const std::string cells = std::exchange(cells_[i], {});
      if (columns_[i].copied != nullptr) {
        for (const int first = leaf;
             leaf < schema.num_columns() && schema.GetColumnRoot(leaf) == schema.group_node()->field(i).get();
             ++leaf)
          WriteCopiedLeaf(cells, leaf - first, *group->NextColumn());
        continue;
      }
      ++leaf;
      const ValueType type = columns_[i].type;
      const auto write = type == ValueType::kInteger   ? WriteColumn<parquet::Int64Type>
                         : type == ValueType::kReal    ? WriteColumn<parquet::DoubleType>
                         : type == ValueType::kBoolean ? WriteColumn<parquet::BooleanType>
                                                       : WriteColumn<parquet::ByteArrayType>;
      TESSERA_RETURN_IF_ERROR(write(columns_[i], cells, *group->NextColumn()));
    }
    if (is_last) writer_->Close();
    return absl::OkStatus();
  } catch (const std::exception& error) {
    return sink_->failure().ok() ? RunFailure("cannot write Parquet: %s", error.what()) : sink_->failure();
  }

  BoundedPool pool_;
  const std::shared_ptr<ParquetSink> sink_;
  const std::vector<OutputColumn> columns_;
  std::vector<std::string> cells_;  // Packed, for each column of the next row group.
  size_t bytes_ = 0;
  std::unique_ptr<parquet::ParquetFileWriter> writer_;
};

}  // namespace

void TesseraWriteParquet(WritableFile* file, const std::vector<OutputColumn>* columns,
                         std::unique_ptr<TableWriter>* result) {
  *result = std::make_unique<ParquetWriter>(*file, *columns);
}

}  // namespace tessera::engine
