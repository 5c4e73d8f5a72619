// Between the engine's statuses and the public ones.
#pragma once

#include <algorithm>
#include <array>
#include <exception>
#include <string>

#include "engine/base/reason.h"
#include "engine/base/status.h"
#include "engine/spec/messages.h"
#include "tessera/status.h"

namespace tessera::engine {

// In the order of Status::Code.
inline constexpr std::array kCodes = {
    absl::StatusCode::kOk,       absl::StatusCode::kInternal,          absl::StatusCode::kInvalidArgument,
    absl::StatusCode::kDataLoss, absl::StatusCode::kResourceExhausted, absl::StatusCode::kCancelled};

inline Status ToPublic(const absl::Status& status) {
  if (status.ok()) return {};
  const auto* const kind = std::ranges::find(kCodes, status.code());
  const auto code =
      kind == kCodes.end() ? Status::Code::kFailed : static_cast<Status::Code>(kind - kCodes.begin());
  const std::string message(status.message());
  return {code, message, ReasonOf(status), FieldsNamedIn(message)};
}

template <typename T>
StatusOr<T> ToPublic(absl::StatusOr<T> result) {
  return result.ok() ? StatusOr<T>(*std::move(result)) : ToPublic(result.status());
}

inline absl::Status FromPublic(const Status& status) {
  return WithReason(status.reason(), {kCodes.at(static_cast<size_t>(status.code())), status.message()});
}

template <typename T>
absl::StatusOr<T> FromPublic(StatusOr<T> result) {
  return result.ok() ? absl::StatusOr<T>(*std::move(result)) : FromPublic(result.status());
}

// Every call into the library goes through this, so that no exception leaves it.
template <typename Body>
auto Guarded(const Body& body) -> decltype(ToPublic(body())) try {
  return ToPublic(body());
} catch (const std::exception& error) {
  return ToPublic(FailureOf(error));
}

}  // namespace tessera::engine
