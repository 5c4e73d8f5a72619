// How the service treats connections: slow, many, malformed, and while it stops.
#include <sys/wait.h>

#include <csignal>
#include <deque>

#include "absl/strings/str_format.h"
#include "tests/serve/service_fixture.h"

namespace tessera::engine::test {
namespace {

using testing::HasSubstr;

TEST_F(ServiceTest, RequestsMayBeChunkedPipelinedOrSentAByteAtATime) {
  Serve("--max-request-bytes 200KiB");
  const std::string answer = Call("POST /score", request_).body;
  const std::string whole = HttpClient::Head("POST /score?a=b", request_.size()) + request_;
  const auto chunked = [](const std::string& text) {
    return absl::StrFormat("%x\r\n%s\r\n", text.size(), text);
  };
  const std::string start = "POST /score HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n";
  HttpClient client(port_);
  client.Send(whole + start + chunked(request_) + chunked(std::string(150000, ' ')) + chunked("") + whole);
  for (const char byte : whole) client.Send({&byte, 1});
  for (int i = 0; i < 4; ++i) EXPECT_EQ(client.Receive().body, answer) << i;
  client.Send(HttpClient::Head("HEAD /health", 0));
  EXPECT_EQ(client.Receive(false).code, 200);
  EXPECT_EQ(client.Call("POST /score", request_).body, answer);

  // The refusal arrives although the rest is still being sent.
  client.Send(start);
  for (int i = 0; i < 100; ++i) client.Send(chunked(std::string(100000, ' ')));
  EXPECT_THAT(client.Receive().Json(413)["error"], HasSubstr("over 204800 bytes"));
  EXPECT_EQ(client.Receive().code, 0);
}

TEST_F(ServiceTest, MalformedHttpIsRefused) {
  Serve();
  const std::vector<std::pair<std::string, int>> cases = {
      {"hello\r\n\r\n", 400},
      {"POST /score HTTP/1.1\r\nContent-Length: -1\r\n\r\n", 400},
      {"POST /score HTTP/1.1\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n", 400},
      {"POST /score HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nxyz\r\n", 400},
      {"POST /score HTTP/1.1\r\nContent-Length: 999999999999999\r\n\r\n", 413},
      {"GET /health HTTP/1.1\r\nA: " + std::string(100000, 'a'), 431},
      {"GET /health HTTP/1.0\r\n\r\n", 200}};
  for (const auto& [bytes, code] : cases) {
    HttpClient client(port_);
    client.Send(bytes);
    EXPECT_EQ(client.Receive().code, code) << bytes.substr(0, 80);
    EXPECT_EQ(client.Receive().code, 0) << bytes.substr(0, 80);
  }
}

TEST_F(ServiceTest, SlowClientsHoldNoThread) {
  Serve("--threads 1 --queue 1");
  std::deque<HttpClient> slow;
  for (int i = 0; i < 30; ++i) {
    const std::string bytes = HttpClient::Head("POST /score", 1000000) + std::string(30000, ' ');
    slow.emplace_back(port_).Send(bytes.substr(0, i % 3 == 0 ? 0 : i % 3 == 1 ? 10 : bytes.size()));
  }
  EXPECT_EQ(Score(request_), Score(request_ + std::string(30000, ' ')));
}

TEST_F(ServiceTest, SlowAndSilentClientsTimeOut) {
  Serve("--timeout 2");
  HttpClient silent(port_);
  HttpClient slow(port_);
  slow.Send(HttpClient::Head("POST /score", 100) + "{");
  EXPECT_THAT(slow.Receive().Json(408)["error"], HasSubstr("within 2 s"));
  EXPECT_EQ(slow.Receive().code, 0);
  EXPECT_EQ(silent.Receive().code, 0);
}

TEST_F(ServiceTest, AnIdleConnectionIsClosed) {
  Serve("--idle-timeout 0.1");
  HttpClient client(port_);
  EXPECT_EQ(client.Call("GET /health").code, 200);
  EXPECT_EQ(client.Receive().code, 0);
}

TEST_F(ServiceTest, AFullQueueAnswers429) {
  Serve("--threads 1 --queue 2");
  std::deque<HttpClient> clients;
  for (int i = 0; i < 20; ++i) ASSERT_EQ(clients.emplace_back(port_).Call("GET /health").code, 200);
  // So that all arrive at once.
  kill(service_, SIGSTOP);
  waitpid(service_, nullptr, WUNTRACED);
  for (const HttpClient& client : clients)
    client.Send(HttpClient::Head("POST /score", request_.size()) + request_);
  kill(service_, SIGCONT);
  std::map<int, std::string> heads;
  for (HttpClient& client : clients) {
    const Reply reply = client.Receive();
    heads[reply.code] = reply.head;
  }
  EXPECT_THAT(heads,
              testing::ElementsAre(testing::Key(200), testing::Pair(429, HasSubstr("Retry-After: 1"))));
  for (HttpClient& client : clients) EXPECT_EQ(client.Call("POST /score", request_).code, 200);
}

TEST_F(ServiceTest, LargeBodiesTogetherAreBounded) {
  Serve();
  const std::string most((16 << 20) - 1, ' ');
  std::deque<HttpClient> clients;
  for (int i = 0; i < 17; ++i)
    clients.emplace_back(port_).Send(HttpClient::Head("POST /score", most.size() + 1) + most);
  Await([&] { return Call("GET /metrics").body.find(R"({route="score",code="429"})") != std::string::npos; });
  EXPECT_EQ(Call("POST /score", request_).code, 200);
  clients.clear();
  Await([&] { return Call("POST /score", request_ + most.substr(1000)).code == 200; });
}

TEST_F(ServiceTest, BeyondItsConnectionsItAnswersOnlyProbes) {
  Serve("--connections 1");
  {
    HttpClient first(port_);
    ASSERT_EQ(first.Call("GET /health").code, 200);
    EXPECT_THAT(Score(request_, 429)["error"], HasSubstr("over 1 connections"));
    EXPECT_EQ(Call("GET /v2/health/live").code, 200);
  }
  Await([&] { return Call("POST /score", request_).code == 200; });
}

TEST_F(ServiceTest, ItFinishesWhatHasBegunWhenItIsStopped) {
  Serve();
  HttpClient idle(port_);
  ASSERT_EQ(idle.Call("GET /health").code, 200);
  HttpClient busy(port_);
  busy.Send(HttpClient::Head("POST /score", request_.size(), "Expect: 100-continue\r\n"));
  ASSERT_EQ(busy.Receive().code, 100);
  HttpClient probe(port_);
  probe.Send("GET /v2/health/ready HTTP/1.1\r\n");

  kill(service_, SIGTERM);
  EXPECT_EQ(idle.Receive().code, 0);
  probe.Send("\r\n");
  EXPECT_EQ(probe.Receive().code, 503);
  busy.Send(request_);
  EXPECT_EQ(busy.Receive().Json()["predictions"][0]["value"].get<float>(), static_cast<float>(expected_[0]));
  Join();
}

}  // namespace
}  // namespace tessera::engine::test
