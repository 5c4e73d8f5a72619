// FrameData::Hold.
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <mutex>

#include "engine/io/frame/array_cursor.h"
#include "engine/io/frame/frame_data.h"
#include "engine/io/frame/leaf_arrays.h"
#include "engine/memory/host.h"
#include "kernels/cpu/thread_pool.h"

namespace tessera::engine {
namespace {

// Hashes the buffers as they lie, which is several times as fast as reading their cells.
class BufferDigest {
 public:
  void Add(const ArrowArray& batch, const FrameLeaf& leaf) {
    const LeafArrays arrays(batch, leaf);
    auto [begin, end] = std::pair(arrays.ItemsOf(0).first, arrays.ItemsOf(batch.length - 1).second);
    if (leaf.list != FrameLeaf::List::kNone) {
      AddNulls(arrays.outer, 0, batch.length);
      for (int64_t row = 0; row < batch.length; ++row) {
        const auto [first, last] = arrays.ItemsOf(row);
        digest_ = XXH3_64bits_withSeed(&first, sizeof(first), digest_ + last);
        begin = std::min(begin, first);  // Views may lie in any order.
        end = std::max(end, last);
      }
    }
    AddValues(arrays.inner, leaf.indices.value_or(leaf.storage), begin, end);
    if (leaf.indices) AddValues(arrays.values, leaf.storage, 0, arrays.values.array->length);
  }
  uint64_t value() const { return digest_; }

 private:
  // Batches may share a dictionary or long texts, which are then read once.
  void AddBytes(const void* buffer, int64_t begin, int64_t end) {
    if (begin >= end) return;
    const char* const first = static_cast<const char*>(buffer) + begin;
    const auto [known, is_new] = hashes_.try_emplace({first, end - begin});
    if (is_new) known->second = XXH3_64bits(first, end - begin);
    digest_ = XXH3_64bits_withSeed(&known->second, sizeof(uint64_t), digest_);
  }
  void AddBits(const void* bits, int64_t begin, int64_t end) { AddBytes(bits, begin / 8, (end + 7) / 8); }
  void AddNulls(const NestedArray& array, int64_t begin, int64_t end) {
    for (const auto [bits, shift] : array.bitmaps) AddBits(bits, begin + shift, end + shift);
  }
  void AddValues(const NestedArray& values, Storage storage, int64_t begin, int64_t end) {
    if (storage.kind == Storage::Kind::kNull || begin >= end) return;
    AddNulls(values, begin, end);
    const std::span buffers(values.array->buffers, values.array->n_buffers);
    begin += values.shift;
    end += values.shift;
    if (storage.kind == Storage::Kind::kBoolean) return AddBits(buffers[1], begin, end);
    AddBytes(buffers[1], begin * storage.width, end * storage.width);
    if (storage.kind == Storage::Kind::kText)
      AddBytes(buffers[2], OffsetAt(buffers[1], storage.width, begin),
               OffsetAt(buffers[1], storage.width, end));
    for (int64_t i = 2; storage.kind == Storage::Kind::kView && i + 1 < std::ssize(buffers); ++i)
      AddBytes(buffers[i], 0, ValueAt<int64_t>(buffers.back(), i - 2));
  }

  uint64_t digest_ = 0;
  std::map<std::pair<const char*, int64_t>, uint64_t> hashes_;
};

class HeldFrame final : public FrameData {
 public:
  HeldFrame(FrameSchema schema, std::vector<Owned<ArrowArray>> batches)
      : FrameData(std::move(schema)), batches_(std::move(batches)) {
    for (const ArrowArray& batch : batches_) first_rows_.push_back(first_rows_.back() + batch.length);
    SetRows(first_rows_.back());
  }

  uint64_t Digest() const override {
    std::call_once(is_digested_, [&] {
      for (const ParquetColumn& column : columns())
        digest_ = XXH3_64bits_withSeed(column.name.data(), column.name.size(), digest_);
      std::vector<uint64_t> of_leaves(schema().leaves.size());
      constexpr int kMostThreads = 8;  // Memory gives no more.
      ThreadPool pool(std::min(AvailableCores(), kMostThreads));
      pool.ParallelFor(std::ssize(of_leaves), [&](int64_t leaf) {
        BufferDigest own;
        for (const ArrowArray& batch : batches_) own.Add(batch, schema().leaves[leaf]);
        of_leaves[leaf] = own.value();
      });
      digest_ = XXH3_64bits_withSeed(of_leaves.data(), of_leaves.size() * sizeof(uint64_t), digest_);
    });
    return digest_;
  }

 private:
  std::unique_ptr<ColumnCursor> OpenCursor(int leaf, const Reading& reading) const override {
    const size_t batch = std::ranges::upper_bound(first_rows_, reading.row) - first_rows_.begin() - 1;
    const FrameLeaf& own = schema().leaves[leaf];
    return OpenArrayCursor(own, own.levels(), std::span(batches_).subspan(batch),
                           reading.row - first_rows_[batch], reading.end_row - reading.row, reading.batch,
                           reading.hash);
  }
  uint64_t CursorBytes(int leaf) const override {
    return schema().leaves[leaf].indices
               ? std::min<uint64_t>(kMostHashedEntries, rows()) * (sizeof(uint64_t) + 1)
               : 0;
  }

  const std::vector<Owned<ArrowArray>> batches_;
  std::vector<uint64_t> first_rows_ = {0};
  mutable std::once_flag is_digested_;
  mutable uint64_t digest_ = 0;
};

}  // namespace

absl::StatusOr<std::shared_ptr<const FrameData>> FrameData::Hold(ArrowArrayStream& stream) {
  BatchStream source(stream);
  TESSERA_ASSIGN_OR_RETURN(FrameSchema schema, source.ReadSchema());
  std::vector<Owned<ArrowArray>> batches;
  while (true) {
    TESSERA_ASSIGN_OR_RETURN(std::optional<Owned<ArrowArray>> batch, source.Next());
    if (!batch) return std::make_shared<HeldFrame>(std::move(schema), std::move(batches));
    batches.push_back(*std::move(batch));
  }
}

}  // namespace tessera::engine
