// FrameData::Spool.
//
// The file has a page for each leaf of each chunk of rows. A chunk starts with the offsets of its pages and
// of their end. An entry is a byte with its levels and then, if it has one, its packed value.
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <array>
#include <stdexcept>

#include "engine/io/frame/array_cursor.h"
#include "engine/io/frame/frame_data.h"
#include "engine/io/pipe.h"

namespace tessera::engine {
namespace {

constexpr uint64_t kRowsPerChunk = 1024;
constexpr int kRepeats = 4;  // Beside the definition level.

class PageCursor final : public ColumnCursor {
 public:
  PageCursor(const LocalFile& file, std::span<const uint64_t> chunks, int leaf, Levels levels, size_t batch)
      : ColumnCursor(batch, levels), file_(file), chunks_(chunks), leaf_(leaf) {}

 private:
  void Decode(size_t most) override {
    if (rest_.empty() && !chunks_.empty()) ReadPage();
    std::array<Cell, kLargestBatch> values;
    size_t count = 0;
    size_t entries = 0;
    for (; entries < most && !rest_.empty(); ++entries) {
      const auto levels = static_cast<uint8_t>(rest_.front());
      rest_.remove_prefix(1);
      if (is_list()) repetitions_[entries] = levels / kRepeats;
      definitions_[entries] = levels % kRepeats;
      if (levels % kRepeats == FrameLeaf::kValue) values[count++] = Cell::Unpack(rest_);
    }
    Take(entries, std::span<const Cell>(values.data(), count), std::identity());
  }

  void ReadPage() {
    std::array<uint64_t, 2> ends{};
    absl::Status status =
        file_.Read(chunks_[0] + leaf_ * sizeof(uint64_t), std::as_writable_bytes(std::span(ends)));
    page_.resize(status.ok() ? ends[1] - ends[0] : 0);
    status.Update(file_.Read(ends[0], std::as_writable_bytes(std::span(page_))));
    if (!status.ok()) throw std::runtime_error(std::string(status.message()));
    chunks_ = chunks_.subspan(1);
    rest_ = page_;
  }

  const LocalFile& file_;
  std::span<const uint64_t> chunks_;  // Those to come.
  const int leaf_;
  std::string page_;
  std::string_view rest_;
};

class SpooledFrame final : public FrameData {
 public:
  SpooledFrame(FrameSchema its_schema, std::shared_ptr<LocalFile> file)
      : FrameData(std::move(its_schema)), file_(std::move(file)), largest_pages_(schema().leaves.size()) {}

  absl::Status Fill(BatchStream& source) {
    std::vector<std::string> pages(schema().leaves.size());
    uint64_t rows = 0;
    while (true) {
      TESSERA_ASSIGN_OR_RETURN(const std::optional<Owned<ArrowArray>> batch, source.Next());
      if (!batch) break;
      for (int64_t row = 0; row < batch->length;) {
        const int64_t more = std::min<int64_t>(batch->length - row, kRowsPerChunk - rows % kRowsPerChunk);
        for (size_t leaf = 0; leaf < pages.size(); ++leaf)
          AddRows(*batch, row, more, schema().leaves[leaf], pages[leaf]);
        row += more;
        rows += more;
        if (rows % kRowsPerChunk == 0) TESSERA_RETURN_IF_ERROR(WriteChunk(pages));
      }
    }
    SetRows(rows);
    for (const ParquetColumn& column : columns()) AddToDigest(column.name);
    return rows % kRowsPerChunk == 0 ? absl::OkStatus() : WriteChunk(pages);
  }

  uint64_t Digest() const override { return digest_; }

 private:
  static void AddRows(const Owned<ArrowArray>& batch, int64_t first, int64_t rows, const FrameLeaf& leaf,
                      std::string& page) {
    ColumnCursor::Levels levels = leaf.levels();
    levels.is_list = true;  // So that it gives cells.
    const auto cursor = OpenArrayCursor(leaf, levels, {&batch, 1}, first, rows,
                                        std::min<size_t>(rows + 16, ColumnCursor::kLargestBatch), nullptr);
    for (int64_t row = 0; row < rows; ++row) {
      int repeats = 0;
      cursor->TakeEntries([&](int level, Cell value) {
        page += static_cast<char>(level + std::exchange(repeats, kRepeats));
        if (level == FrameLeaf::kValue) value.AppendPacked(page);
        return true;
      });
    }
  }

  void AddToDigest(std::string_view bytes) {
    digest_ = XXH3_64bits_withSeed(bytes.data(), bytes.size(), digest_);
  }

  absl::Status WriteChunk(std::span<std::string> pages) {
    const uint64_t start = chunks_.emplace_back(size_);
    std::vector<uint64_t> offsets = {start + (pages.size() + 1) * sizeof(uint64_t)};
    std::string all;
    for (size_t leaf = 0; leaf < pages.size(); ++leaf) {
      offsets.push_back(offsets.back() + pages[leaf].size());
      largest_pages_[leaf] = std::max<uint64_t>(largest_pages_[leaf], pages[leaf].size());
      all += pages[leaf];
      pages[leaf].clear();
    }
    AddToDigest(all);
    size_ = offsets.back();
    TESSERA_RETURN_IF_ERROR(file_->Write(start, std::as_bytes(std::span(offsets))));
    TESSERA_RETURN_IF_ERROR(file_->Write(offsets[0], std::as_bytes(std::span(all))));
    return size_ / kSyncCopiesEvery > start / kSyncCopiesEvery ? file_->Sync() : absl::OkStatus();
  }

  std::unique_ptr<ColumnCursor> OpenCursor(int leaf, const Reading& reading) const override {
    auto cursor =
        std::make_unique<PageCursor>(*file_, std::span(chunks_).subspan(reading.row / kRowsPerChunk), leaf,
                                     schema().leaves[leaf].levels(), reading.batch);
    cursor->Skip(reading.row % kRowsPerChunk);
    return cursor;
  }
  // A string that grows may double.
  uint64_t CursorBytes(int leaf) const override { return 2 * largest_pages_[leaf]; }

  const std::shared_ptr<LocalFile> file_;
  uint64_t size_ = 0;
  std::vector<uint64_t> chunks_;  // Their offsets.
  std::vector<uint64_t> largest_pages_;
  uint64_t digest_ = 0;
};

}  // namespace

absl::StatusOr<std::shared_ptr<const FrameData>> FrameData::Spool(ArrowArrayStream& stream,
                                                                  const std::string& directory) {
  BatchStream source(stream);
  TESSERA_ASSIGN_OR_RETURN(FrameSchema schema, source.ReadSchema());
  TESSERA_ASSIGN_OR_RETURN(std::shared_ptr<LocalFile> file, CreatePipeCopy(directory, "the stream"));
  auto frame = std::make_shared<SpooledFrame>(std::move(schema), std::move(file));
  TESSERA_RETURN_IF_ERROR(frame->Fill(source));
  return frame;
}

}  // namespace tessera::engine
