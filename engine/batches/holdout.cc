#include "engine/batches/holdout.h"

#include <algorithm>

#include "absl/time/time.h"
#include "engine/features/cell.h"
#include "kernels/formulas/keyed_random.h"

namespace tessera::engine {

bool Holdout::Holds(uint64_t file, uint64_t place, Cells cells, std::span<const int> grouping,
                    char delimiter) const {
  std::optional<uint64_t> group;
  for (const int cell : grouping) {
    const Cell value = cell >= 0 && cell < std::ssize(cells) ? cells[cell] : Cell();
    if (from) return TimeOf(value, delimiter) >= from;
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

std::optional<double> TimeOf(Cell cell, char delimiter) {
  double number = 0;
  if (ParseNumber(cell, delimiter, number) == NumberKind::kNumber) return number;
  const std::string_view written = cell.is_text() ? cell.text() : "";
  constexpr size_t kDate = std::string_view("2000-01-31").size();
  if (written.size() < kDate || (written[4] != '-' && written[4] != '/')) return std::nullopt;
  std::string text(written);
  std::ranges::replace(text, '/', '-');
  if (text.size() > kDate && text[kDate] == 'T') text[kDate] = ' ';
  for (const char* format : {"%Y-%m-%d %H:%M:%E*S", "%Y-%m-%d %H:%M:%E*S %Ez", "%Y-%m-%d", "%Y-%m-%d %H:%M",
                             "%Y-%m-%d %H:%M:%E*S UTC"}) {
    if (absl::Time time; absl::ParseTime(format, text, &time, nullptr))
      return absl::ToDoubleSeconds(time - absl::UnixEpoch());
  }
  return std::nullopt;
}

}  // namespace tessera::engine
