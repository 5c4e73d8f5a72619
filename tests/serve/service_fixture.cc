#include "tests/serve/service_fixture.h"

#include <csignal>
#include <stdexcept>
#include <thread>
#include <utility>

namespace tessera::engine::test {

void ServiceTest::SetUp() {
  scratch_.Write("train.csv", MixedTable(1000, 1));
  scratch_.Write("test.csv", "x,color,tags\n112.5,red,t1|t7\n,blue,\n");
  expected_ = TrainTo(2);
}

void ServiceTest::TearDown() {
  if (service_ == 0) return;
  kill(service_, SIGTERM);
  Join();
}

std::vector<double> ServiceTest::TrainTo(int steps) const {
  Ok("train --train-files train.csv --label y --weight w --device cpu --job-dir job --train-steps " +
     std::to_string(steps));
  return Predictions(Ok("predict --device cpu --files test.csv --model job"));
}

void ServiceTest::Serve(const std::string& flags) {
  scratch_.Write("service.out", "");
  scratch_.Write("service.err", "");
  // No timeout comes into play, however busy the machine, unless the test sets it.
  service_ = Start("serve --model job --port 0 --threads 2 --timeout 1000 --idle-timeout 1000 " + flags +
                   " >service.out 2>service.err");
  std::string said;
  Await([&] {
    return (said = scratch_.Read("service.out")).ends_with('\n') ||
           scratch_.Read("service.err").starts_with("error");
  });
  if (!said.starts_with("Listening on http://127.0.0.1:"))
    throw std::runtime_error(said + scratch_.Read("service.err"));
  port_ = std::stoi(said.substr(said.rfind(':') + 1));
}

void ServiceTest::Join() {
  EXPECT_EQ(Wait(std::exchange(service_, 0)).code, 0) << scratch_.Read("service.err");
}

void ServiceTest::Await(const std::function<bool()>& condition) {
  for (int tries = 0; !condition(); ++tries) {
    if (tries == 20000) throw std::runtime_error("it never came true");
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

}  // namespace tessera::engine::test
