#include <algorithm>
#include <optional>

#include "engine/io/arrow/column_copier.h"
#include "engine/io/arrow/plugin.h"
#include "engine/io/arrow/row_group_reader.h"

namespace tessera::engine {
namespace {

size_t EndGroup(const ParquetFooter& footer, const ParquetSelection& selection) {
  return std::min(selection.end_group, footer.groups.size());
}

uint64_t PageBytes(const ParquetFooter& footer, const ParquetSelection& selection) {
  uint64_t most = 0;
  for (size_t group = selection.first_group; group < EndGroup(footer, selection); ++group) {
    most = std::max(most, footer.PageBytes(selection.columns, group));
  }
  return most;
}

class ParquetStream final : public ParquetRows {
 public:
  struct Position {
    size_t group = 0;
    uint64_t row = 0;  // In the group.
    uint64_t rows_of_earlier_groups = 0;
  };

  ParquetStream(std::shared_ptr<const ParquetFooter> footer, ParquetSelection selection, Position position)
      : footer_(std::move(footer)), selection_(std::move(selection)), at_(position) {}

  uint64_t rows_read() const override { return at_.rows_of_earlier_groups + at_.row; }
  std::unique_ptr<ParquetRows> Fork() const override {
    return std::make_unique<ParquetStream>(footer_, selection_, at_);
  }

  absl::StatusOr<PackedSize> Read(std::span<char> buffer, size_t text_bytes,
                                  ParallelFor parallel_for) override {
    PackedSize size;
    while (at_.group < EndGroup(*footer_, selection_)) {
      if (!reader_) reader_.emplace(*footer_, selection_, at_.group, at_.row, page_bytes_);
      TESSERA_RETURN_IF_ERROR(reader_->Read(buffer, text_bytes, parallel_for, size));
      at_.row = reader_->row();
      if (!reader_->at_end()) break;
      reader_.reset();
      at_ = {at_.group + 1, 0, at_.rows_of_earlier_groups + footer_->groups[at_.group].rows};
    }
    return size;
  }

 private:
  const std::shared_ptr<const ParquetFooter> footer_;
  const ParquetSelection selection_;
  const uint64_t page_bytes_ = PageBytes(*footer_, selection_);
  Position at_;
  std::optional<RowGroupReader> reader_;
};

class ArrowParquetFile final : public ParquetFile {
 public:
  explicit ArrowParquetFile(std::shared_ptr<const ParquetFooter> footer) : footer_(std::move(footer)) {}

  const std::vector<ParquetColumn>& columns() const override { return footer_->schema.columns; }
  std::shared_ptr<const ParquetType> TypeOf(int column) const override {
    return std::make_shared<StoredType>(*footer_->schema.nodes[column]);
  }
  const std::vector<ParquetRowGroup>& row_groups() const override { return footer_->groups; }
  uint64_t footer_bytes() const override {
    constexpr uint64_t kLengthAndMagicBytes = 8;
    return footer_->metadata->size() + kLengthAndMagicBytes;
  }

  uint64_t Footprint(const ParquetSelection& selection) const override {
    size_t leaves = 0;
    for (const int column : selection.columns) leaves += footer_->schema.leaves[column].size();
    return footer_->HeldBytes() + PageBytes(*footer_, selection) +
           RowGroupReader::Footprint(selection.columns.size(), leaves);
  }

  std::unique_ptr<ParquetRows> Read(const ParquetSelection& selection) const override {
    return std::make_unique<ParquetStream>(footer_, selection,
                                           ParquetStream::Position{.group = selection.first_group});
  }

 private:
  const std::shared_ptr<const ParquetFooter> footer_;
};

}  // namespace

void TesseraOpenParquet(const ParquetFile::Source* source,
                        absl::StatusOr<std::unique_ptr<ParquetFile>>* result) {
  const absl::StatusOr<std::shared_ptr<const ParquetFooter>> footer = ParquetFooter::Read(*source);
  if (footer.ok()) {
    *result = std::make_unique<ArrowParquetFile>(*footer);
  } else {
    *result = footer.status();
  }
}

}  // namespace tessera::engine
