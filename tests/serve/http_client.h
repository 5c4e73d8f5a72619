#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace tessera::engine::test {

struct Reply {
  // Throws unless the code is that.
  nlohmann::json Json(int expected = 200) const;

  int code = 0;  // 0 if the server closed the connection instead.
  std::string head;
  std::string body;
};

// One connection to a port on loopback, on which a test can also send what no HTTP library would.
class HttpClient {
 public:
  explicit HttpClient(int port);
  ~HttpClient();
  HttpClient(const HttpClient&) = delete;
  HttpClient& operator=(const HttpClient&) = delete;

  // Each of `headers` ends in CRLF.
  static std::string Head(const std::string& route, size_t body_bytes, const std::string& headers = "");

  void Send(std::string_view bytes) const;
  Reply Receive(bool has_body = true);
  Reply Call(const std::string& route, const std::string& body = "", const std::string& headers = "");

 private:
  bool ReadMore();

  int socket_;
  std::string received_;
};

}  // namespace tessera::engine::test
