#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/features/time_text.h"

namespace tessera::engine {

// Splits the rows of some files in two. It takes no seed, so that jobs that are compared hold out the same
// rows. See Training.holdout_by in job.proto.
struct Holdout {
  enum class Side : uint8_t { kTrained, kHeld };

  static constexpr std::string_view kAllColumns = "*";

  double share = 0;
  Side side = Side::kTrained;        // The one that is read.
  std::vector<std::string> columns;  // Those that make a row's group.
  std::optional<double> from;
  TimeFormat time_format;

  // `grouping` has the places of `columns` among `cells`. A row without a group goes by where it stands, so
  // that equal rows fall on both sides as they do in new data. `place` is as in TextFile::counts_places.
  bool Holds(uint64_t file, uint64_t place, Cells cells, std::span<const int> grouping, char delimiter) const;
};

// The hash of a cell that names a group; nothing for a missing one.
std::optional<uint64_t> GroupOf(Cell cell, char delimiter);

// A number, or the seconds since 1970 of a date or a time that is text.
std::optional<double> TimeOf(Cell cell, char delimiter, const TimeFormat& format = TimeFormat());

}  // namespace tessera::engine
