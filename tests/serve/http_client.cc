#include "tests/serve/http_client.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <stdexcept>

#include "absl/strings/str_format.h"

namespace tessera::engine::test {

nlohmann::json Reply::Json(int expected) const {
  if (code != expected)
    throw std::runtime_error(absl::StrFormat("%d instead of %d: %s", code, expected, body));
  return nlohmann::json::parse(body);
}

HttpClient::HttpClient(int port) : socket_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  const sockaddr_in address{
      .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  if (connect(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof(address)) == 0) return;
  close(socket_);
  throw std::runtime_error("cannot connect");
}

HttpClient::~HttpClient() { close(socket_); }

std::string HttpClient::Head(const std::string& route, size_t body_bytes, const std::string& headers) {
  return absl::StrFormat("%s HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n%s\r\n", route, body_bytes,
                         headers);
}

void HttpClient::Send(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t sent = send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (sent <= 0) throw std::runtime_error("cannot send");
    bytes.remove_prefix(sent);
  }
}

bool HttpClient::ReadMore() {
  std::array<char, 16384> buffer;
  const ssize_t size = recv(socket_, buffer.data(), buffer.size(), 0);
  if (size > 0) received_.append(buffer.data(), size);
  return size > 0;
}

Reply HttpClient::Receive(bool has_body) {
  while (received_.find("\r\n\r\n") == std::string::npos) {
    if (!ReadMore()) return {};
  }
  const std::string head = received_.substr(0, received_.find("\r\n\r\n") + 4);
  constexpr std::string_view kLength = "\nContent-Length: ";
  const size_t at = head.find(kLength);
  const size_t size = at == std::string::npos || !has_body ? 0 : std::stoul(head.substr(at + kLength.size()));
  while (received_.size() < head.size() + size) {
    if (!ReadMore()) return {};
  }
  Reply reply{std::stoi(head.substr(head.find(' '))), head, received_.substr(head.size(), size)};
  received_.erase(0, head.size() + size);
  return reply;
}

Reply HttpClient::Call(const std::string& route, const std::string& body, const std::string& headers) {
  Send(Head(route, body.size(), headers) + body);
  return Receive();
}

}  // namespace tessera::engine::test
