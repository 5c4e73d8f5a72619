#include "tools/serve/bearer_token.h"

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <system_error>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "engine/base/text.h"
#include "engine/io/typed_cell.h"

namespace tessera::engine::serve {

absl::StatusOr<BearerToken> BearerToken::Read(const std::string& path, Reporter& reporter) {
  constexpr size_t kLongest = 4096;
  constexpr size_t kHardToGuess = 16;
  // As a stream, so that the secret can come through a pipe.
  std::ifstream file(path, std::ios::binary);
  std::string secret(kLongest + 1, '\0');
  file.read(secret.data(), std::ssize(secret));
  if (!file.is_open() || file.bad())
    return BadJob("--token-file: cannot read %s: %s", Quote(path), std::generic_category().message(errno));
  secret.resize(file.gcount());
  const bool is_too_long = secret.size() > kLongest;
  absl::StripAsciiWhitespace(&secret);
  if (secret.empty() || is_too_long || !std::ranges::all_of(secret, absl::ascii_isgraph)) {
    return BadJob(
        "--token-file: %s must hold one word of 1 to %d ASCII characters, such as the output of "
        "openssl rand -hex 32",
        Quote(path), kLongest);
  }
  if (secret.size() < kHardToGuess) {
    reporter.Warn(
        {"short_token", absl::StrFormat("the token in %s has under %d characters, so it can be guessed",
                                        Quote(path), kHardToGuess)});
  }
  return BearerToken(std::move(secret));
}

bool BearerToken::IsIn(std::string_view authorization) const {
  constexpr absl::string_view kScheme = "Bearer ";
  if (!absl::StartsWithIgnoreCase({authorization.data(), authorization.size()}, kScheme)) return false;
  const std::string_view given = TrimPadding(authorization.substr(kScheme.size()));
  volatile size_t difference = given.size() ^ secret_.size();  // Volatile, so that the loop cannot end early.
  for (size_t i = 0; i < given.size(); ++i)
    difference = difference | static_cast<uint8_t>(given[i] ^ secret_[i % secret_.size()]);
  return difference == 0;
}

}  // namespace tessera::engine::serve
