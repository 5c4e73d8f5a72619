// YAML's nodes as checked values. Like yaml-cpp, all that reads them throws, and ParseSearchSpace catches.
#pragma once

#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <set>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "engine/base/text.h"

namespace tessera::engine::config {

using Names = std::vector<std::string>;
template <typename Value>
using Choices = std::vector<std::pair<std::string, Value>>;

inline constexpr int kMostTrials = 10000;
inline constexpr int kMostMerges = 16;

// Google's APIs take both maxTrials and max_trials.
inline std::string Folded(const std::string& name) {
  return absl::StrReplaceAll(absl::AsciiStrToLower(name), {{"_", ""}, {"-", ""}});
}

struct Fault : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <typename... Args>
Fault At(const YAML::Node& node, const absl::FormatSpec<Args...>& format, const Args&... args) {
  const int line = std::max(0, node.Mark().line) + 1;
  return Fault(absl::StrFormat("line %d: %s", line, absl::StrFormat(format, args...)));
}

inline std::string TextOf(const YAML::Node& node, const std::string& key) {
  if (node.IsScalar()) return node.Scalar();
  throw At(node, "%s takes a single value", key);
}

inline double NumberOf(const YAML::Node& node, const std::string& key) {
  const std::string text = TextOf(node, key);
  double number = 0;
  if (absl::SimpleAtod(text, &number) && std::abs(number) < 1e300) return number;
  throw At(node, "%s is %s, which is not a number such as 500, 0.1 or 1e-4", key, Quote(text));
}

// The entries of a mapping, under the spellings that the reader asks for. One with no value counts as absent.
class Mapping {
 public:
  // Adds to `ignored` those of its keys that are among `idle`.
  Mapping(const YAML::Node& node, const std::string& name, Names known, const Names& idle, Names& ignored,
          int merges = 0)
      : node_(node), name_(name) {
    if (!node.IsMap()) throw At(node, "%s must hold keys, such as '%s:'", name, known[0]);
    known.insert(known.end(), idle.begin(), idle.end());
    std::set<std::string> seen;
    std::vector<YAML::Node> merged;
    for (const auto& entry : node) {
      const std::string key = entry.first.Scalar();
      if (key == "<<") {
        merged.push_back(entry.second);
        continue;
      }
      const auto found = std::ranges::find(known, Folded(key), Folded);
      if (found == known.end())
        throw At(entry.first, "%s has no key %s%s", name, Quote(key), SuggestNearest(key, known));
      if (!seen.insert(*found).second) throw At(entry.first, "%s is given twice in %s", *found, name);
      if (std::ranges::find(idle, *found) != idle.end()) {
        ignored.push_back(*found);
      } else if (!entry.second.IsNull()) {
        entries_.emplace(*found, entry.second);
      }
    }
    for (const YAML::Node& other : merged) {
      // Going only backwards rules out a cycle.
      if (other.Mark().pos >= node.Mark().pos)
        throw At(node, "'<<' takes one earlier anchor, as in '<<: *a'");
      if (merged.size() > 1) throw At(node, "'<<' is given twice in %s", name);
      if (merges == kMostMerges) throw At(node, "'<<' leads through over %d anchors; use fewer", kMostMerges);
      entries_.merge(Mapping(other, name, known, idle, ignored, merges + 1).entries_);
    }
  }

  bool Has(const std::string& key) const { return entries_.contains(key); }
  // Where to point at for `key`.
  const YAML::Node& Place(const std::string& key) const { return Has(key) ? entries_.at(key) : node_; }

  YAML::Node Get(const std::string& key) const {
    if (Has(key)) return entries_.at(key);
    throw At(node_, "%s needs %s", name_, key);
  }
  std::string Text(const std::string& key) const { return TextOf(Get(key), key); }
  double Number(const std::string& key) const { return NumberOf(Get(key), key); }
  YAML::Node List(const std::string& key) const {
    const YAML::Node node = Get(key);
    if (node.IsSequence() && node.size() > 0) return node;
    throw At(node, "%s must be a list of one or more entries, each after a '- '", key);
  }
  int Count(const std::string& key, int least, int otherwise) const {
    if (!Has(key)) return otherwise;
    const double count = Number(key);
    if (count == std::trunc(count) && count >= least && count <= kMostTrials) return static_cast<int>(count);
    throw At(Place(key), "%s is %g, and must be a whole number from %d to %d", key, count, least,
             kMostTrials);
  }
  template <typename Value>
  Value Choice(const std::string& key, const Choices<Value>& choices,
               const std::optional<Value>& otherwise = std::nullopt) const {
    if (!Has(key) && otherwise) return *otherwise;
    const std::string text = Text(key);
    Names names;
    for (const auto& [name, value] : choices) {
      if (Folded(name) == Folded(text)) return value;
      names.push_back(name);
    }
    throw At(Place(key), "%s cannot be %s%s", key, Quote(text), SuggestNearest(text, names));
  }

 private:
  YAML::Node node_;
  std::string name_;
  std::map<std::string, YAML::Node> entries_;
};

}  // namespace tessera::engine::config
