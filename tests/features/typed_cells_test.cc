// One value, one key: a typed cell gives the row that its text gives.
#include <gmock/gmock.h>

#include <charconv>
#include <cmath>
#include <random>

#include "tests/features/encoding.h"

namespace tessera::engine::test {
namespace {

// As Python writes it, less a zero fraction.
template <typename Number>
std::string TextOf(Number number) {
  if constexpr (std::integral<Number>) {
    return std::to_string(number);
  } else {
    const Number size = std::abs(number);
    const bool is_plain =
        size == 0 || (size >= static_cast<Number>(1e-4) && size < static_cast<Number>(1e16));
    const auto format = is_plain ? std::chars_format::fixed : std::chars_format::scientific;
    Digits digits{};
    if (!std::isnan(number)) std::to_chars(digits.begin(), digits.end(), number, format);
    return digits.data();
  }
}

Cell Typed(int64_t number) { return Cell::OfInteger(number); }
Cell Typed(std::floating_point auto number) { return Cell::OfReal(number); }

// Calls `use` with integers, floats and doubles of every size: edges, short decimals and random bits.
void ForManyNumbers(int count, const auto& use) {
  for (const double edge :
       {0.0, 1e-4, 0.1, 122.0, 123.0, 0x1p24, 0x1p31, 0x1p53, 1e15, 1e16, 1e18, HUGE_VAL, 0 * HUGE_VAL}) {
    for (const double number : {edge, -edge, std::nextafter(edge, 0), std::nextafter(edge, HUGE_VAL)}) {
      use(number);
      use(static_cast<float>(number));
    }
  }
  use(int64_t{INT64_MIN});
  use(int64_t{INT64_MAX});
  std::mt19937_64 random(1);
  for (int i = 0; i < count; ++i) {
    const int64_t whole = static_cast<int64_t>(random()) >> (i % 64);
    const double decimal = static_cast<double>(whole) / std::pow(10, random() % 18);
    use(whole);
    use(decimal);
    use(static_cast<float>(decimal));
    use(std::bit_cast<double>(random()));
    use(std::bit_cast<float>(static_cast<uint32_t>(random())));
  }
}

TEST(TypedCellTest, NumbersKeepTheirTextThroughPacking) {
  ForManyNumbers(20000, [](auto number) {
    std::string packed;
    Typed(number).AppendPacked(packed);
    std::string_view rest = packed;
    const Cell cell = Cell::Unpack(rest);
    ASSERT_EQ(cell.ToString(), TextOf(number));
    ASSERT_EQ(cell.TextSize(), TextOf(number).size()) << TextOf(number);
    ASSERT_EQ(rest, "");
  });
}

// With a column `x` of these settings, by itself and in a cross.
class OneValueOneKeyTest : public testing::TestWithParam<const char*> {
 protected:
  void ExpectSame(Cell typed, const std::string& text) {
    const std::string fault = encoding_.Encode({"0", text, "b"}, text);
    const std::vector<uint64_t> words = fault.empty() ? encoding_.words() : std::vector<uint64_t>();
    ASSERT_EQ(encoding_.Encode({"0", typed, "b"}), fault) << text;
    if (!fault.empty()) return;
    ASSERT_EQ(encoding_.words(), words) << text;
  }

  Encoding encoding_{absl::StrFormat(R"(
    input { max_ids_per_row: 40 }
    columns { name: "x" %s }
    columns { name: "other" type: CATEGORICAL hash_buckets: 10 }
    crosses { columns: ["x", "other"] hash_buckets: 1000000000 })",
                                     GetParam()),
                     {EncoderOptions::Labels::kNone}};
};

TEST_P(OneValueOneKeyTest, OfNumbersAndACallersValues) {
  ForManyNumbers(500, [&](auto number) {
    ExpectSame(Typed(number), TextOf(number));
    Digits digits;
    const tessera::Value value(number);
    ExpectSame(CellOf(value, digits), std::string(value.text()));
  });
  Digits digits;
  ExpectSame(CellOf(UINT64_MAX - 1, digits), "18446744073709551614");
}

using OneListOneBagTest = OneValueOneKeyTest;

TEST_P(OneListOneBagTest, OfNumbersAndText) {
  std::string packed;
  std::string text;
  std::mt19937 random(1);
  ForManyNumbers(500, [&](auto number) {
    const std::string word =
        std::array<std::string, 4>{"", " 7 ", "42.0", std::string(200, '9')}.at(random() % 4);
    const bool is_word = random() % 3 == 0;
    (is_word ? Cell(word) : Typed(number)).AppendPacked(packed);
    text += (is_word ? word : TextOf(number)) + "|";
    if (random() % 4 != 0) return;
    ExpectSame(Cell::OfList(packed), text);
    packed = text = "";
  });
}

const std::array kBags = {"type: MULTI hash_buckets: 1000000000", "type: MULTI encoding: EXACT capacity: 10",
                          "type: MULTI encoding: QUOTIENT_REMAINDER identity_rows: 1000000000000000000"};
INSTANTIATE_TEST_SUITE_P(Bags, OneListOneBagTest, testing::ValuesIn(kBags));
INSTANTIATE_TEST_SUITE_P(Bags, OneValueOneKeyTest, testing::ValuesIn(kBags));
INSTANTIATE_TEST_SUITE_P(
    Others, OneValueOneKeyTest,
    testing::Values("type: NUMERIC stddev: 1 clip: 1e38 bins: 4 bin_boundaries: [0, 0.1, 1e16]",
                    "type: NUMERIC stddev: 1 transform: LOG", "type: CATEGORICAL hash_buckets: 1000000000",
                    "type: CATEGORICAL hash_buckets: 1000000000 boolean_spelling: TITLE_CASE",
                    "type: CATEGORICAL identity_rows: 1000000000",
                    "type: CATEGORICAL encoding: EXACT capacity: 10",
                    "type: CATEGORICAL encoding: MULTI_HASH hash_buckets: 1000000000",
                    "type: WEIGHTED hash_buckets: 10", "type: IP hash_buckets: 10"));

}  // namespace
}  // namespace tessera::engine::test
