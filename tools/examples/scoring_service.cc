// An HTTP service that scores JSON with a saved model. docs/library.md describes its routes.
//
//   scoring_service --model DIR [--port 8080]
#include <httplib.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <csignal>
#include <cstdio>
#include <deque>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "tessera/model.h"

namespace {

using nlohmann::json;

void Reply(httplib::Response& response, int code, const json& body) {
  response.status = code;
  response.set_content(body.dump(-1, ' ', false, json::error_handler_t::replace) + "\n", "application/json");
}

void Refuse(httplib::Response& response, int code, const std::string& why) {
  Reply(response, code, {{"error", why}});
}

tessera::Value ValueOf(const json& scalar) {
  if (scalar.is_string()) return scalar.get_ref<const std::string&>();
  if (scalar.is_boolean()) return scalar.get<bool>();
  if (scalar.is_number_unsigned()) return scalar.get<uint64_t>();
  if (scalar.is_number_integer()) return scalar.get<int64_t>();
  return scalar.is_number() ? scalar.get<double>() : tessera::Value();
}

// The examples of a request, as a model takes them.
class Batch {
 public:
  explicit Batch(tessera::ModelInfo info) : info_(std::move(info)) {}

  // Returns what is wrong with the example, which is then left out.
  std::string Add(const json& example) {
    const size_t start = values_.size();
    std::string fault = example.is_object() ? "" : "an example must be an object";
    for (size_t i = 0; i < info_.columns.size() && fault.empty(); ++i) {
      const auto cell = example.find(info_.columns[i]);
      fault = cell == example.end() ? "it is absent; null stands for a missing value"
                                    : AddCell(*cell, info_.column_types[i]);
      if (!fault.empty()) fault.insert(0, "column '" + info_.columns[i] + "': ");
    }
    if (!fault.empty()) values_.resize(start);
    return fault;
  }

  tessera::Examples examples() const { return {info_.columns, values_}; }

 private:
  std::string AddCell(const json& cell, tessera::ColumnType type) {
    if (cell.is_array() ? type == tessera::ColumnType::kVector
                        : cell.is_object() && type == tessera::ColumnType::kWeightedBag) {
      if (std::ranges::any_of(cell, &json::is_structured)) return "its values must be numbers";
      values_.emplace_back(bags_.emplace_back(cell.dump()));
      return "";
    }
    if (cell.is_object()) return "an object is not a value";
    if (!cell.is_array()) {
      values_.push_back(ValueOf(cell));
      return "";
    }
    if (type != tessera::ColumnType::kBag) return "it is not a bag, so it takes no list";
    std::string& bag = bags_.emplace_back();
    for (const json& member : cell) {
      const tessera::Value value = ValueOf(member);
      if (member.is_structured() || value.text().find(info_.multi_separator) != std::string_view::npos) {
        return std::string("a bag's values must be plain, and without '") + info_.multi_separator + "'";
      }
      if (!bag.empty()) bag += info_.multi_separator;
      bag += value.text();
    }
    values_.emplace_back(bag);
    return "";
  }

  const tessera::ModelInfo info_;
  std::vector<tessera::Value> values_;
  std::deque<std::string> bags_;  // They do not move.
};

void Score(const tessera::Model& model, const std::string& body, httplib::Response& response) {
  json request;
  try {
    request = json::parse(body);
  } catch (const json::exception& error) {
    const std::string what = error.what();
    return Refuse(response, 400, "malformed JSON: " + what.substr(what.find("] ") + 2, 300));
  }
  if (!request.is_object() || !request["examples"].is_array()) {
    return Refuse(response, 400, R"(the body must be {"examples": [{"COLUMN": VALUE, ...}, ...]})");
  }

  constexpr size_t kMostExamples = 10000;  // Errors could make the answer far larger than the request.
  if (request["examples"].size() > kMostExamples) {
    return Refuse(response, 413, "the request has over " + std::to_string(kMostExamples) + " examples");
  }

  Batch batch(model.Info());
  json answers = json::array();
  for (const json& example : request["examples"]) {
    const std::string fault = batch.Add(example);
    answers.push_back(fault.empty() ? json() : json{{"error", fault}});
  }
  std::vector<tessera::Prediction> predictions(batch.examples().size());
  const std::vector<std::string>& classes = model.Classes();
  std::vector<float> probabilities(predictions.size() * classes.size());
  if (const tessera::Status status = model.Score(batch.examples(), predictions, probabilities);
      !status.ok()) {
    return Refuse(response, 500, status.message());
  }
  size_t next = 0;
  for (json& answer : answers) {
    if (!answer.is_null()) continue;
    const tessera::Prediction& prediction = predictions[next];
    answer = prediction.status.ok() ? json{{"value", prediction.value}, {"step", prediction.step}}
                                    : json{{"error", prediction.status.message()}};
    for (size_t i = 0; prediction.status.ok() && i < classes.size(); ++i) {
      answer["probabilities"][classes[i]] = probabilities[next * classes.size() + i];
    }
    ++next;
  }
  Reply(response, 200, {{"predictions", std::move(answers)}});
}

void AddRoutes(httplib::Server& server, tessera::Model& model, const std::string& path, size_t most_bytes) {
  using httplib::ContentReader;
  using httplib::Request;
  using httplib::Response;
  const auto describe = [&model](Response& response) {
    const tessera::ModelInfo info = model.Info();
    Reply(response, 200, {{"status", "ok"}, {"step", info.step}, {"columns", info.columns}});
  };
  server.Get("/health", [describe](const Request&, Response& response) { describe(response); });

  // The path is the operator's, never the caller's.
  server.Post("/reload", [&model, path, describe](const Request&, Response& response, const ContentReader&) {
    const tessera::Status status = model.Reload(path);
    status.ok() ? describe(response) : Refuse(response, 500, status.message());
    response.set_header("Connection", "close");  // Any body is left unread.
  });

  // The body is counted here, since the server's own limit misses one that is chunked or compressed.
  server.Post("/score", [&model, most_bytes](const Request& request, Response& response,
                                             const ContentReader& read) {
    if (request.is_multipart_form_data()) {
      read([](const httplib::MultipartFormData&) { return true; }, [](const char*, size_t) { return true; });
      return Refuse(response, 400, "the body must be JSON, not a form");
    }
    std::string body;
    bool is_too_large = false;
    const bool is_whole = read([&](const char* bytes, size_t size) {
      is_too_large |= body.size() + size > most_bytes;
      if (!is_too_large) body.append(bytes, size);
      return true;  // The rest is dropped, so that the caller gets to hear the answer.
    });
    if (is_too_large)
      return Refuse(response, 413, "the request is over " + std::to_string(most_bytes) + " bytes");
    is_whole ? Score(model, body, response) : Refuse(response, 400, "the body cannot be read");
  });

  // Otherwise the server would read the whole body of a request that has no route.
  server.set_pre_routing_handler([](const Request& request, Response& response) {
    const std::string route = request.method + " " + request.path;
    if (route == "POST /score" || route == "POST /reload" || route == "GET /health") {
      return httplib::Server::HandlerResponse::Unhandled;
    }
    Refuse(response, 404, "the routes are POST /score, POST /reload and GET /health");
    response.set_header("Connection", "close");
    return httplib::Server::HandlerResponse::Handled;
  });
}

}  // namespace

int main(int argc, char** argv) {
  std::string path;
  std::string host = "127.0.0.1";
  int port = 8080;
  size_t most_bytes = 1 << 20;
  int connections = 64;
  CLI::App app("Scores JSON over HTTP with a saved model.");
  app.option_defaults()->always_capture_default();
  app.add_option("--model", path, "A job directory or an export; POST /reload reads it again")->required();
  app.add_option("--host", host, "The address to listen on. There is no authentication");
  app.add_option("--port", port, "0 picks a free one")->check(CLI::Range(0, 65535));
  app.add_option("--max-request-bytes", most_bytes, "A larger body gets a 413");
  app.add_option("--connections", connections, "Served at once; more wait")->check(CLI::Range(1, 4096));
  CLI11_PARSE(app, argc, argv);

  auto model = tessera::Model::Open(path);
  if (const tessera::Status status = model.ok() ? model->WaitUntilLoaded() : model.status(); !status.ok()) {
    std::fprintf(stderr, "error: %s\n", status.message().c_str());
    return static_cast<int>(status.code());
  }

  std::signal(SIGPIPE, SIG_IGN);
  httplib::Server server;
  server.new_task_queue = [connections] { return new httplib::ThreadPool(connections); };
  server.set_tcp_nodelay(true);
  server.set_keep_alive_max_count(10000);
  // The default would let a second service share the port unnoticed.
  server.set_socket_options([](int socket) {
    const int on = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
  });
  AddRoutes(server, *model, path, most_bytes);
  const int bound = port == 0 ? server.bind_to_any_port(host) : server.bind_to_port(host, port) ? port : -1;
  if (bound < 0) {
    std::fprintf(stderr, "error: cannot listen on %s:%d; is the port in use?\n", host.c_str(), port);
    return 1;
  }
  std::printf("Listening on http://%s:%d\n", host.c_str(), bound);
  std::fflush(stdout);
  return server.listen_after_bind() ? 0 : 1;
}
