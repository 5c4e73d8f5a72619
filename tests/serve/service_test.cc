// The service's own routes, its flags, and how it swaps models.
#include <filesystem>
#include <thread>

#include "absl/strings/str_format.h"
#include "tests/serve/service_fixture.h"

namespace tessera::engine::test {
namespace {

using nlohmann::json;
using testing::AllOf;
using testing::HasSubstr;

TEST_F(ServiceTest, NoRequestFailsUnderLoadWhileModelsAreSwapped) {
  Serve("--watch");
  std::map<int64_t, std::vector<double>> expected = {{2, expected_}};
  std::array<std::vector<Reply>, 8> replies;
  {
    std::vector<std::jthread> threads;
    threads.reserve(replies.size());
    for (std::vector<Reply>& own : replies) {
      // Every other one is large enough for the scoring threads.
      threads.emplace_back(
          [&, body = request_ + std::string(threads.size() % 2 * 20000, ' ')](const std::stop_token& stop) {
            HttpClient client(port_);
            for (int after_stop = 0; after_stop < 20; after_stop += stop.stop_requested() ? 1 : 0) {
              own.push_back(client.Call("POST /score", body));
              std::this_thread::sleep_for(std::chrono::milliseconds(2));
            }
          });
    }
    for (int steps = 3; steps <= 6; ++steps) {
      expected[steps] = TrainTo(steps);
      Await([&] { return Call("GET /health").Json()["step"] == steps; });
      EXPECT_EQ(Call("POST /reload").Json()["step"], steps);
      EXPECT_EQ(Call("GET /metrics").code, 200);
    }
  }
  size_t examples = 0;
  for (const std::vector<Reply>& own : replies) {
    EXPECT_EQ(own.back().Json()["predictions"][0]["step"], 6);
    for (const Reply& reply : own) {
      const json answer = reply.Json()["predictions"];
      for (const int i : {0, 1})
        ASSERT_EQ(answer[i]["value"].get<float>(), static_cast<float>(expected.at(answer[0]["step"])[i]));
      examples += 2;
    }
  }
  EXPECT_THAT(Call("GET /metrics").body,
              HasSubstr(absl::StrFormat("tessera_column_examples_total{column=\"x\"} %d\n", examples)));
}

TEST_F(ServiceTest, WatchingOutlastsAHalfCopiedModelAndFollowsALink) {
  namespace fs = std::filesystem;
  Ok("export --model job --out first");
  fs::create_symlink("first", scratch_.Path("current"));
  Serve("--model current --watch");
  TrainTo(3);
  fs::create_directory(scratch_.Path("copy"));
  fs::copy(scratch_.Path("job/model.txtpb"), scratch_.Path("copy"));
  fs::create_symlink("copy", scratch_.Path("next"));
  fs::rename(scratch_.Path("next"), scratch_.Path("current"));
  Await([&] {
    return scratch_.Read("service.err").find("warning: the model of step 2 stays") != std::string::npos;
  });
  EXPECT_EQ(Score(request_)["predictions"][0]["step"], 2);
  fs::copy(scratch_.Path("job"), scratch_.Path("copy"),
           fs::copy_options::skip_existing | fs::copy_options::recursive);
  Await([&] { return Score(request_)["predictions"][0]["step"] == 3; });
}

TEST_F(ServiceTest, FaultsAreNamed) {
  Serve("--max-request-bytes 4000");
  EXPECT_THAT(Score(R"({"examples": [{"x": 1,}]})", 400)["error"],
              AllOf(HasSubstr("line 1, column 23"), HasSubstr("unexpected '}'")));
  EXPECT_THAT(Score("\"\xff\"", 400)["error"], HasSubstr("UTF-8"));
  EXPECT_THAT(Score("[1e999]", 400)["error"], HasSubstr("overflow"));
  EXPECT_THAT(Score("[123456789012345678901]", 400)["error"], HasSubstr("send it as a string"));
  EXPECT_THAT(Score(std::string(2000, '[') + std::string(2000, ']'), 400)["error"], HasSubstr("too deep"));
  EXPECT_THAT(Score("", 400)["error"], HasSubstr("empty"));
  EXPECT_THAT(Score("[]", 400)["error"], HasSubstr("examples"));
  EXPECT_THAT(Score(std::string(4001, ' '), 413)["error"], HasSubstr("over 4000 bytes"));
  EXPECT_THAT(Call("GET /score").Json(404)["error"], HasSubstr("POST /score"));
  EXPECT_THAT(
      Call("POST /score", "--a--", "Content-Type: multipart/form-data; boundary=a\r\n").Json(400)["error"],
      HasSubstr("not a form"));

  const json answers = Score(R"({"examples": [{"x": "12o", "color": 1, "tags": "t1"}, {"x": 1}, 7,
      {"x": 1, "color": "red", "tags": ["a|b"]}, {"tags": null, "other": [], "x": "1", "color": true},
      {"x": 1, "color": ["red"], "tags": []}, {"x": NaN, "color": "blue", "tags": [], "\"NaN": 1}]})")
      ["predictions"];
  EXPECT_THAT(answers[0]["error"], HasSubstr("column 'x': '12o'"));
  EXPECT_THAT(answers[1]["error"], HasSubstr("column 'color': it is absent"));
  EXPECT_THAT(answers[2]["error"], HasSubstr("must be an object"));
  EXPECT_THAT(answers[3]["error"], HasSubstr("without '|'"));
  EXPECT_GT(answers[4]["value"], 0);
  EXPECT_THAT(answers[5]["error"], HasSubstr("takes no list"));
  EXPECT_EQ(answers[6]["value"].get<float>(), static_cast<float>(expected_[1]));
  EXPECT_EQ(Score(R"({"examples": []})"), json::parse(R"({"predictions": []})"));

  scratch_.Write("job/model.txtpb", "damaged");
  EXPECT_THAT(Call("POST /reload").Json(500)["error"], HasSubstr("model.txtpb is damaged"));
  EXPECT_EQ(Call("GET /health").Json(),
            json::parse(R"({"status": "ok", "step": 2, "columns": ["x", "color", "tags"]})"));
  EXPECT_THAT(Call("GET /metrics").body,
              AllOf(HasSubstr("\ntessera_bad_examples_total 5\n"),
                    HasSubstr("tessera_reloads_total{result=\"failed\"} 1\n"),
                    HasSubstr("tessera_requests_total{route=\"score\",code=\"413\"} 1\n")));
}

TEST_F(ServiceTest, ListsAndObjectsAreVectorsAndWeightedBagsAndClassesHaveProbabilities) {
  std::string csv = "label,v,items\n";
  for (int i = 0; i < 300; ++i)
    absl::StrAppendFormat(&csv, "c%d,[%d 0.5],i%d:0.25 j:%d\n", i % 3, i % 3, i % 5, i % 4);
  scratch_.Write("classes.csv", csv);
  scratch_.Write("rows.csv", "v,items\n[2 nan],i1:0.25 j:2\n");
  Ok("train --train-files classes.csv --loss softmax --vector v --weighted items --device cpu --job-dir "
     "classes --train-steps 5");
  const std::vector<double> last_class =
      Predictions(Ok("predict --device cpu --files rows.csv --model classes"));
  Serve("--model classes");
  const json answers =
      Score(R"({"examples": [{"v": [2, null], "items": {"i1": 0.25, "j": 2}}, {"v": [[1], 2], "items": {}},
      {"v": [], "items": {"j": []}}, {"v": {}, "items": null}]})")["predictions"];
  EXPECT_EQ(answers[0]["probabilities"].size(), 3U);
  EXPECT_EQ(answers[0]["probabilities"]["c2"].get<float>(), static_cast<float>(last_class[0]));
  EXPECT_THAT(answers[1]["error"], HasSubstr("column 'v': its values must be numbers"));
  EXPECT_THAT(answers[2]["error"], HasSubstr("column 'items': its values must be numbers"));
  EXPECT_THAT(answers[3]["error"], HasSubstr("an object is not a value"));
}

TEST_F(ServiceTest, ACompressedBodyCountsWithItsWholeSize) {
  Serve("--max-request-bytes 4000");
  const auto call = [&](const std::string& text, size_t cut = 0) {
    scratch_.Write("body.gz", text);
    const std::string packed = scratch_.Read("body.gz");
    return Call("POST /score", packed.substr(0, packed.size() - cut), "Content-Encoding: gzip\r\n");
  };
  EXPECT_EQ(call(request_).Json(), Score(request_));
  EXPECT_THAT(call(std::string(100000, ' ')).Json(413)["error"], HasSubstr("decompressed"));
  EXPECT_THAT(call(request_, 9).Json(400)["error"], HasSubstr("cut short"));
  EXPECT_THAT(Call("POST /score", request_, "Content-Encoding: br\r\n").Json(415)["error"],
              HasSubstr("'br'"));
}

TEST_F(ServiceTest, AllRoutesButHealthAskForTheToken) {
  scratch_.Write("token", "0123456789abcdef\r\n");
  Serve("--token-file token");
  for (const char* route : {"POST /score", "POST /reload", "GET /metrics", "GET /v2", "GET /v2/models/model",
                            "POST /v2/models/model/infer", "GET /nothing"}) {
    SCOPED_TRACE(route);
    EXPECT_THAT(Call(route, request_).head, AllOf(HasSubstr(" 401 "), HasSubstr("WWW-Authenticate: Bearer")));
    EXPECT_NE(Call(route, request_, "authorization: bearer 0123456789abcdef\r\n").code, 401);
  }
  for (const std::string wrong : {"Bearer", "Bearer 0123456789abcde", "Bearer 0123456789abcdeF",
                                  "Bearer 0123456789abcdef0123456789abcdef", "Basic 0123456789abcdef"})
    EXPECT_EQ(Call("POST /score", request_, "Authorization: " + wrong + "\r\n").code, 401) << wrong;
  for (const char* route : {"GET /v2/health/live", "GET /v2/health/ready", "GET /v2/models/model/ready"})
    EXPECT_EQ(Call(route).code, 200) << route;
  EXPECT_EQ(Call("GET /health").Json(), json::parse(R"({"status": "ok", "step": 2})"));
  EXPECT_EQ(Call("GET /health", "a body").code, 413);
}

TEST_F(ServiceTest, WithoutATokenWebPagesAreRefused) {
  Serve();
  for (const char* route : {"POST /score", "POST /reload"})
    EXPECT_EQ(Call(route, request_, "Origin: http://page.test\r\n").code, 403) << route;
}

TEST_F(ServiceTest, BadFlagsAreNamed) {
  // Refused before any socket is opened, and the model is absent so that it could never listen.
  ExpectFailure("serve --model absent --host 0.0.0.0", 2, {"'0.0.0.0'", "needs --token-file"});
  ExpectFailure("serve --model absent --host ::", 2, {"needs --token-file"});
  const std::string serve = "serve --port 0 --model absent ";
  ExpectFailure(serve, 2, {"absent"});
  ExpectFailure(serve + "--wach", 2, {"did you mean '--watch'"});
  ExpectFailure(serve + "--port 65536", 2, {"--port", "0 to 65535"});
  ExpectFailure(serve + "--timeout nan", 2, {"--timeout", "seconds"});
  ExpectFailure(serve + "--max-request-bytes much", 2, {"--max-request-bytes", "'much'"});
  ExpectFailure(serve + "--name a/b", 2, {"--name", "'a/b'"});
  ExpectFailure(serve + "--token-file none", 2, {"'none'", "No such file"});
  ExpectFailure(serve + "--token-file job", 2, {"'job'", "directory"});
  ExpectFailure(serve + "--token-file ''", 2, {"--token-file"});
  scratch_.Write("blank", "\n");
  ExpectFailure(serve + "--token-file blank", 2, {"'blank'", "one word"});
  ExpectFailure(serve + "--model job --model-memory 1KiB", 4, {"limit"});
  Serve();
  ExpectFailure("serve --model job --port " + std::to_string(port_), 1,
                {"cannot listen on 127.0.0.1:", "in use", "--port"});
}

}  // namespace
}  // namespace tessera::engine::test
