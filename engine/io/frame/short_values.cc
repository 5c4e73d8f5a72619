#include "engine/io/frame/short_values.h"

#include <array>
#include <cmath>

#include "kernels/cpu/prefetch.h"

namespace tessera::engine {
namespace {

using Kind = Storage::Kind;
using Words = ColumnCursor::Words;
// For each row, -1 if it has a value and otherwise 0.
using Presence = std::array<int8_t, ColumnCursor::kLargestBatch + 8>;

constexpr uint64_t kOnes = ~uint64_t{0} / 255;

void FindPresence(const NestedArray& array, int64_t first, size_t count, Presence& presence) {
  presence.fill(-1);
  for (const auto [bits, shift] : array.bitmaps) {
    const int64_t start = first + shift;
    const int64_t last_byte = (start + static_cast<int64_t>(count) - 1) / 8;
    for (int64_t i = 0, at = start / 8; std::cmp_less(i, count); i += 8, ++at) {
      const uint64_t pair = ValueAt<uint8_t>(bits, at) | ValueAt<uint8_t>(bits, std::min(at + 1, last_byte))
                                                             << 8;
      const uint64_t spread = (pair >> start % 8 & 0xff) * kOnes & 0x8040201008040201;  // A bit in each byte.
      const uint64_t kept =
          ((spread + 0x7f * kOnes) >> 7 & kOnes) * 0xff & ValueAt<uint64_t>(&presence[i], 0);
      std::memcpy(&presence[i], &kept, sizeof(kept));
    }
  }
}

// A job reads more columns side by side than the processor follows by itself.
[[gnu::always_inline]] inline void Fetch(const char* bytes, int64_t count) {
  cpu::Prefetch<cpu::Cache::kSecondLevel>(bytes, count);
}

// `text_at` gives a row's size and a word that starts with its text.
template <typename TextAt>
bool PutTexts(const Presence& presence, Words out, const TextAt& text_at) {
  static constexpr auto kMasks = [] {
    std::array<uint64_t, 16> masks{};
    for (size_t size = 1; size < masks.size(); ++size) masks[size] = masks[size - 1] << 8 | 0xff;
    return masks;
  }();
  uint64_t marks = 0;
  uint64_t longest = 0;
  for (size_t i = 0; i < out.count; ++i) {
    auto [size, word] = text_at(i);
    size &= int64_t{presence[i]};
    const uint64_t mask = kMasks[size % kMasks.size()];
    marks |= MarksOf(word) & mask;
    longest = std::max(longest, size);
    out.Put(i, word & mask, size, size);
  }
  return marks == 0 && longest <= CellTile::kMostInWord;
}

template <typename Offset, typename PlaceAt>
bool ReadTexts(const ArrowArray& array, const Presence& presence, Words out, const PlaceAt& place_at) {
  const void* const offsets = array.buffers[1];
  const auto* const bytes = static_cast<const char*>(array.buffers[2]);
  const int64_t end = ValueAt<Offset>(offsets, array.offset + array.length);
  return PutTexts(presence, out, [=](size_t i) {
    const int64_t begin = ValueAt<Offset>(offsets, place_at(i));
    const uint64_t size = ValueAt<Offset>(offsets, place_at(i) + 1) - begin;
    return std::pair(size, begin + 8 <= end ? ValueAt<uint64_t>(bytes + begin, 0)
                                            : WordOf({bytes + begin, static_cast<size_t>(end - begin)}));
  });
}

template <typename Number, typename PlaceAt>
bool ReadWholeNumbers(const void* numbers, const Presence& presence, Words out, const PlaceAt& place_at) {
  bool are_whole = true;  // NOLINT(misc-const-correctness): only doubles change it.
  for (size_t i = 0; i < out.count; ++i) {
    const int64_t kept = presence[i];  // NOLINT(bugprone-signed-char-misuse)
    auto value = ValueAt<Number>(numbers, place_at(i));
    if constexpr (std::floating_point<Number>) {  // pandas holds integers with gaps so.
      value = std::bit_cast<double>(std::bit_cast<int64_t>(value) & kept);
      if (!(std::abs(value) < 1e15)) return false;
      const auto whole = static_cast<double>(static_cast<int64_t>(value));
      are_whole &= std::bit_cast<int64_t>(value) == std::bit_cast<int64_t>(whole);  // -0 is not.
    }
    const Cell cell = Cell::OfInteger(static_cast<int64_t>(value));
    out.Put(i, cell.bits() & kept, CellTile::kInteger & kept, cell.TextSize() & kept);
  }
  return are_whole;
}

template <typename PlaceAt>
bool ReadAt(const ArrowArray& array, Storage storage, const Presence& presence, Words out,
            const PlaceAt& place_at) {
  const auto* const data = static_cast<const char*>(array.buffers[1]);
  switch (storage.kind) {
    case Kind::kText:
      return storage.width == 4 ? ReadTexts<int32_t>(array, presence, out, place_at)
                                : ReadTexts<int64_t>(array, presence, out, place_at);
    case Kind::kView:
      return PutTexts(presence, out, [=](size_t i) {
        const char* const view = data + 16 * place_at(i);
        return std::pair(uint64_t{ValueAt<uint32_t>(view, 0)}, ValueAt<uint64_t>(view + 4, 0));
      });
    case Kind::kFloat:
      return storage.width == 8 && ReadWholeNumbers<double>(data, presence, out, place_at);
    default:
      bool is_read = false;
      WithInteger(storage, [&]<typename Integer>(Integer) {
        is_read = ReadWholeNumbers<Integer>(data, presence, out, place_at);
      });
      return is_read;
  }
}

}  // namespace

bool ReadShortValues(const LeafArrays& arrays, int64_t first, Words words) {
  const FrameLeaf& leaf = arrays.leaf;
  const Storage storage = leaf.storage;
  constexpr std::array kKinds = {Kind::kText, Kind::kView, Kind::kFloat, Kind::kSigned, Kind::kUnsigned};
  if (leaf.meaning.kind != Meaning::Kind::kPlain || std::ranges::count(kKinds, storage.kind) == 0)
    return false;
  Presence presence;
  FindPresence(arrays.inner, first, words.count, presence);
  const ArrowArray& array = *arrays.values.array;
  const auto* const data = static_cast<const char*>(array.buffers[1]);
  const auto count = static_cast<int64_t>(words.count);
  first += arrays.inner.shift;
  if (!leaf.indices) {
    Fetch(data + first * storage.width, count * storage.width);
    if (storage.kind == Kind::kText) {
      const int64_t begin = OffsetAt(data, storage.width, first);
      const int64_t size = OffsetAt(data, storage.width, first + count) - begin;
      if (size > 8 * count) return false;
      if (size > 0) Fetch(static_cast<const char*>(array.buffers[2]) + begin, size);
    }
    return ReadAt(array, storage, presence, words, [first](size_t i) { return first + i; });
  }

  if (!arrays.values.bitmaps.empty() || array.length == 0) return false;
  std::array<int64_t, ColumnCursor::kLargestBatch> places;
  uint64_t largest = 0;
  WithInteger(*leaf.indices, [&, indices = arrays.inner.array->buffers[1]]<typename Index>(Index) {
    for (int64_t i = 0; i < count; ++i) {
      const uint64_t index = int64_t{ValueAt<Index>(indices, first + i)} & int64_t{presence[i]};
      largest = std::max(largest, index);
      places[i] = static_cast<int64_t>(index + array.offset);
    }
  });
  if (std::cmp_greater_equal(largest, array.length)) return false;
  // A large dictionary is mostly out of cache.
  for (int64_t i = 0; i < count; ++i) Fetch(data + places[i] * storage.width, 1);
  for (int64_t i = 0; storage.kind == Kind::kText && i < count; ++i)
    Fetch(static_cast<const char*>(array.buffers[2]) + OffsetAt(data, storage.width, places[i]), 1);
  return ReadAt(array, storage, presence, words, [&](size_t i) { return places[i]; });
}

}  // namespace tessera::engine
