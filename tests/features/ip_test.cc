// Addresses, their parts and range tables.
#include <gmock/gmock.h>

#include <random>

#include "absl/strings/str_format.h"
#include "engine/features/ip_ranges.h"
#include "tests/features/encoding.h"
#include "tests/support/backends.h"
#include "tests/support/files.h"

namespace tessera::engine::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

IpAddress Address(std::string_view text) { return ParseIpAddress(text).value_or(IpAddress{1}); }

TEST(IpAddressTest, EverySpellingIsOneAddress) {
  for (const char* text : {"192.0.2.33", "192.000.002.033", "::ffff:192.0.2.33", "::FFFF:C000:221",
                           "0:0:0:0:0:ffff:c000:0221"}) {
    EXPECT_TRUE(Address(text).bits == 0xFFFFC0000221U) << text;
  }
  for (const char* text : {"2001:db8::a", "2001:0DB8:0000:0000:0000:0000:0000:000A", "[2001:db8:0::a]",
                           "2001:db8::a%eth0", "2001:db8::0.0.0.10"}) {
    EXPECT_TRUE(Address(text).bits == (__uint128_t{0x20010DB8} << 96 | 10)) << text;
  }
}

TEST(IpAddressTest, RefusesMalformedOnes) {
  for (const char* text :
       {"", "1.2.3", "1.2.3.4.5", "1.2.3.256", "1.2.3.", "1..2.3", "1.2.3.0004", "1.2.3.4:80", "1.2.3.4/8",
        "-1.2.3.4", "16909060", "1::2::3", "12345::", "[::1", "::1%", "g::", "1:2:3:4:5:6:7", "12:30:45"}) {
    EXPECT_FALSE(ParseIpAddress(text).has_value()) << text;
  }
  EXPECT_FALSE(ParseIpAddress(std::string_view("::1\0x", 5)).has_value());
}

std::vector<uint64_t> KeysOf(const pb::Column& column, const char* text) {
  Encoding encoding("columns { name: 'ip' type: IP " + column.ShortDebugString() + "}",
                    {EncoderOptions::Labels::kNone});
  EXPECT_EQ(encoding.Encode({"0", text}), "");
  std::vector<uint64_t> keys;
  for (const TableSpec& table : encoding.schema.tables) {
    keys.push_back(encoding.key(static_cast<int>(keys.size())));
    EXPECT_TRUE(keys.back() == kNoKey || keys.back() < table.rows) << table.name;
  }
  return keys;
}

TEST(AddressPartTest, OctetsAndPrefixes) {
  pb::Column column;
  column.set_hash_buckets(1 << 24);
  EXPECT_THAT(KeysOf(column, "192.0.2.33"), ElementsAre(0xC0, 0xC000, 0xC00002));
  column.set_ipv6(true);
  const std::vector<uint64_t> keys = KeysOf(column, "2001:db8:1:2::1");
  EXPECT_THAT(keys, ElementsAre(testing::Ge(1 << 8), testing::Ge(1 << 16), testing::Ge(1 << 24)));
  EXPECT_EQ(KeysOf(column, "2001:db8:1:2:ffff::"), keys);
  EXPECT_THAT(KeysOf(column, "2001:db8:1:3::1"), ElementsAre(keys[0], keys[1], testing::Ne(keys[2])));
  EXPECT_THAT(KeysOf(column, "2001:db8:2:2::1"),
              ElementsAre(keys[0], testing::Ne(keys[1]), testing::Ne(keys[2])));

  column.add_ipv4_prefixes(20);
  EXPECT_THAT(KeysOf(column, "192.0.255.33"), ElementsAre(0xC000F, kNoKey, kNoKey));
  column.set_ip_encoding(pb::OCTETS);
  EXPECT_EQ(KeysOf(column, "2001:db8::ff").at(4 + 2), 0x0DU);
  column.set_ipv6(false);
  EXPECT_THAT(KeysOf(column, "192.0.2.33"), ElementsAre(192, 0, 2, 33));
  EXPECT_THAT(KeysOf(column, "2001:db8::"), testing::Each(kNoKey));
}

class IpRangesTest : public testing::Test {
 protected:
  absl::StatusOr<IpRanges::Compiled> Compile(const std::string& text, const char* name = "ranges") const {
    return IpRanges::Compile(LocalFileSystem(), scratch_.Write(name, text));
  }

  Scratch scratch_;
};

TEST_F(IpRangesTest, ReadsBlocksAndRangesOfBothVersions) {
  const std::string text =
      "\xef\xbb\xbf; comment\r\nfirst,last,name\n\n,,\n10.0.0.0/8\t\t70000\n10.1.2.3/16   NA Acme, Inc.\n"
      "10.1.0.5,10.1.0.9,\"Korea, South\",more\r\n::/0;world\n2001:db8::/32,NA\n255.255.255.255/32 70000";
  const auto ranges = IpRanges::FromStored(Value(Compile(text, "ranges.gz")).stored);
  std::vector<uint32_t> found;
  for (const char* address :
       {"9.255.255.255", "10.0.0.0", "10.1.0.4", "10.1.0.5", "10.1.0.9", "10.1.0.10", "10.2.0.0", "11.0.0.0",
        "255.255.255.255", "::", "2001:db8::1", "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff"}) {
    found.push_back(ranges->Find(Address(address)));
  }
  EXPECT_THAT(found, ElementsAre(0, 1, 2, 3, 3, 2, 1, 0, 1, 4, 2, 4));
  EXPECT_EQ(ranges->numbers(), 5U);
}

TEST_F(IpRangesTest, TheNarrowestRangeWinsAsInASearchOfAll) {
  std::mt19937 random(1);
  std::vector<std::pair<uint32_t, uint32_t>> ranges;
  std::string text;
  for (int i = 0; i < 3000; ++i) {  // More than one buffer of text.
    const uint32_t first = random() % 60000;
    const auto [from, to] = ranges.emplace_back(first, first + random() % (i % 9 == 0 ? 300 : 9));
    absl::StrAppendFormat(&text, "10.0.%d.%d,10.0.%d.%d,v%d\n", from >> 8, from & 255, to >> 8, to & 255, i);
  }
  const auto table = IpRanges::FromStored(Value(Compile(text)).stored);
  for (uint32_t host = 0; host < 62000; host += 7) {
    uint32_t best = 0;
    uint32_t width = UINT32_MAX;
    for (uint32_t i = 0; i < ranges.size(); ++i) {
      const auto [from, to] = ranges[i];
      if (from <= host && host <= to && to - from <= width)
        std::tie(best, width) = std::pair(i + 1, to - from);
    }
    ASSERT_EQ(table->Find({Address("10.0.0.0").bits + host}), best) << host;
  }
}

TEST_F(IpRangesTest, NamesTheLineAndTheCause) {
  for (const auto& [line, cause] : {std::pair{"10.0.0.0/33,a", "'10.0.0.0/33' is not a CIDR block"},
                                    {"10.0.0.0/8", "the range has no value"},
                                    {"10.0.0.0/8,a\r11.0.0.0/8,b", "lines end in CR alone"},
                                    {"10.0.0.9,10.0.0.1,a", "no range runs from"},
                                    {"10.0.0.1,2001:db8::,a", "no range runs from"},
                                    {"10.0.0.1,AU", "'AU' is not an IP address"},
                                    {"10.0.0.0/8,\"a", "a quote is broken"}}) {
    EXPECT_THAT(Compile(absl::StrFormat("1.0.0.0/8,a\n%s\n", line)).status().ToString(),
                HasSubstr(absl::StrFormat("ranges, line 2: %s", cause)));
  }
  EXPECT_THAT(Compile("10/8,a\n").status().ToString(), HasSubstr("line 1: '10/8' is not a CIDR block"));
  EXPECT_THAT(Compile("# nothing\n").status().ToString(), HasSubstr("has no ranges"));
}

}  // namespace
}  // namespace tessera::engine::test
