// A row between the parser and the batch.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/data/row_fault.h"
#include "engine/io/typed_cell.h"
#include "kernels/formulas/host_device.h"

namespace tessera::engine {

// The start of a row's bytes. RowFormat locates what follows.
struct alignas(8) EncodedRow {
  uint32_t bytes;  // A multiple of 8.
  float label;
  float weight;
  uint32_t bag_keys;
  uint32_t note_bytes;
  bool is_bad;  // It has no features, and only holds a bad row's place.
};

// After the header: a key for each single table, the numbers, each bag's size, the bags' keys, their
// weights if the format has any, and a note of packed cells that travels with the row.
struct RowFormat {
  int single_tables = 0;
  int numbers = 0;
  int bag_tables = 0;
  uint32_t max_bag_keys = 0;
  uint32_t max_note_bytes = 0;
  // Whether every bag key has a weight, which multiplies its embedding and its wide weight. The ids of
  // ordinary bags then have the weight 1.
  bool has_bag_weights = false;

  size_t Bytes(size_t bag_keys, size_t note_bytes) const {
    const size_t weight_bytes = has_bag_weights ? RoundUp<size_t>(bag_keys * sizeof(float), 8) : 0;
    return BagWeightsOffset(bag_keys) + weight_bytes + RoundUp<size_t>(note_bytes, 8);
  }
  size_t MaxBytes() const { return Bytes(max_bag_keys, max_note_bytes); }
  bool HasOneSize() const { return max_bag_keys == 0 && max_note_bytes == 0; }

  static uint64_t* SingleKeys(EncodedRow& row) { return At<uint64_t>(row, sizeof(EncodedRow)); }
  float* Numbers(EncodedRow& row) const { return At<float>(row, NumbersOffset()); }
  uint32_t* BagSizes(EncodedRow& row) const {
    return At<uint32_t>(row, NumbersOffset() + numbers * sizeof(float));
  }
  uint64_t* BagKeys(EncodedRow& row) const { return At<uint64_t>(row, BagKeysOffset()); }
  // Requires: has_bag_weights. One for each of BagKeys().
  float* BagWeights(EncodedRow& row) const { return At<float>(row, BagWeightsOffset(row.bag_keys)); }
  char* Note(EncodedRow& row) const { return At<char>(row, Bytes(row.bag_keys, 0)); }

  // The place of BagWeights() depends on the row's final number of keys. So an encoder writes the weight of
  // key i to DraftBagWeights()[i], which no key can reach. It calls SettleBagWeights() once row.bag_keys is
  // final, and before it writes the note. Both need room for MaxBytes(); the first requires has_bag_weights.
  float* DraftBagWeights(EncodedRow& row) const { return At<float>(row, BagWeightsOffset(max_bag_keys)); }
  void SettleBagWeights(EncodedRow& row) const {
    if (has_bag_weights) std::memmove(BagWeights(row), DraftBagWeights(row), row.bag_keys * sizeof(float));
  }

 private:
  template <typename T>
  static T* At(EncodedRow& row, size_t offset) {
    return reinterpret_cast<T*>(reinterpret_cast<std::byte*>(&row) + offset);
  }
  size_t NumbersOffset() const { return sizeof(EncodedRow) + single_tables * sizeof(uint64_t); }
  size_t BagKeysOffset() const {
    return NumbersOffset() + RoundUp<size_t>((numbers + bag_tables) * sizeof(float), 8);
  }
  size_t BagWeightsOffset(size_t bag_keys) const { return BagKeysOffset() + bag_keys * sizeof(uint64_t); }
};

struct RowWriter {
  const RowFormat& format;
  EncodedRow& row;

  uint64_t* keys() const { return RowFormat::SingleKeys(row); }
  float* numbers() const { return format.Numbers(row); }
};

// Turns cells into an encoded row. Thread-safe. `row` has room for RowFormat::MaxBytes().
class RowEncoder {
 public:
  virtual ~RowEncoder() = default;
  virtual const RowFormat& format() const = 0;
  // `cells` has one for each column of the layout. Without a source's text, numbers are fastest as typed
  // cells.
  virtual std::optional<RowFault> Encode(int layout, Cells cells, CellSource source,
                                         EncodedRow& row) const = 0;
  // `cells` are whatever the bad row has.
  virtual void EncodeBad(int layout, Cells cells, EncodedRow& row) const = 0;
  // For the first few columns of the layout: the hash that may stand for its cells, or null.
  virtual std::vector<CellHash> HashesOf(int /*layout*/) const { return {}; }
};

}  // namespace tessera::engine
