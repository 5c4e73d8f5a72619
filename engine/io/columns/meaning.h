// What stored values stand for, by the rules in parquet.h.
#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>

#include "engine/io/typed_cell.h"

namespace tessera::engine {

class Meaning {
 public:
  enum class Kind : uint8_t { kPlain, kUnsigned, kHalf, kDecimal, kDate, kTime, kTimestamp, kUuid };
  struct Type {
    Kind kind = Kind::kPlain;
    int scale = 0;           // Of decimals.
    int64_t per_second = 1;  // Of times: a power of ten.
  };

  explicit Meaning(Type type) : type_(type) {}

  Kind kind() const { return type_.kind; }
  // Cells are valid until this is called.
  void Forget() { texts_.clear(); }
  Cell Keep(std::string text) { return texts_.emplace_back(std::move(text)); }

  static Cell CellOf(bool value) { return value ? "true" : "false"; }
  static Cell CellOf(float value) { return Cell::OfReal(value); }
  static Cell CellOf(double value) { return Cell::OfReal(value); }
  Cell CellOf(int64_t value) { return kind() == Kind::kPlain ? Cell::OfInteger(value) : Convert(value); }
  // A decimal's bytes are in big-endian order.
  Cell CellOf(std::string_view bytes) { return kind() == Kind::kPlain ? bytes : Convert(bytes); }
  Cell OfTimestamp(int64_t days_since_1970, int64_t ticks, int64_t per_second);

 private:
  Cell Convert(int64_t value);
  Cell Convert(std::string_view bytes);

  Type type_;
  std::deque<std::string> texts_;
};

}  // namespace tessera::engine
