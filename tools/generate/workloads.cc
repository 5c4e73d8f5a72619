#include "tools/generate/workloads.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <numbers>
#include <numeric>

#include "engine/features/cell.h"

namespace tessera::engine {

namespace {

constexpr double kSkew = 1.05;

// The planted weight of a value: mean 0, variance 1, and the same for every seed.
double Effect(uint64_t column, uint64_t value) {
  return std::numbers::sqrt3 * KeyedUniform(KeyedRandom(0x7E55E7A, column), value);
}

// How much each column matters: the r-th most, r^-decay, with a random sign.
struct Influence {
  Influence(size_t columns, double decay) : strongest(columns), weights(columns) {
    std::iota(strongest.begin(), strongest.end(), 0);
    std::sort(strongest.begin(), strongest.end(),
              [&](size_t a, size_t b) { return KeyedRandom(columns, a) < KeyedRandom(columns, b); });
    for (size_t rank = 0; rank < columns; ++rank) {
      weights[strongest[rank]] =
          std::copysign(std::pow(static_cast<double>(rank + 1), -decay), KeyedUniform(~columns, rank));
    }
  }

  // The weighted sum of `values`, and the products of the first `pairs` pairs of the strongest.
  PlantedTerms Apply(const std::vector<double>& values, size_t pairs) const {
    PlantedTerms terms{std::inner_product(weights.begin(), weights.end(), values.begin(), 0.0)};
    for (size_t i = 0; i < pairs; ++i) {
      terms.interaction += values[strongest[2 * i]] * values[strongest[2 * i + 1]];
    }
    return terms;
  }

  std::vector<size_t> strongest;
  std::vector<double> weights;
};

void SpellDecimal(uint64_t id, std::string& text) {
  std::array<char, 20> digits{};
  text.append(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), id).ptr);
}

void SpellWord(uint64_t id, std::string& text) { SpellDecimal(id, text += 'v'); }

void SpellHex(uint64_t id, std::string& text) {
  for (int shift = 28; shift >= 0; shift -= 4) text += "0123456789abcdef"[id >> shift & 15];
}

void SpellAddress(uint64_t id, std::string& text) {
  for (int shift = 24; shift >= 0; shift -= 8) {
    SpellDecimal(id >> shift & 255, text);
    if (shift > 0) text += '.';
  }
}

// Fills `values` with normal numbers of two decimals, and writes them.
void AppendNumbers(Random& random, std::vector<double>& values, std::string& text) {
  for (double& value : values) {
    const auto cents = static_cast<int>(std::lround(100 * random.Normal()));
    const int size = std::abs(cents);
    text += cents < 0 ? ",-" : ",";
    text += {static_cast<char>('0' + size / 100), '.', static_cast<char>('0' + size / 10 % 10),
             static_cast<char>('0' + size % 10)};
    value = cents / 100.0;
  }
}

std::string NumberedNames(char prefix, size_t count) {
  std::string names;
  for (size_t i = 0; i < count; ++i) SpellDecimal(i, (names += ',') += prefix);
  return names;
}

// For each column, walks through ids that hash to every one of `buckets`. Idle without any.
class Cover {
 public:
  Cover(uint64_t buckets, size_t columns, void (*spell)(uint64_t, std::string&)) : drawn_(columns) {
    std::vector<bool> reached(buckets);
    std::string text;
    for (uint32_t id = 0; ids_.size() < buckets; ++id, text.clear()) {
      spell(id, text);
      const uint64_t bucket = BucketOf(HashCategory(text), buckets);
      if (!reached[bucket]) ids_.push_back(id);
      reached[bucket] = true;
    }
    for (size_t column = 0; column < columns; ++column) drawn_[column] = KeyedRandom(buckets, column) >> 32;
  }

  bool active() const { return !ids_.empty(); }
  uint64_t buckets() const { return ids_.size(); }
  uint64_t Next(size_t column) { return ids_[drawn_[column]++ % ids_.size()]; }

 private:
  std::vector<uint32_t> ids_;
  std::vector<uint64_t> drawn_;
};

// The layout of Criteo's click logs, with their cardinalities and their gaps.
class Criteo final : public Workload {
 public:
  explicit Criteo(uint64_t covered) : cover_(covered, kCategories.size(), SpellHex) {}
  std::string Header() const override { return ""; }
  uint64_t RowsToCover() const override { return cover_.buckets(); }

  PlantedTerms AppendRow(Random& random, std::string& text) override {
    for (size_t i = 0; i < kCounts.size(); ++i) {
      const bool present = random.Uniform() >= kCounts[i].absent;
      const double count =
          present ? std::floor(std::min(std::exp(kCounts[i].log_mean + 1.3 * random.Normal()), 999999.0)) : 0;
      text += '\t';
      if (present) SpellDecimal(static_cast<uint64_t>(count), text);
      counts_[i] = std::log1p(count) - kCounts[i].log_mean * (1 - kCounts[i].absent);
    }
    for (size_t i = 0; i < kCategories.size(); ++i) {
      const bool present = cover_.active() || random.Uniform() >= kCategories[i].absent;
      const uint64_t id =
          cover_.active() ? cover_.Next(i) : KeyedRandom(i, random.PowerLaw(kCategories[i].values, kSkew));
      text += '\t';
      if (present) SpellHex(id, text);
      effects_[i] = Effect(i, present ? id : 0);
    }
    const std::vector<double>& e = effects_;
    return {category_influence_.Apply(e, 0).main + 0.4 * count_influence_.Apply(counts_, 0).main,
            e[0] * e[1] + e[4] * e[5] + e[7] * e[13] + e[16] * e[22] + e[19] * e[24] +
                0.4 * counts_[1] * counts_[7] + 0.6 * counts_[8] * e[13]};
  }

 private:
  struct Count {
    double log_mean;
    double absent;
  };
  struct Category {
    uint64_t values;
    double absent;
  };
  static constexpr std::array<Count, 13> kCounts = {{{0.5, 0.45},
                                                     {2, 0},
                                                     {2, 0.21},
                                                     {1.5, 0.22},
                                                     {7, 0.03},
                                                     {3.5, 0.22},
                                                     {1.5, 0.04},
                                                     {2, 0},
                                                     {3.5, 0.04},
                                                     {0, 0.45},
                                                     {0.7, 0.04},
                                                     {0, 0.77},
                                                     {1.5, 0.22}}};
  static constexpr std::array<Category, 26> kCategories = {
      {{1460, 0},    {583, 0},      {10131227, 0.03}, {2202608, 0.03}, {305, 0},  {24, 0.12},
       {12517, 0},   {633, 0},      {3, 0},           {93145, 0},      {5683, 0}, {8351593, 0.03},
       {3194, 0},    {27, 0},       {14992, 0},       {5461306, 0.03}, {10, 0},   {5652, 0},
       {2173, 0.44}, {4, 0.44},     {7046547, 0.03},  {18, 0.76},      {15, 0},   {286181, 0.03},
       {105, 0.44},  {142572, 0.44}}};

  Cover cover_;
  Influence count_influence_{kCounts.size(), 0.5};
  Influence category_influence_{kCategories.size(), 0.3};
  std::vector<double> counts_ = std::vector<double>(kCounts.size());
  std::vector<double> effects_ = std::vector<double>(kCategories.size());
};

// 1,000 numbers, and 400 categories of 10 to 10,000 values.
class Clicks1400 final : public Workload {
 public:
  explicit Clicks1400(uint64_t covered) : cover_(covered, kCategories, SpellWord) {
    for (size_t i = 0; i < kCategories; ++i) {
      values_.push_back(std::lround(10 * std::pow(1000, static_cast<double>(i) / (kCategories - 1))));
    }
  }
  std::string Header() const override {
    return "label" + NumberedNames('n', kNumbers) + NumberedNames('c', kCategories) + "\n";
  }
  uint64_t RowsToCover() const override { return cover_.buckets(); }

  PlantedTerms AppendRow(Random& random, std::string& text) override {
    AppendNumbers(random, numbers_, text);
    for (size_t i = 0; i < kCategories; ++i) {
      const uint64_t id = cover_.active() ? cover_.Next(i) : random.PowerLaw(values_[i], kSkew);
      SpellWord(id, text += ',');
      effects_[i] = Effect(i, id);
    }
    const PlantedTerms numbers = number_influence_.Apply(numbers_, 1);
    const PlantedTerms categories = category_influence_.Apply(effects_, 3);
    return {numbers.main + categories.main, numbers.interaction + categories.interaction};
  }

 private:
  static constexpr size_t kNumbers = 1000;
  static constexpr size_t kCategories = 400;

  Cover cover_;
  std::vector<uint64_t> values_;
  Influence number_influence_{kNumbers, 0.8};
  Influence category_influence_{kCategories, 0.8};
  std::vector<double> numbers_ = std::vector<double>(kNumbers);
  std::vector<double> effects_ = std::vector<double>(kCategories);
};

// 40 categories of 100 equally likely values. Its tables are sized from those, so any long file covers them.
class OneHot4000 final : public Workload {
 public:
  // Expanded, each value has a column of zeros and ones.
  explicit OneHot4000(bool is_expanded) : is_expanded_(is_expanded) {
    for (size_t i = 0; i < kValues; ++i) zeros_ += ",0";
  }
  std::string Header() const override {
    return "label" +
           (is_expanded_ ? NumberedNames('x', kCategories * kValues) : NumberedNames('c', kCategories)) +
           "\n";
  }
  uint64_t RowsToCover() const override { return 2000; }

  PlantedTerms AppendRow(Random& random, std::string& text) override {
    for (size_t i = 0; i < kCategories; ++i) {
      const uint64_t id = random.Below(kValues);
      if (is_expanded_) {
        const size_t first = text.size();
        (text += zeros_)[first + 2 * id + 1] = '1';
      } else {
        SpellWord(id, text += ',');
      }
      effects_[i] = Effect(i, id);
    }
    return influence_.Apply(effects_, 5);
  }

 private:
  static constexpr size_t kCategories = 40;
  static constexpr size_t kValues = 100;

  bool is_expanded_;
  std::string zeros_;
  Influence influence_{kCategories, 0.5};
  std::vector<double> effects_ = std::vector<double>(kCategories);
};

// 16 bags of about 20 ids out of a million.
class MultiHot final : public Workload {
 public:
  explicit MultiHot(uint64_t covered) : cover_(covered, kBags, SpellDecimal) {}
  std::string Header() const override { return "label" + NumberedNames('f', kBags) + "\n"; }
  uint64_t RowsToCover() const override { return cover_.buckets() / (kMeanSize - 1); }

  PlantedTerms AppendRow(Random& random, std::string& text) override {
    constexpr uint64_t kIds = 1000000;
    constexpr uint64_t kScatter = 618033;  // Coprime to kIds, so that the hot ids are not the short ones.
    for (size_t bag = 0; bag < kBags; ++bag) {
      effects_[bag] = 0;
      const int size = std::clamp(random.Poisson(kMeanSize), 1, 2 * kMeanSize);
      for (int i = 0; i < size; ++i) {
        const uint64_t id =
            cover_.active() ? cover_.Next(bag) : (random.PowerLaw(kIds, kSkew) + 1 + bag) * kScatter % kIds;
        SpellDecimal(id, text += i == 0 ? ',' : '|');
        effects_[bag] += Effect(bag, id) / std::sqrt(kMeanSize);
      }
    }
    return influence_.Apply(effects_, 2);
  }

 private:
  static constexpr size_t kBags = 16;
  static constexpr int kMeanSize = 20;

  Cover cover_;
  Influence influence_{kBags, 0.7};
  std::vector<double> effects_ = std::vector<double>(kBags);
};

// MLPerf's multi-hot Criteo: 13 numbers and 26 bags. A bag's first id is skewed, and decides the others.
class DcnV2 final : public Workload {
 public:
  explicit DcnV2(bool covers) : covers_(covers) {}
  std::string Header() const override {
    return "label" + NumberedNames('n', kNumbers) + NumberedNames('c', kRows.size()) + "\n";
  }
  uint64_t RowsToCover() const override { return std::ranges::max(kRows); }

  PlantedTerms AppendRow(Random& random, std::string& text) override {
    constexpr uint64_t kScatter = 2654435761;  // A prime, so that the hot ids are not neighbours.
    AppendNumbers(random, numbers_, text);
    for (size_t bag = 0; bag < kRows.size(); ++bag) {
      const uint64_t id = (covers_ ? drawn_ : random.PowerLaw(kRows[bag], kSkew) * kScatter) % kRows[bag];
      SpellDecimal(id, text += ',');
      for (int i = 1; i < kSizes[bag]; ++i)
        SpellDecimal(KeyedRandom(KeyedRandom(bag, id), i) % kRows[bag], text += '|');
      effects_[bag] = Effect(bag, id);
    }
    ++drawn_;
    const PlantedTerms numbers = number_influence_.Apply(numbers_, 1);
    const PlantedTerms bags = bag_influence_.Apply(effects_, 3);
    return {0.4 * numbers.main + bags.main, 0.4 * numbers.interaction + bags.interaction};
  }

 private:
  static constexpr size_t kNumbers = 13;
  static constexpr std::array<int, 26> kSizes = {3, 2, 1, 2, 6, 1, 1,  1,   1,  7,  3, 8, 1,
                                                 6, 9, 5, 1, 1, 1, 12, 100, 27, 10, 3, 1, 1};
  static constexpr std::array<uint64_t, 26> kRows = {
      40000000, 39060, 17295, 7424, 20265, 3,  7122,     1543,     63,       40000000, 3067956, 405282, 10,
      2209,     11938, 155,   4,    976,   14, 40000000, 40000000, 40000000, 590152,   12973,   108,    36};

  bool covers_;
  uint64_t drawn_ = 0;
  Influence number_influence_{kNumbers, 0.5};
  Influence bag_influence_{kRows.size(), 0.3};
  std::vector<double> numbers_ = std::vector<double>(kNumbers);
  std::vector<double> effects_ = std::vector<double>(kRows.size());
};

// An address and 16 numbers. There are 20 million addresses: 200 hosts in each of 25 /24s of 50 /16s of 80
// /8s.
class Addresses final : public Workload {
 public:
  explicit Addresses(uint64_t covered) : cover_(covered, 1, SpellAddress) {}
  std::string Header() const override { return "label,ip" + NumberedNames('x', kNumbers) + "\n"; }
  uint64_t RowsToCover() const override { return cover_.buckets(); }

  PlantedTerms AppendRow(Random& random, std::string& text) override {
    const uint64_t address = cover_.active() ? cover_.Next(0) : Draw(random);
    SpellAddress(address, text += ',');
    AppendNumbers(random, numbers_, text);
    const double region = Effect(0, address >> 24);
    return {0.7 * region + Effect(1, address >> 16) + Effect(2, address >> 8) +
                0.5 * influence_.Apply(numbers_, 0).main,
            numbers_[0] * numbers_[1] + numbers_[2] * region};
  }

 private:
  static constexpr size_t kNumbers = 16;

  static uint64_t Draw(Random& random) {
    constexpr uint64_t kNetworks = 100000;
    const uint64_t network = random.PowerLaw(kNetworks, 0.7) * 61803 % kNetworks;
    uint64_t address = 20 + network / 1250;
    // Each prefix spreads its children over the next octet in its own way.
    for (const uint64_t child : {network / 25 % 50, network % 25, random.Below(200)}) {
      address = address << 8 | (KeyedRandom(0, address) + 101 * child) % 256;
    }
    return address;
  }

  Cover cover_;
  Influence influence_{kNumbers, 0.5};
  std::vector<double> numbers_ = std::vector<double>(kNumbers);
};

}  // namespace

std::vector<std::string> WorkloadNames() {
  return {"criteo",   "criteo-small", "criteo-wide", "clicks1400", "onehot4000", "onehot4000-expanded",
          "multihot", "ip-octets",    "ip20m",       "dcnv2"};
}

std::unique_ptr<Workload> CreateWorkload(const std::string& name, bool cover_all_rows) {
  const auto covered = [&](uint64_t buckets) { return cover_all_rows ? buckets : 0; };
  if (name == "criteo" || name == "criteo-small") return std::make_unique<Criteo>(covered(1000000));
  if (name == "criteo-wide") return std::make_unique<Criteo>(covered(645277));
  if (name == "clicks1400") return std::make_unique<Clicks1400>(covered(10000));
  if (name == "onehot4000") return std::make_unique<OneHot4000>(false);
  if (name == "onehot4000-expanded") return std::make_unique<OneHot4000>(true);
  if (name == "multihot") return std::make_unique<MultiHot>(covered(1000000));
  if (name == "dcnv2") return std::make_unique<DcnV2>(cover_all_rows);
  if (name == "ip-octets" || name == "ip20m") return std::make_unique<Addresses>(covered(20000000));
  return nullptr;
}

}  // namespace tessera::engine
