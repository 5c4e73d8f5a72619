#include "engine/features/number_encoder.h"

#include <gmock/gmock.h>

#include <array>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <numeric>
#include <random>
#include <regex>

#include "engine/features/short_numbers.h"
#include "hwy/targets.h"

namespace tessera::engine {
namespace {

TEST(ShortNumbersTest, GiveTheBitsOfStrtodOrNothing) {
  const std::regex form("-?[0-9]+([.][0-9]*)?");
  constexpr std::string_view kBytes = "001234567899..-/:,e +\x80\xff\x1e\xb9";
  constexpr int kCount = 4000;
  std::mt19937 random(1);
  std::string text;
  while (text.size() < kCount + 20)
    text += kBytes[random() % (text.size() % 1000 < 700 ? 15 : kBytes.size())];
  std::vector<uint64_t> bytes(kCount);
  std::vector<uint64_t> lengths(kCount);
  std::vector<uint64_t> expected;
  for (int i = 0; i < kCount; ++i) {
    const std::string cell = text.substr(i, random() % 11);
    LoadShortNumber({&text[i], cell.size()}, text, bytes[i], lengths[i]);
    const bool is_read = cell.empty() || (cell.size() <= 8 && std::regex_match(cell, form));
    // Adding 0 drops the sign of a zero.
    expected.push_back(is_read ? std::bit_cast<uint64_t>(std::strtod(cell.c_str(), nullptr) + 0.0) : 1);
  }
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    std::vector<double> values(kCount);
    ParseShortNumbers(bytes.data(), lengths.data(), kCount, values.data());
    for (int i = 0; i < kCount; ++i) {
      EXPECT_EQ(std::isnan(values[i]) ? 1 : std::bit_cast<uint64_t>(values[i]), expected[i])
          << hwy::TargetName(target) << ": " << text.substr(i, lengths[i]);
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST(NumberEncoderTest, ReadsCellsAlikeWithinTheTextAndOutside) {
  struct Case {
    std::string_view cell;
    double value;  // NaN if it is missing.
  };
  constexpr auto kCases = std::to_array<Case>({{"7", 7},
                                               {"", NAN},
                                               {"-0.25", -0.25},
                                               {"NA", NAN},
                                               {"1e3", 1000},
                                               {"4095", 4095},
                                               {"4096", 4096},
                                               {"123456789", 123456789},
                                               {".5", 0.5},
                                               {"-", NAN},
                                               {"-3", -3}});
  constexpr int kColumns = 150;
  std::vector<ColumnFeature> columns;
  std::string joined;
  for (int i = 0; i < kColumns; ++i) {
    columns.push_back({.kind = ColumnFeature::Kind::kNumber,
                       .table = i,
                       .number = i,
                       .scale = {i % 2 == 1, 1, 0.5, 1e9},
                       .scaled_missing = -9,
                       .bin_boundaries = {0, 1000}});
    joined.append(kCases[i % kCases.size()].cell);
  }
  const std::vector<char> text(joined.begin(), joined.end());  // With nothing behind it to read.
  std::vector<std::string_view> cells;
  for (const char* next = text.data(); cells.size() < kColumns; next += cells.back().size()) {
    cells.emplace_back(next, kCases[cells.size() % kCases.size()].cell.size());
  }
  std::vector<int> places(kColumns);
  std::iota(places.begin(), places.end(), 0);
  const NumberEncoder encoder(columns, places, ',');
  std::vector<float> numbers(kColumns);
  std::vector<uint64_t> keys(kColumns);
  for (const std::string_view readable : {std::string_view(text.data(), text.size()), std::string_view()}) {
    ASSERT_EQ(encoder.Encode(cells, readable, numbers.data(), keys.data()), std::nullopt);
    for (int i = 0; i < kColumns; ++i) {
      const double value = kCases[i % kCases.size()].value;
      const double raw = i % 2 == 1 ? std::copysign(std::log1p(std::abs(value)), value) : value;
      EXPECT_FLOAT_EQ(numbers[i], std::isnan(value) ? -9 : static_cast<float>((raw - 1) / 2)) << cells[i];
      EXPECT_EQ(keys[i], std::isnan(value) ? 0U : value < 0 ? 1U : value < 1000 ? 2U : 3U) << cells[i];
    }
  }
  cells[140] = cells[70] = "1.2.3";
  EXPECT_EQ(encoder.Encode(cells, cells[70], numbers.data(), keys.data()), 70);
}

}  // namespace
}  // namespace tessera::engine
