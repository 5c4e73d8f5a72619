// Times as programs and people write them. Abseil parses them, by a format that their shape suggests.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "absl/time/time.h"
#include "engine/io/typed_cell.h"

namespace tessera::engine {

enum class DayOrder : uint8_t { kUnknown, kDayFirst, kMonthFirst };

struct TimeShape {
  std::string format;                   // Empty if the text is no time, or if it is ambiguous.
  DayOrder shows = DayOrder::kUnknown;  // If only one order of its day and month is possible.
  bool is_ambiguous = false;
};

// Of text that is not a number. `order` is how the column writes a date whose year comes last.
TimeShape ShapeOfTime(std::string_view text, DayOrder order);

class TimeFormat {
 public:
  TimeFormat() = default;
  // As for strptime, or empty.
  explicit TimeFormat(const std::string& format);

  // By that format; failing that, as a Unix time, as digits such as 20240131, or by its shape. Without a
  // zone, it is in UTC.
  std::optional<absl::Time> Parse(Cell cell) const;
  bool IsAmbiguous(Cell cell) const {
    return cell.is_text() && ShapeOfTime(cell.text(), order_).is_ambiguous;
  }

 private:
  std::string format_;
  DayOrder order_ = DayOrder::kUnknown;
  bool is_all_digits_ = false;
};

// By the number's size, it counts seconds, or milli-, micro- or nanoseconds.
double UnixSeconds(double number);

// For a message about a date that is ambiguous.
inline constexpr const char* kDayOrderRemedy =
    "may have its day or its month first; give the format, as in `features.time_format=%d/%m/%Y` or "
    "`features.time_format=%m/%d/%Y`";

}  // namespace tessera::engine
