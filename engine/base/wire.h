// Small values as bytes, for ranks that run the same build.
#pragma once

#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "absl/status/status.h"
#include "engine/base/reason.h"

namespace tessera::engine {

class WireWriter {
 public:
  template <typename T>
  WireWriter& Value(const T& value) {
    static_assert(std::is_trivially_copyable_v<T>);
    bytes_.append(reinterpret_cast<const char*>(&value), sizeof(T));
    return *this;
  }
  template <typename T>
  WireWriter& List(std::span<const T> values) {
    static_assert(std::is_trivially_copyable_v<T>);
    Value<uint64_t>(values.size());
    bytes_.append(reinterpret_cast<const char*>(values.data()), values.size_bytes());
    return *this;
  }
  WireWriter& Text(std::string_view text) { return List<char>(text); }
  WireWriter& Status(const absl::Status& status) {
    return Value(status.code())
        .Value(ReasonOf(status))
        .Text({status.message().data(), status.message().size()});
  }

  const std::string& bytes() const { return bytes_; }

 private:
  std::string bytes_;
};

// Reads what a WireWriter wrote, in the same order. Beyond the end, values are zero and lists are empty.
class WireReader {
 public:
  explicit WireReader(std::string_view bytes) : rest_(bytes) {}

  bool at_end() const { return rest_.empty(); }

  template <typename T>
  T Value() {
    T value{};
    Take(&value, sizeof(T));
    return value;
  }
  template <typename T>
  std::vector<T> List() {
    const auto count = Value<uint64_t>();
    std::vector<T> values(std::min<uint64_t>(count, rest_.size() / sizeof(T)));
    Take(values.data(), values.size() * sizeof(T));
    return values;
  }
  std::string Text() {
    const std::vector<char> text = List<char>();
    return {text.begin(), text.end()};
  }
  absl::Status Status() {
    const auto code = Value<absl::StatusCode>();
    const auto reason = Value<Reason>();
    return WithReason(reason, {code, Text()});
  }

 private:
  void Take(void* to, size_t bytes) {
    bytes = std::min(bytes, rest_.size());
    if (bytes > 0) std::memcpy(to, rest_.data(), bytes);
    rest_.remove_prefix(bytes);
  }

  std::string_view rest_;
};

}  // namespace tessera::engine
