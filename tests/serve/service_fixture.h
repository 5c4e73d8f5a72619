#pragma once

#include <gmock/gmock.h>

#include <functional>

#include "tests/cli/cli_fixture.h"
#include "tests/serve/http_client.h"

namespace tessera::engine::test {

// `tessera serve`, on loopback.
class ServiceTest : public CliTest {
 protected:
  // Trains two steps into "job".
  void SetUp() override;
  void TearDown() override;

  // Returns the model's predictions for request_.
  std::vector<double> TrainTo(int steps) const;
  void Serve(const std::string& flags = "");
  // Waits for the service to end, which it must do with 0.
  void Join();
  // Throws if it does not come true within minutes.
  static void Await(const std::function<bool()>& condition);

  // Each on a connection of its own.
  Reply Call(const std::string& route, const std::string& body = "", const std::string& headers = "") const {
    return HttpClient(port_).Call(route, body, headers);
  }
  nlohmann::json Score(const std::string& body, int code = 200) const {
    return Call("POST /score", body).Json(code);
  }

  const std::string request_ =
      R"({"examples": [{"x": 112.5, "color": "red", "tags": ["t1", "t7"]}, {"x": null, "color": "blue", "tags": []}]})";
  std::vector<double> expected_;
  pid_t service_ = 0;
  int port_ = 0;
};

}  // namespace tessera::engine::test
