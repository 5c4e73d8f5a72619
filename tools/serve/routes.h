#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "tools/serve/bearer_token.h"
#include "tools/serve/messages.h"
#include "tools/serve/metrics.h"
#include "tools/serve/served_model.h"

namespace tessera::engine::serve {

// {"error": why}
Response Refusal(int code, std::string_view why);

// Whether a route only tells whether the service works. Those need no token, and no load turns them away.
inline bool IsProbe(Route route) {
  return route == Route::kHealth || route == Route::kLive || route == Route::kReady ||
         route == Route::kModelReady;
}

// Decides who gets which answer. Thread-safe.
class Routes {
 public:
  // `served` and `metrics` must outlive it.
  Routes(ServedModel& served, Metrics& metrics, std::string name, std::optional<BearerToken> token,
         uint64_t most_bytes);

  // Before the body is read: finds the route, and returns the refusal if there is one.
  std::optional<Response> Admit(Request& request) const;
  // Whether a request to score takes so little time that other connections can wait for it.
  bool IsBrief(const Request& request) const {
    return request.body.size() <= kSmallBodyBytes && request.content_encoding.empty() &&
           !served_.reads_from_disk();
  }
  // Of one that was admitted.
  Response Answer(Request& request) const;

 private:
  // For a path that names another model or version, it also says so in `fault`.
  Route Find(const Request& request, std::string& fault) const;
  absl::StatusOr<Response> Score(Request& request) const;
  Response Health(const Request& request) const;
  absl::StatusOr<Response> Dispatch(Request& request) const;

  ServedModel& served_;
  Metrics& metrics_;
  const std::string name_;
  const std::optional<BearerToken> token_;
  const uint64_t most_bytes_;
};

}  // namespace tessera::engine::serve
