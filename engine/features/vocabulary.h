#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"

namespace tessera::engine {

// Numbers some values from 0, by their hashes.
class Vocabulary {
 public:
  explicit Vocabulary(std::vector<uint64_t> hashes);

  // From and to the form of Column.vocabulary in job.proto. Nothing if `text` is not that.
  static std::optional<Vocabulary> FromText(const std::string& text);
  std::string ToText() const;

  uint64_t size() const { return hashes_.size(); }
  void Prefetch(uint64_t hash) const { numbers_.prefetch(hash); }
  // size() for any other value.
  uint64_t NumberOf(uint64_t hash) const {
    const auto found = numbers_.find(hash);
    return found == numbers_.end() ? size() : found->second;
  }

 private:
  struct AsItIs {
    size_t operator()(uint64_t hash) const { return hash; }
  };

  std::vector<uint64_t> hashes_;
  absl::flat_hash_map<uint64_t, uint32_t, AsItIs> numbers_;
};

}  // namespace tessera::engine
