#include "engine/features/vocabulary.h"

#include <algorithm>

#include "absl/strings/escaping.h"

namespace tessera::engine {

Vocabulary::Vocabulary(std::vector<uint64_t> hashes) : hashes_(std::move(hashes)) {
  numbers_.reserve(hashes_.size());
  for (uint32_t i = 0; i < hashes_.size(); ++i) numbers_.emplace(hashes_[i], i);
}

std::optional<Vocabulary> Vocabulary::FromText(const std::string& text) {
  std::string bytes;
  if (!absl::Base64Unescape(text, &bytes) || bytes.size() % sizeof(uint64_t) != 0) return std::nullopt;
  std::vector<uint64_t> hashes(bytes.size() / sizeof(uint64_t));
  std::ranges::copy(bytes, reinterpret_cast<char*>(hashes.data()));
  return Vocabulary(std::move(hashes));
}

std::string Vocabulary::ToText() const {
  return absl::Base64Escape({reinterpret_cast<const char*>(hashes_.data()), size() * sizeof(uint64_t)});
}

}  // namespace tessera::engine
