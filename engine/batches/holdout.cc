#include "engine/batches/holdout.h"

#include "engine/features/cell.h"
#include "kernels/formulas/keyed_random.h"

namespace tessera::engine {

bool Holdout::Holds(uint64_t file, uint64_t place, Cells cells, std::span<const int> grouping,
                    char delimiter) const {
  std::optional<uint64_t> group;
  for (const int cell : grouping) {
    const Cell value = cell >= 0 && cell < std::ssize(cells) ? cells[cell] : Cell();
    if (from) return TimeOf(value, delimiter, time_format) >= from;
    const std::optional<uint64_t> own = GroupOf(value, delimiter);
    if (own) group = group ? KeyedRandom(*group, *own) : own;
  }
  const uint64_t draw = group ? KeyedRandom(0, *group) : KeyedRandom(KeyedRandom(0, file), place);
  return static_cast<double>(draw) < share * 0x1p64;
}

std::optional<uint64_t> GroupOf(Cell cell, char delimiter) {
  if (double unused = 0; ParseNumber(cell, delimiter, unused) == NumberKind::kMissing) return std::nullopt;
  return HashCategory(Notation{delimiter}.CategoryOf(cell));
}

std::optional<double> TimeOf(Cell cell, char delimiter, const TimeFormat& format) {
  double number = 0;
  if (ParseNumber(cell, delimiter, number) == NumberKind::kNumber) return number;
  const std::optional<absl::Time> time = format.Parse(cell);
  return time ? std::optional(absl::ToDoubleSeconds(*time - absl::UnixEpoch())) : std::nullopt;
}

}  // namespace tessera::engine
