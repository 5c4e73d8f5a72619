#include <gmock/gmock.h>

#include <array>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <random>
#include <regex>

#include "engine/features/short_hashes.h"
#include "hwy/targets.h"
#include "tests/features/encoding.h"

namespace tessera::engine::test {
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
    LoadShortText(std::string_view(&text[i], cell.size()), text, bytes[i], lengths[i]);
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

TEST(ShortHashesTest, AreThoseOfTheLibraryOrNothing) {
  constexpr int kCount = 4000;
  std::mt19937 random(1);
  std::string text;
  while (text.size() < kCount + 20)
    text += random() % 4 == 0 ? ".0"[random() % 2] : static_cast<char>(random());
  std::vector<uint64_t> bytes(kCount);
  std::vector<uint64_t> lengths(kCount);
  std::vector<uint64_t> expected;
  for (int i = 0; i < kCount; ++i) {
    const std::string_view cell(&text[i], random() % 11);
    LoadShortText(cell, text, bytes[i], lengths[i]);
    expected.push_back(cell.size() > 8 || cell.ends_with(".0") ? 0 : XXH3_64bits(cell.data(), cell.size()));
  }
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    std::vector<uint64_t> hashes(kCount);
    for (int i = 0; i < kCount; i += kShortTextsAtOnce) {
      EXPECT_EQ(HashShortTexts(&bytes[i], &lengths[i], kShortTextsAtOnce, &hashes[i]),
                std::count(&expected[i], &expected[i] + kShortTextsAtOnce, 0) > 0);
    }
    EXPECT_EQ(hashes, expected) << hwy::TargetName(target);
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
  std::string job;
  std::string joined;
  for (int i = 0; i < kColumns; ++i) {
    absl::StrAppendFormat(&job,
                          "columns { name: 'x%d' type: NUMERIC transform: %s mean: 1 stddev: 2 clip: 1e9 "
                          "missing_value: -17 bins: 3 bin_boundaries: [0, 1000] }",
                          i, i % 2 == 1 ? "LOG" : "LINEAR");
    joined.append(kCases[i % kCases.size()].cell);
  }
  const std::vector<char> text(joined.begin(), joined.end());  // With nothing behind it to read.
  std::vector<Cell> cells = {"0"};
  for (const char* next = text.data(); cells.size() <= kColumns; next += cells.back().text_size()) {
    cells.emplace_back(std::string_view(next, kCases[(cells.size() - 1) % kCases.size()].cell.size()));
  }
  Encoding encoding(job, {EncoderOptions::Labels::kNone});
  const float* numbers = encoding.format().Numbers(encoding.row());
  for (const std::string_view readable : {std::string_view(text.data(), text.size()), std::string_view()}) {
    ASSERT_EQ(encoding.Encode(cells, readable), "");
    for (int i = 0; i < kColumns; ++i) {
      const double value = kCases[i % kCases.size()].value;
      const double x = std::isnan(value) ? -17 : value;
      const double raw = i % 2 == 1 ? std::copysign(std::log1p(std::abs(x)), x) : x;
      EXPECT_FLOAT_EQ(numbers[i], static_cast<float>((raw - 1) / 2)) << i;
      EXPECT_EQ(encoding.key(i), std::isnan(value) ? 0U : value < 0 ? 1U : value < 1000 ? 2U : 3U) << i;
    }
  }
  cells[140] = cells[70] = "1.2.3";
  EXPECT_THAT(encoding.Encode(cells, cells[70].text()), testing::StartsWith("70: "));
}

}  // namespace
}  // namespace tessera::engine::test
