// Where one batch holds a leaf's nulls, lists and values.
#pragma once

#include <cstring>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/io/frame/arrow_schema.h"

namespace tessera::engine {

// Buffers need not be aligned.
template <typename T>
T ValueAt(const void* buffer, int64_t index) {
  T value;
  std::memcpy(&value, static_cast<const char*>(buffer) + index * sizeof(T), sizeof(T));
  return value;
}
inline bool BitAt(const void* buffer, int64_t index) {
  return (ValueAt<uint8_t>(buffer, index >> 3) >> (index & 7) & 1) != 0;
}
inline int64_t OffsetAt(const void* buffer, int width, int64_t index) {
  return width == 4 ? ValueAt<int32_t>(buffer, index) : ValueAt<int64_t>(buffer, index);
}

// Calls `use` with a zero of the integer type that `storage` names. Words are signed, and Meaning knows
// better.
template <typename Use>
void WithInteger(Storage storage, const Use& use) {
  const bool is_signed = storage.kind == Storage::Kind::kSigned;
  if (storage.width == 1) return is_signed ? use(int8_t{}) : use(uint8_t{});
  if (storage.width == 2) return is_signed ? use(int16_t{}) : use(uint16_t{});
  if (storage.width == 4) return is_signed ? use(int32_t{}) : use(uint32_t{});
  use(int64_t{});
}

// An array below structs, any of which may be null.
struct NestedArray {
  struct Bitmap {
    const void* bits;
    int64_t shift;
  };

  NestedArray(const ArrowArray& top, std::span<const int> path) {
    Enter(top);
    for (const int child : path) Enter(*array->children[child]);
  }
  // Here an index counts the items of the top array.
  bool IsValid(int64_t index) const {
    return std::ranges::all_of(bitmaps, [&](Bitmap each) { return BitAt(each.bits, index + each.shift); });
  }

  const ArrowArray* array = nullptr;
  int64_t shift = 0;  // From such an index to one in the array's buffers.
  std::vector<Bitmap> bitmaps;

 private:
  void Enter(const ArrowArray& next) {
    array = &next;
    shift += next.offset;
    if (next.null_count != 0 && next.n_buffers > 0 && next.buffers[0] != nullptr)
      bitmaps.push_back({next.buffers[0], shift});
  }
};

struct LeafArrays {
  LeafArrays(const ArrowArray& batch, const FrameLeaf& its_leaf)
      : leaf(its_leaf),
        outer(batch, leaf.path),
        inner(leaf.list == FrameLeaf::List::kNone ? outer
                                                  : NestedArray(*outer.array->children[0], leaf.inner_path)),
        values(leaf.indices ? NestedArray(*inner.array->dictionary, {}) : inner) {}

  // The items of a row's list, as indices for `inner`. Without lists, that is the row itself.
  std::pair<int64_t, int64_t> ItemsOf(int64_t row) const {
    const int64_t at = row + outer.shift;
    const auto offset = [&](int buffer, int64_t index) {
      return OffsetAt(outer.array->buffers[buffer], leaf.list_width, index);
    };
    switch (leaf.list) {
      case FrameLeaf::List::kOffsets:
        return {offset(1, at), offset(1, at + 1)};
      case FrameLeaf::List::kViews:
        return {offset(1, at), offset(1, at) + offset(2, at)};
      case FrameLeaf::List::kFixed:
        return {at * leaf.list_width, (at + 1) * leaf.list_width};
      default:
        return {row, row + 1};
    }
  }

  const FrameLeaf& leaf;
  const NestedArray outer;   // At the end of the leaf's path.
  const NestedArray inner;   // The values, or their indices in a dictionary.
  const NestedArray values;  // The values, or the dictionary.
};

}  // namespace tessera::engine
