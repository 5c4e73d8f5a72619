// Raw examples in the caller's memory, as a model takes them for learning and for scoring.
#pragma once

#include <array>
#include <atomic>
#include <charconv>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <thread>
#include <type_traits>
#include <variant>

namespace tessera {

// One cell. It means what the same text would mean in a file, once quotes and padding are gone: 42, 42.0 and
// "42" are one value, and a bag is "a|b|c". Making one never allocates.
//
// It does not own text, which must outlive it. It does own a number.
class Value {
 public:
  using Content = std::variant<std::string_view, int64_t, uint64_t, float, double>;

  // Missing, like an empty cell.
  Value() = default;

  // NOLINTBEGIN(google-explicit-constructor): so that a row reads {"red", 42, 0.5}.
  Value(std::string_view text) : content_(text) {}
  Value(const std::string& text) : Value(std::string_view(text)) {}
  Value(std::string&& text) = delete;  // It would be gone before it is read.
  Value(const char* text) : Value(text == nullptr ? std::string_view() : text) {}

  template <std::integral Integer>
    requires(!std::same_as<Integer, char>)
  Value(Integer number) {
    if constexpr (std::same_as<Integer, bool>) {
      *this = number ? "true" : "false";
    } else {
      content_ = static_cast<std::conditional_t<std::is_signed_v<Integer>, int64_t, uint64_t>>(number);
    }
  }
  // NaN is missing. A fraction means the fewest digits that read back, so a category such as "1.50" must be
  // text. Whole numbers below 1e18 are integers; files hold those from 1e16 on with an exponent, and -0.0 as
  // "-0", so give such a category as the text that its file has.
  template <std::floating_point Real>
    requires(sizeof(Real) <= sizeof(double))
  Value(Real number) {
    if (std::abs(number) < 1e18 && number == std::trunc(number)) {
      content_ = static_cast<int64_t>(number);
    } else if (!std::isnan(number)) {
      content_ = number;
    }
  }
  // NOLINTEND(google-explicit-constructor)

  const Content& content() const { return content_; }
  // A number's digits are printed when first asked for, and last as long as the value. Thread-safe.
  std::string_view text() const {
    if (const auto* const own = std::get_if<std::string_view>(&content_)) return *own;
    if (uint8_t size = 0; digits_.size.compare_exchange_strong(size, Digits::kBeingPrinted))
      digits_.size = static_cast<uint8_t>(text(digits_.text).size());
    while (digits_.size == Digits::kBeingPrinted) std::this_thread::yield();
    return {digits_.text.data(), digits_.size};
  }
  // The same, with the digits in `buffer`, which holds 24 bytes or more.
  std::string_view text(std::span<char> buffer) const {
    return std::visit([&](auto own) { return Write(own, buffer.data(), buffer.data() + buffer.size()); },
                      content_);
  }

 private:
  // A copy prints its own, since another thread may be writing these.
  struct Digits {
    static constexpr uint8_t kBeingPrinted = UINT8_MAX;

    Digits() noexcept : text() {}
    Digits(const Digits& /*other*/) noexcept : Digits() {}
    // NOLINTNEXTLINE(bugprone-unhandled-self-assignment,cert-oop54-cpp): nothing is read.
    Digits& operator=(const Digits& /*other*/) noexcept {
      size.store(0, std::memory_order_relaxed);
      return *this;
    }

    std::array<char, 24> text;
    std::atomic<uint8_t> size;
  };

  static std::string_view Write(std::string_view text, char* /*first*/, char* /*end*/) { return text; }
  template <typename Number>
  static std::string_view Write(Number number, char* first, char* end) {
    if constexpr (std::floating_point<Number>) {
      if (std::abs(number) >= static_cast<Number>(1e-4) && std::abs(number) < 1e18)
        return {first, std::to_chars(first, end, number, std::chars_format::fixed).ptr};
    }
    return {first, std::to_chars(first, end, number).ptr};
  }

  Content content_;
  mutable Digits digits_;
};

// A view of a batch, which owns nothing. The library reads it only during the call that it is passed to.
struct Examples {
  // In any order. Those that the model does not use are passed over.
  std::span<const std::string> columns;
  // The first example's value for each column, then the second's, and so on.
  std::span<const Value> values;

  size_t size() const { return columns.empty() ? 0 : values.size() / columns.size(); }
};

}  // namespace tessera
