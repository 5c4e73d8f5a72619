#include "engine/io/frame/array_cursor.h"

#include <array>
#include <numeric>
#include <optional>
#include <stdexcept>

#include "engine/io/frame/short_values.h"

namespace tessera::engine {
namespace {

using Kind = Storage::Kind;

class ArrayCursor final : public ColumnCursor {
 public:
  ArrayCursor(const FrameLeaf& leaf, Levels levels, std::span<const Owned<ArrowArray>> batches,
              int64_t first_row, int64_t rows, size_t batch, CellHash hash)
      : ColumnCursor(batch, levels),
        leaf_(leaf),
        batches_(batches),
        row_(first_row),
        rows_left_(rows),
        hash_(levels.is_list ? nullptr : hash),
        meaning_(leaf.meaning) {}

 private:
  void Decode(size_t most) override {
    meaning_.Forget();
    if (rows_left_ == 0) return Take(0, std::span<const Cell>(), std::identity());
    if (row_ == batches_[0].length) {
      batches_ = batches_.subspan(1);
      row_ = 0;
      arrays_.reset();
    }
    if (!arrays_) EnterBatch();
    if (!is_list() && hashes_.empty() && TakeShortValues(most)) return;
    std::array<int64_t, kLargestBatch + 1> all;
    size_t count = 0;
    const size_t entries = leaf_.list == FrameLeaf::List::kNone ? FindValues(most, all.data(), count)
                                                                : FindItems(most, all.data(), count);
    std::span<int64_t> places(all.data(), count);  // Of the values, in their buffers.
    if (leaf_.indices) places = LookUp(entries, places);
    if (!hashes_.empty()) {
      std::array<int32_t, kLargestBatch> indices;
      std::ranges::transform(places, indices.begin(),
                             [shift = arrays_->values.shift](int64_t at) { return at - shift; });
      return TakeHashes(entries, {indices.data(), places.size()}, hashes_.data(), sizes_.data());
    }
    WithCells([&](const auto& cell_at) { Take(entries, std::span<const int64_t>(places), cell_at); });
  }

  void EnterBatch() {
    arrays_.emplace(batches_[0], leaf_);
    const ArrowArray& entries = *arrays_->values.array;
    if (hash_ == nullptr || !leaf_.indices || entries.n_buffers < 2) return;
    // Batches mostly share their dictionary.
    const std::tuple identity(entries.buffers[1], entries.buffers[entries.n_buffers - 1], entries.offset,
                              entries.length);
    if (std::exchange(dictionary_, identity) == identity) return;
    hashes_.resize(entries.length <= std::min(kMostHashedEntries, rows_left_) ? entries.length : 0);
    sizes_.resize(hashes_.size());
    WithCells([&](const auto& cell_at) {
      for (int64_t i = 0; i < std::ssize(hashes_); ++i, meaning_.Forget()) {
        if (arrays_->values.IsValid(i) &&
            !HashEntry(cell_at(i + entries.offset), hash_, hashes_[i], sizes_[i]))
          hashes_.clear();
      }
    });
  }

  int64_t RowsUpTo(size_t most) const {
    return std::min({static_cast<int64_t>(most), rows_left_, batches_[0].length - row_});
  }

  // After a failure it rests for some batches, since most columns that fail always do.
  bool TakeShortValues(size_t most) {
    constexpr int kRest = 32;
    if (--rest_ > 0) return false;
    const int64_t rows = RowsUpTo(most);
    const bool is_taken =
        TakeWords(rows, [&](Words words) { return ReadShortValues(*arrays_, row_, words); });
    rest_ = is_taken ? 0 : kRest;
    if (is_taken) row_ += rows, rows_left_ -= rows;
    return is_taken;
  }

  // These two fill in the levels, and return the entries.
  size_t FindValues(size_t most, int64_t* places, size_t& count) {
    const NestedArray& array = arrays_->inner;
    const int64_t rows = RowsUpTo(most);
    const int64_t first = std::exchange(row_, row_ + rows);
    rows_left_ -= rows;
    int16_t* const levels = definitions_.data();
    std::fill_n(levels, rows, FrameLeaf::kValue);
    if (array.bitmaps.empty()) {
      std::iota(places, places + rows, first + array.shift);
      return count = rows;
    }
    for (const auto [bits, shift] : array.bitmaps) {
      for (int64_t i = 0; i < rows; ++i) levels[i] *= static_cast<int>(BitAt(bits, first + shift + i));
    }
    int64_t* next = places;
    for (int64_t i = 0, at = first + array.shift; i < rows; ++i) {
      *next = at + i;
      next += static_cast<int>(levels[i] != 0);
    }
    count = next - places;
    return rows;
  }
  size_t FindItems(size_t most, int64_t* places, size_t& count) {
    size_t entries = 0;
    while (entries < most && rows_left_ > 0 && row_ < batches_[0].length) {
      const auto [begin, end] =
          arrays_->outer.IsValid(row_) ? arrays_->ItemsOf(row_) : std::pair<int64_t, int64_t>();
      if (begin >= end) {
        repetitions_[entries] = 0;
        definitions_[entries++] = 0;
      }
      for (; begin + item_ < end && entries < most; ++item_) {
        const bool is_valid = arrays_->inner.IsValid(begin + item_);
        repetitions_[entries] = item_ > 0 ? 1 : 0;
        definitions_[entries++] = is_valid ? FrameLeaf::kValue : FrameLeaf::kNullInList;
        if (is_valid) places[count++] = begin + item_ + arrays_->inner.shift;
      }
      if (begin + item_ < end) break;
      item_ = 0;
      ++row_;
      --rows_left_;
    }
    return entries;
  }

  // Replaces the places of indices by those of their entries, and drops those whose entry is null.
  std::span<int64_t> LookUp(size_t entries, std::span<int64_t> places) {
    const NestedArray& dictionary = arrays_->values;
    uint64_t largest = 0;
    WithInteger(*leaf_.indices, [&, indices = arrays_->inner.array->buffers[1],
                                 shift = dictionary.shift]<typename Index>(Index) {
      for (int64_t& place : places) {
        const int64_t index = ValueAt<Index>(indices, place);  // NOLINT(bugprone-signed-char-misuse)
        largest = std::max<uint64_t>(largest, index);
        place = index + shift;
      }
    });
    if (!places.empty() && std::cmp_greater_equal(largest, dictionary.array->length))
      throw std::runtime_error("an index lies beyond the dictionary");
    if (dictionary.bitmaps.empty()) return places;
    size_t kept = 0;
    for (size_t entry = 0, value = 0; entry < entries; ++entry) {
      if (definitions_[entry] != FrameLeaf::kValue) continue;
      if (const int64_t place = places[value++]; dictionary.IsValid(place - dictionary.shift)) {
        places[kept++] = place;
      } else {
        definitions_[entry] = leaf_.list == FrameLeaf::List::kNone ? 0 : FrameLeaf::kNullInList;
      }
    }
    return places.first(kept);
  }

  // Calls `use` with a function from a place in the buffers to its cell.
  template <typename Use>
  void WithCells(const Use& use) {
    const Storage storage = leaf_.storage;
    if (storage.kind == Kind::kNull) return use([](int64_t) { return Cell(); });
    const void* const* const buffers = arrays_->values.array->buffers;
    const auto* const data = static_cast<const char*>(buffers[1]);
    const auto use_numbers = [&]<typename Number>(Number) {
      using Wide = std::conditional_t<std::integral<Number>, int64_t, Number>;
      use([this, data](int64_t at) { return meaning_.CellOf(Wide{ValueAt<Number>(data, at)}); });
    };
    const auto use_texts = [&]<typename Offset>(Offset) {
      use([data, bytes = static_cast<const char*>(buffers[2])](int64_t at) -> Cell {
        const auto begin = ValueAt<Offset>(data, at);
        return std::string_view(bytes + begin, ValueAt<Offset>(data, at + 1) - begin);
      });
    };
    switch (storage.kind) {
      case Kind::kBoolean:
        return use([data](int64_t at) { return Meaning::CellOf(BitAt(data, at)); });
      case Kind::kFloat:
        return storage.width == 4 ? use_numbers(float{}) : use_numbers(double{});
      case Kind::kDateInMillis:
        return use(
            [this, data](int64_t at) { return meaning_.CellOf(ValueAt<int64_t>(data, at) / 86'400'000); });
      case Kind::kFixed:
        return use([&](int64_t at) {
          return OfFixed({data + at * storage.width, static_cast<size_t>(storage.width)});
        });
      case Kind::kText:
        return storage.width == 4 ? use_texts(int32_t{}) : use_texts(int64_t{});
      case Kind::kView:
        return use([buffers, data](int64_t at) { return OfView(data + 16 * at, buffers + 2); });
      default:
        return WithInteger(storage, use_numbers);
    }
  }

  Cell OfFixed(std::string_view bytes) {
    if (meaning_.kind() != Meaning::Kind::kDecimal) return meaning_.CellOf(bytes);
    return meaning_.CellOf(std::string_view(std::string(bytes.rbegin(), bytes.rend())));
  }
  // A size, and then the text if it is short; or else four bytes of it, a buffer and an offset.
  static Cell OfView(const char* view, const void* const* buffers) {
    constexpr uint32_t kLongestInView = 12;
    const auto size = ValueAt<uint32_t>(view, 0);
    if (size <= kLongestInView) return std::string_view(view + sizeof(size), size);
    return std::string_view(
        static_cast<const char*>(buffers[ValueAt<int32_t>(view, 2)]) + ValueAt<int32_t>(view, 3), size);
  }

  const FrameLeaf& leaf_;
  std::span<const Owned<ArrowArray>> batches_;  // From the current one on.
  std::optional<LeafArrays> arrays_;
  int64_t row_;       // In that batch.
  int64_t item_ = 0;  // In that row's list.
  int64_t rows_left_;
  int rest_ = 0;
  const CellHash hash_;
  Meaning meaning_;
  std::tuple<const void*, const void*, int64_t, int64_t> dictionary_;
  std::vector<uint64_t> hashes_;  // Of its entries, if they all have one.
  std::vector<uint8_t> sizes_;
};

}  // namespace

std::unique_ptr<ColumnCursor> OpenArrayCursor(const FrameLeaf& leaf, ColumnCursor::Levels levels,
                                              std::span<const Owned<ArrowArray>> batches, int64_t first_row,
                                              int64_t rows, size_t batch, CellHash hash) {
  return std::make_unique<ArrayCursor>(leaf, levels, batches, first_row, rows, batch, hash);
}

}  // namespace tessera::engine
