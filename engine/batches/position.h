// Places in the order in which rows are read. None depends on the threads or the ranks.
#pragma once

#include <compare>
#include <cstdint>
#include <tuple>

namespace tessera::engine {

// Tells a block from all others of its source, alike in every epoch.
struct BlockName {
  uint32_t part = 0;  // A file that is read at random, or a piece of a stream.
  uint64_t index = 0;

  auto operator<=>(const BlockName&) const = default;
};

// A block's place in an epoch. Its reader works it out alone, and the ranks merge their blocks by it.
struct Turn {
  static constexpr uint64_t kEpoch = uint64_t{1} << 62;

  uint64_t when = 0;  // From 0 to kEpoch, which stands for the end.
  BlockName name;

  bool ends_epoch() const { return when >= kEpoch; }
  double progress() const { return static_cast<double>(when) / kEpoch; }
  bool operator==(const Turn&) const = default;
  // Streams that are equally far take a block each in turn.
  auto operator<=>(const Turn& other) const {
    return std::tie(when, name.index, name.part) <=> std::tie(other.when, other.name.index, other.name.part);
  }
};

// A place in a RowStream. DataPosition in checkpoint.proto describes the fields.
struct Position {
  int64_t epoch = 0;
  Turn turn;
  uint32_t chunk = 0;
  int64_t bad_rows = 0;
  uint64_t rows_used = 0;

  bool operator==(const Position&) const = default;
};

}  // namespace tessera::engine
