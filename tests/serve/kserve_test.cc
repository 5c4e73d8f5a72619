// KServe's v2 protocol.
#include <cstdlib>

#include "tests/serve/service_fixture.h"

namespace tessera::engine::test {
namespace {

using nlohmann::json;
using testing::HasSubstr;

constexpr const char* kInfer = "POST /v2/models/model/infer";

json Inference() {
  return json::parse(R"({"id": "a\"b", "inputs": [
      {"name": "x", "datatype": "FP32", "shape": [2, 1], "data": [[112.5], [null]]},
      {"name": "y", "datatype": "INT8", "shape": [1], "data": [1]},
      {"name": "tags", "datatype": "BYTES", "shape": [2, 2], "data": ["t1", "t7", "", ""]},
      {"name": "color", "datatype": "BYTES", "shape": [2], "data": ["red", "blue"]}]})");
}

TEST_F(ServiceTest, KServeDescribesAndScoresTheModel) {
  Serve("--name clicks");
  EXPECT_EQ(Call("GET /v2").Json()["extensions"], json::array({"binary_tensor_data"}));
  for (const std::string model : {"/v2/models/clicks", "/v2/models/clicks/versions/1"}) {
    EXPECT_EQ(Call("GET " + model + "/ready").Json()["ready"], true);
    const json metadata = Call("GET " + model).Json();
    EXPECT_EQ(metadata["inputs"][1], json::parse(R"({"name": "color", "datatype": "BYTES", "shape": [-1]})"));
    EXPECT_EQ(metadata["outputs"],
              json::parse(R"([{"name": "prediction", "datatype": "FP32", "shape": [-1]}])"));
    const json answer = Call("POST " + model + "/infer", Inference().dump()).Json();
    EXPECT_EQ(answer["model_name"], "clicks");
    EXPECT_EQ(answer["id"], "a\"b");
    EXPECT_EQ(answer["parameters"]["step"], 2);
    EXPECT_EQ(answer["outputs"][0]["shape"], json::array({2}));
    EXPECT_EQ(answer["outputs"][0]["data"].get<std::vector<float>>(),
              std::vector<float>(expected_.begin(), expected_.end()));
  }
  EXPECT_THAT(Call(kInfer, Inference().dump()).Json(404)["error"], HasSubstr("this one is 'clicks'"));
  EXPECT_THAT(Call("GET /v2/models/clicks/versions/2/ready").Json(404)["error"], HasSubstr("no version '2'"));
}

TEST_F(ServiceTest, FaultsOfTensorsAreNamed) {
  Serve();
  struct Case {
    const char* place;
    const char* value;
    const char* phrase;
    int code = 400;
  };
  for (const Case& each : std::vector<Case>{
           {"/inputs", "7", "the body must be"},
           {"/inputs/0", "7", "an object with a name"},
           {"/inputs/0/name", R"("X")",
            "input 'x' is absent; the model needs one for each column, and does not use 'X'"},
           {"/inputs/1/name", R"("x")", "input 'x' is there twice"},
           {"/inputs/0/datatype", R"("FP33")", "input 'x': there is no datatype 'FP33'; did you mean 'FP32'"},
           {"/inputs/0/shape", "[]", "its shape must be"},
           {"/inputs/0/shape", "[-2]", "its shape must be"},
           {"/inputs/0/shape", "[2, 1, 1]", "its shape must be"},
           {"/inputs/0/shape", "[2, 0]", "its shape must be"},
           {"/inputs/0/shape", "[2, 2]", "neither a bag nor a vector"},
           {"/inputs/0/shape", "[3]", "input 'color' has 2 examples, and input 'x' has 3"},
           {"/inputs/0/shape", "[100001]", "over 100000 examples", 413},
           {"/inputs/2/shape", "[2, 9223372036854775808]", "over 4000000 values", 413},
           {"/inputs/0/data", "null", "it needs a list as its data"},
           {"/inputs/0/data", "[1]", "it has 1 values, and its shape says 2"},
           {"/inputs/0/data", "[1, 2, 3]", "it has 3 values, and its shape says 2"},
           {"/inputs/0/data", "[[1, 2]]", "a list in its data has 2 values"},
           {"/inputs/0/data", "[1, {}]", "its data must be"},
           {"/inputs/0/data", R"([1, "12o"])", "at index 1: column 'x': '12o'"},
           {"/inputs/2/data/0", R"("a|b")", "without '|'"},
           {"/inputs/0/parameters", R"({"binary_data_size": 8})", "but 0 bytes are left"},
           {"/outputs", R"([{"name": "score"}])", "there is no output 'score'"},
           {"/outputs", R"([{"name": "prediction"}, {"name": "prediction"}])", "twice"},
           {"/outputs", R"([{"name": "prediction", "parameters": {"classification": 1}}])",
            "not supported"}}) {
    json request = Inference();
    request[json::json_pointer(each.place)] = json::parse(each.value);
    EXPECT_THAT(Call(kInfer, request.dump()).Json(each.code)["error"], HasSubstr(each.phrase));
  }

  const auto with_colors = [&](const std::string& bytes, const std::string& more = "") {
    json request = Inference();
    request["inputs"][3]["parameters"]["binary_data_size"] = bytes.size();
    const std::string text = request.dump();
    return Call(kInfer, text + bytes + more,
                "Inference-Header-Content-Length: " + std::to_string(text.size()) + "\r\n");
  };
  const std::string colors("\3\0\0\0red\4\0\0\0blue", 15);
  EXPECT_EQ(with_colors(colors).Json(), Call(kInfer, Inference().dump()).Json());
  for (size_t size = 0; size < colors.size(); ++size)
    EXPECT_EQ(with_colors(colors.substr(0, size)).code, 400);
  EXPECT_THAT(with_colors("\xff\xff\xff\xff").Json(400)["error"], HasSubstr("ends inside a value"));
  EXPECT_THAT(with_colors(colors, "!").Json(400)["error"], HasSubstr("belong to no input"));
  EXPECT_THAT(Call(kInfer, "{}", "Inference-Header-Content-Length: 3\r\n").Json(400)["error"],
              HasSubstr("within the body's 2 bytes"));
}

// TESSERA_PYTHON names an interpreter with the packages of tools/requirements.txt.
TEST_F(ServiceTest, TritonsClientAndPrometheusParserAgreeWithPredict) {
  const char* python = std::getenv("TESSERA_PYTHON");  // NOLINT(concurrency-mt-unsafe)
  if (python == nullptr) GTEST_SKIP() << "TESSERA_PYTHON is not set";
  const Outcome outcome = Run(Command::Other(
      std::string(python) + " '" + SourcePath("tests/serve/other_clients.py") + "' " + Program("tessera")));
  EXPECT_EQ(outcome.code, 0) << outcome.err;
}

}  // namespace
}  // namespace tessera::engine::test
