// The failures that a program may act on, beyond their kind.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/cord.h"
#include "tessera/status.h"

namespace tessera::engine {

using Reason = Status::Reason;

inline constexpr const char* kReasonPayload = "tessera/reason";

inline absl::Status WithReason(Reason reason, absl::Status status) {
  if (reason != Reason::kOther)
    status.SetPayload(kReasonPayload, absl::Cord(std::string(1, static_cast<char>(reason))));
  return status;
}

inline Reason ReasonOf(const absl::Status& status) {
  const auto payload = status.GetPayload(kReasonPayload);
  return payload ? static_cast<Reason>((*payload)[0]) : Reason::kOther;
}

// The same failure in other words.
inline absl::Status WithMessage(const absl::Status& status, const std::string& message) {
  return WithReason(ReasonOf(status), {status.code(), message});
}

}  // namespace tessera::engine
