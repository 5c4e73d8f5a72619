// IP: an address, taken apart into octets, prefixes and ranges. Saved models depend on these keys.
#include <nlohmann/json.hpp>

#include "engine/base/text.h"
#include "engine/features/categories.h"
#include "engine/spec/settings.h"

namespace tessera::engine {
namespace {

struct AddressPart {
  enum class Kind : uint8_t { kOctet, kPrefix, kRange };
  static constexpr int kNone = -1;

  Kind kind = Kind::kPrefix;
  std::string name;
  // For each version: the octet's position, or the prefix's length.
  int v4 = kNone;
  int v6 = kNone;
  // The table has the rows for IPv4 prefixes first.
  uint64_t v4_rows = 0;
  uint64_t rows = 0;
  bool is_exact = false;
  std::shared_ptr<const IpRanges> ranges;
  size_t ranges_number = 0;

  // kNoKey if addresses of its version lack this part.
  uint64_t ValueOf(IpAddress address) const {
    if (kind == Kind::kRange) return ranges->Find(address);
    const int bits = address.is_v4() ? 32 : 128;
    const int place = address.is_v4() ? v4 : v6;
    if (place == kNone) return kNoKey;
    if (kind == Kind::kOctet) return static_cast<uint8_t>(address.bits >> (bits - 8 - 8 * place));
    if (address.is_v4()) return static_cast<uint32_t>(address.bits) >> (bits - place);
    const __uint128_t prefix = address.bits >> (bits - place);
    return AsKey(
        KeyedRandom(KeyedRandom(0, static_cast<uint64_t>(prefix >> 64)), static_cast<uint64_t>(prefix)));
  }

  bool IsHashed() const { return kind == Kind::kPrefix && !is_exact; }
  bool HasRowForEachV4() const { return v4 == kNone || v4_rows >> v4 != 0; }

  uint64_t KeyOf(IpAddress address) const {
    const uint64_t value = ValueOf(address);
    if (!IsHashed() || value == kNoKey) return value;
    if (!address.is_v4()) return v4_rows + BucketOf(value, rows - v4_rows);
    return HasRowForEachV4() ? value : BucketOf(KeyedRandom(0, value), v4_rows);
  }
};

// The i-th lengths of both versions share a table, so a row of either has as many inputs.
void AddPrefixes(const pb::Column& column, uint64_t buckets, std::vector<AddressPart>& parts) {
  std::vector<int> v4(column.ipv4_prefixes().begin(), column.ipv4_prefixes().end());
  std::vector<int> v6(column.ipv6_prefixes().begin(), column.ipv6_prefixes().end());
  if (v4.empty()) v4 = {8, 16, 24};
  if (v6.empty()) v6 = {32, 48, 64};
  const size_t count = std::max(v4.size(), column.ipv6() ? v6.size() : 0);
  v4.resize(count, AddressPart::kNone);
  v6.resize(count, AddressPart::kNone);
  const auto rows_for = [](int length, uint64_t most) {
    return length == AddressPart::kNone ? 0 : std::min(most, uint64_t{1} << std::min(length, 32));
  };
  for (size_t i = 0; i < count; ++i) {
    AddressPart& part = parts.emplace_back(AddressPart{.v4 = v4[i], .v6 = v6[i]});
    part.name =
        part.v4 != AddressPart::kNone ? std::to_string(part.v4) : absl::StrFormat("v6prefix%d", part.v6);
    part.is_exact = column.encoding() == pb::EXACT;
    part.v4_rows = rows_for(part.v4, buckets);
    part.rows = part.v4_rows + rows_for(part.v6, column.ipv6() ? buckets : 256);
    // A short prefix cannot fill a large capacity. Twice its values leave slack in every partition.
    if (part.is_exact) part.rows = std::min(buckets, 2 * part.rows);
  }
}

// Their rows are known only once the column's sizes are.
std::vector<AddressPart> PartsOf(const pb::Column& column, const pb::FeatureDefaults& defaults,
                                 const IpRangeTables& ranges) {
  std::vector<AddressPart> parts;
  if (IpEncodingOf(column, defaults) == pb::OCTETS) {
    for (int i = 0; i < 4; ++i)
      parts.push_back(
          {AddressPart::Kind::kOctet, absl::StrFormat("octet%d", i), i, AddressPart::kNone, 0, 256});
    for (int i = 0; column.ipv6() && i < 16; ++i)
      parts.push_back(
          {AddressPart::Kind::kOctet, absl::StrFormat("v6octet%d", i), AddressPart::kNone, i, 0, 256});
  } else if (IpEncodingOf(column, defaults) == pb::PREFIXES) {
    AddPrefixes(column, column.encoding() == pb::EXACT ? column.capacity() : BucketsOf(column, defaults),
                parts);
  }
  for (size_t i = 0; i < ranges.size(); ++i) {
    parts.push_back({.kind = AddressPart::Kind::kRange,
                     .name = absl::StrFormat("range%d", i),
                     .rows = ranges[i]->numbers(),
                     .ranges = ranges[i],
                     .ranges_number = i});
  }
  for (AddressPart& part : parts) part.name.insert(0, column.name() + "/");
  return parts;
}

// Without the port of 10.0.0.1:80 or [::1]:80.
std::optional<IpAddress> AddressIn(std::string_view text) {
  if (const std::optional<IpAddress> address = ParseIpAddress(text)) return address;
  const size_t colon = text.rfind(':');
  if (colon == std::string_view::npos || ParseId(text.substr(colon + 1)).value_or(UINT64_MAX) > UINT16_MAX)
    return std::nullopt;
  const std::string_view host = text.substr(0, colon);
  return host.starts_with('[') || host.find(':') == std::string_view::npos ? ParseIpAddress(host)
                                                                           : std::nullopt;
}

class AddressClues final : public TypeClues {
 public:
  bool Add(const SampledCell& cell) override {
    ++(cell.kind != NumberKind::kNumber && AddressIn(cell.text) ? addresses_ : others_);
    return !AreMany(others_ / 8, addresses_);
  }
  bool Suggests(const pb::Column& /*column*/, int64_t cells) const override {
    return addresses_ > 0 && 10 * addresses_ >= 9 * cells;
  }

 private:
  int64_t addresses_ = 0;
  int64_t others_ = 0;
};

// In the sample, IPv6 keeps its network half, and IPv4 takes the place of a network that is reserved.
void Observe(Cell cell, const Notation& /*notation*/, ColumnSample& sample) {
  if (const std::optional<IpAddress> address = AddressIn(cell.bytes()))
    sample.Add(static_cast<uint64_t>(address->bits >> (address->is_v4() ? 0 : 64)));
}

void Infer(ColumnSample& sample, SampleTotals& totals) {
  pb::Column& column = *sample.column;
  DataProfile& profile = totals.profile;
  const auto is_v4 = [](uint64_t sampled) { return IpAddress{sampled}.is_v4(); };
  if (!column.has_ipv6()) column.set_ipv6(!std::ranges::all_of(sample.hashes(), is_v4));
  double all_values = 0;
  double most_values = 0;
  for (const AddressPart& part : PartsOf(column, totals.defaults, totals.ranges)) {
    std::vector<uint64_t> values;
    std::vector<uint64_t> v6_values;
    values.reserve(sample.count);
    for (const uint64_t sampled : sample.hashes()) {
      values.push_back(part.ValueOf({__uint128_t{sampled} << (is_v4(sampled) ? 0 : 64)}));
      if (!is_v4(sampled)) v6_values.push_back(values.back());
    }
    sample.distinct = std::max(sample.distinct, totals.CountDistinct(part.name, values, 1));
    all_values += profile.distinct_values[part.name];
    most_values = std::max(most_values, profile.distinct_values[part.name]);
    std::ranges::sort(v6_values);
    profile.distinct_ipv6[part.name] = ProjectDistinct(v6_values, profile.rows / totals.rows);
    ++sample.parts;
  }
  totals.inputs_per_row += static_cast<double>(sample.parts);
  profile.distinct_values[column.name()] = all_values;
  totals.SizeTables(column, most_values, sample.distinct, profile.rows,
                    IpEncodingOf(column, totals.defaults) == pb::PREFIXES);
}

std::string Describe(const pb::Column& column, const pb::FeatureDefaults& defaults) {
  return pb::IpEncoding_Name(IpEncodingOf(column, defaults)) + (column.ipv6() ? ", with IPv6" : "");
}

class Address final : public ColumnFeature {
 public:
  explicit Address(std::vector<AddressPart> own) : parts_(std::move(own)) {
    for (const AddressPart& part : parts_) {
      TableSpec& spec = parts.emplace_back(TableSpec{.name = part.name, .rows = part.rows});
      spec.admit_count = part.is_exact ? 1 : 0;
      if (!part.IsHashed()) continue;
      spec.hash_codes = part.HasRowForEachV4() ? 0 : static_cast<double>(part.v4_rows);
      spec.ipv6_hash_codes = static_cast<double>(part.rows - part.v4_rows);
    }
  }

  std::optional<std::string> Encode(Cell cell, const Notation& /*notation*/, RowWriter row) const override {
    const std::optional<IpAddress> address = AddressIn(cell.bytes());
    if (!address && !SaysMissing(cell))
      return Quote(cell.ToString()) +
             " is not an IP address (`columns.type=CATEGORICAL` reads a column as text)";
    for (size_t i = 0; table >= 0 && i < parts_.size(); ++i)
      row.keys()[table + i] = address ? parts_[i].KeyOf(*address) : kNoKey;
    return std::nullopt;
  }

  bool Cross(Cell cell, const Notation& /*notation*/, int part, CrossedValue use) const override {
    const std::optional<IpAddress> address = AddressIn(cell.bytes());
    if (part >= 0) return use(address ? parts_[part].ValueOf(*address) : kNoKey, 1);
    for (size_t i = 0; address && i < parts_.size(); ++i) {
      const uint64_t value = parts_[i].ValueOf(*address);
      if (value != kNoKey && !use(KeyedRandom(i, value), 1)) return false;
    }
    return true;
  }

  void Export(Json& json) const override {
    json["type"] = "address";
    for (const AddressPart& part : parts_) {
      json["parts"].push_back(
          {{"type", std::array{"octet", "prefix", "range"}.at(static_cast<size_t>(part.kind))},
           {"v4", part.v4 < 0 ? Json() : Json(part.v4)},
           {"v6", part.v6 < 0 ? Json() : Json(part.v6)},
           {"v4_rows", part.v4_rows},
           {"rows", part.rows},
           {"exact", part.is_exact},
           {"ranges", part.ranges ? Json(RangesName(part.ranges_number)) : Json()}});
    }
  }

 private:
  std::vector<AddressPart> parts_;
};

absl::StatusOr<std::shared_ptr<ColumnFeature>> Create(const pb::Column& column,
                                                      const pb::FeatureDefaults& defaults,
                                                      const IpRangeTables& ranges) {
  std::vector<AddressPart> parts = PartsOf(column, defaults, ranges);
  if (parts.empty())
    return BadJob("column %s: ip_encoding RANGES needs `features.ip_ranges`", Quote(column.name()));
  return std::make_shared<Address>(std::move(parts));
}

bool IsMissing(const ColumnFeature& /*feature*/, Cell cell, RowWriter /*row*/) { return SaysMissing(cell); }

}  // namespace

extern const FeatureType kIpType = {.type = pb::Column::IP,
                                    .public_type = ColumnType::kAddress,
                                    .clues = CreateClues<AddressClues>,
                                    .observe = Observe,
                                    .infer = Infer,
                                    .describe = Describe,
                                    .create = Create,
                                    .is_missing = IsMissing};

}  // namespace tessera::engine
