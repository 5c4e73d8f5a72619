#pragma once

#include <sys/types.h>

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "tests/support/files.h"

namespace tessera::engine::test {

// A server on loopback for s3://bucket and gs://bucket, and a libhdfs for hdfs://bucket, which all have the
// same objects, count requests and fail to order. Starting one points the test's environment at it, for good.
class FakeStore {
 public:
  ~FakeStore();

  // Skips the test, and returns false, where it cannot be run. With a file that holds a certificate and its
  // key, it also answers over TLS.
  bool Start(const std::string& certificate = "");
  // Such as 127.0.0.1:40123.
  const std::string& address() const { return address_; }

  // The file that is the object.
  std::string Path(const std::string& key) const { return scratch_.Path("objects/" + key); }
  void Put(const std::string& key, const std::string& content) const;

  // Replaces the script, and forgets the requests so far. All fields may be left out:
  //   latency       Seconds before each answer.
  //   fault         An HTTP status; or "cut", to do as asked and then hang up in the middle of the answer.
  //   match         A regular expression for the requests that the fault may meet.
  //   first, count  Which of those it meets, counting from 0.
  //   page          The most names in a page of a list.
  //   parts         The most parts of an upload to S3.
  //   region        Of the bucket on S3.
  //   metadata      By key, more fields of objects on GCS.
  void Script(nlohmann::json script = nlohmann::json::object());
  // Such as "GET /bucket/key?", or through a proxy "proxied GET /bucket/key?".
  std::vector<std::string> Requests() const;
  // Those that the JVM was last started with.
  std::string JavaOptions() const { return scratch_.Read("java_options"); }

 private:
  Scratch scratch_;
  pid_t process_ = 0;
  std::string address_;
  int scripts_ = 0;
};

}  // namespace tessera::engine::test
