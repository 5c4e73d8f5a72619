#include "engine/features/number_encoder.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "engine/features/cell.h"
#include "engine/features/short_numbers.h"

namespace tessera::engine {
namespace {

constexpr int kKnownLogs = 4096;

// Most numbers with a heavy tail are small counts.
const std::array<double, kKnownLogs>& KnownLogs() {
  static const auto kLogs = [] {
    std::array<double, kKnownLogs> logs{};
    for (int i = 0; i < kKnownLogs; ++i) logs[i] = SignedLog(i);
    return logs;
  }();
  return kLogs;
}

double LogOf(const std::array<double, kKnownLogs>& known, double value) {
  const int count = value > -1 && value < kKnownLogs ? static_cast<int>(value) : 0;
  return count == value ? known[count] : SignedLog(value);
}

// Without a branch, which could not be predicted.
float Either(bool is_first, float first, float second) {
  const uint32_t mask = -static_cast<uint32_t>(is_first);
  return std::bit_cast<float>((std::bit_cast<uint32_t>(first) & mask) |
                              (std::bit_cast<uint32_t>(second) & ~mask));
}

}  // namespace

// Without a branch on the value either.
uint64_t BinOf(const std::vector<double>& boundaries, double value) {
  if (boundaries.empty()) return 1;
  size_t first = 0;
  for (size_t count = boundaries.size(); count > 1; count -= count / 2) {
    first += static_cast<size_t>(boundaries[first + count / 2] <= value) * (count / 2);
  }
  return 1 + first + static_cast<size_t>(boundaries[first] <= value);
}

NumberEncoder::NumberEncoder(std::span<const ColumnFeature> columns, std::span<const int> cells,
                             char delimiter)
    : columns_(columns), delimiter_(delimiter) {
  for (int i = 0; i < std::ssize(columns); ++i) {
    const ColumnFeature& column = columns[i];
    if (column.kind != ColumnFeature::Kind::kNumber) continue;
    numbers_.push_back({column.scale, cells[i], column.number, i, column.scaled_missing});
    has_bins_ |= column.table >= 0;
  }
}

std::optional<int> NumberEncoder::Encode(std::span<const std::string_view> cells, std::string_view text,
                                         float* numbers, uint64_t* keys) const {
  constexpr int kGroup = 8 * kShortNumbersAtOnce;
  const std::array<double, kKnownLogs>& logs = KnownLogs();
  std::array<uint64_t, kGroup> bytes;
  std::array<uint64_t, kGroup> lengths;
  std::array<double, kGroup> values;
  for (std::span<const Number> left = numbers_; !left.empty();) {
    const int count = static_cast<int>(std::min<size_t>(kGroup, left.size()));
    const int padded = RoundUp(count, kShortNumbersAtOnce);
    std::fill_n(&bytes[padded - kShortNumbersAtOnce], kShortNumbersAtOnce, 0);
    std::fill_n(&lengths[padded - kShortNumbersAtOnce], kShortNumbersAtOnce, 0);
    for (int i = 0; i < count; ++i) LoadShortNumber(cells[left[i].cell], text, bytes[i], lengths[i]);
    ParseShortNumbers(bytes.data(), lengths.data(), padded, values.data());
    for (int i = 0; i < count; ++i) {
      const Number& number = left[i];
      if (std::isnan(values[i])) [[unlikely]] {
        const NumberKind kind = ParseMeasure(cells[number.cell], delimiter_, values[i]);
        if (kind == NumberKind::kInvalid) return number.column;
        if (kind == NumberKind::kMissing) values[i] = static_cast<double>(lengths[i] = 0);
      }
      const float scaled = number.scale.Standardize(number.scale.log ? LogOf(logs, values[i]) : values[i]);
      numbers[number.number] = Either(lengths[i] == 0, number.scaled_missing, scaled);
    }
    for (int i = 0; has_bins_ && i < count; ++i) {
      const ColumnFeature& column = columns_[left[i].column];
      if (column.table >= 0)
        keys[column.table] = lengths[i] == 0 ? 0 : BinOf(column.bin_boundaries, values[i]);
    }
    left = left.subspan(count);
  }
  return std::nullopt;
}

}  // namespace tessera::engine
