#pragma once

#include <memory>
#include <string>

#include "absl/functional/function_ref.h"
#include "tools/serve/limits.h"
#include "tools/serve/routes.h"

namespace tessera::engine::serve {

struct Address {
  std::string digits;
  bool is_loopback = false;
};

// Of a name with several addresses, the first of IPv4.
absl::StatusOr<Address> ResolveHost(const std::string& host);

// Carries HTTP/1.1. Each connection belongs to one of a few event loops, which never wait for a client. A
// loop scores brief requests itself, and hands all other work to threads that touch no socket.
class HttpServer {
 public:
  // Port 0 picks a free one.
  static absl::StatusOr<std::unique_ptr<HttpServer>> Bind(const Address& address, int port,
                                                          const Limits& limits);
  virtual ~HttpServer() = default;

  // Returns its URL.
  virtual absl::StatusOr<std::string> Listen() = 0;
  // Serves until `should_stop`, and returns once the requests that had begun by then are answered.
  virtual void Run(const Routes& routes, Metrics& metrics, absl::FunctionRef<bool()> should_stop) = 0;
};

}  // namespace tessera::engine::serve
