#pragma once

#include <string>
#include <string_view>

#include "engine/base/reporter.h"
#include "engine/base/status.h"

namespace tessera::engine::serve {

// The secret that callers must send.
class BearerToken {
 public:
  static absl::StatusOr<BearerToken> Read(const std::string& path, Reporter& reporter);

  // Of an Authorization header. Its time tells nothing of how much of the secret is right.
  bool IsIn(std::string_view authorization) const;

 private:
  explicit BearerToken(std::string secret) : secret_(std::move(secret)) {}

  std::string secret_;
};

}  // namespace tessera::engine::serve
