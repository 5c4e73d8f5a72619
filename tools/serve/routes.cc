#include "tools/serve/routes.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "engine/base/text.h"
#include "engine/base/utf8.h"
#include "tools/serve/inflate.h"
#include "tools/serve/kserve.h"
#include "tools/serve/score_route.h"

namespace tessera::engine::serve {
namespace {

struct Path {
  std::string_view method;
  std::string_view path;
  Route route;
};

constexpr std::array kPaths = {
    Path{"POST", "/score", Route::kScore},         Path{"POST", "/reload", Route::kReload},
    Path{"GET", "/health", Route::kHealth},        Path{"GET", "/metrics", Route::kMetrics},
    Path{"GET", "/v2", Route::kServerMetadata},    Path{"GET", "/v2/health/live", Route::kLive},
    Path{"GET", "/v2/health/ready", Route::kReady}};
// Behind /v2/models/NAME, and /versions/N if that is there.
constexpr std::array kModelPaths = {Path{"POST", "/infer", Route::kInfer},
                                    Path{"GET", "", Route::kModelMetadata},
                                    Path{"GET", "/ready", Route::kModelReady}};

Route RouteIn(std::span<const Path> paths, std::string_view method, std::string_view path) {
  const auto found = std::ranges::find_if(
      paths, [&](const Path& each) { return each.path == path && each.method == method; });
  return found == paths.end() ? Route::kOther : found->route;
}

// Takes `prefix` and the word behind it off `path`, and returns that word.
std::optional<std::string_view> TakeWord(std::string_view& path, std::string_view prefix) {
  if (!path.starts_with(prefix)) return std::nullopt;
  path.remove_prefix(prefix.size());
  const std::string_view word = path.substr(0, path.find('/'));
  path.remove_prefix(word.size());
  return word;
}

}  // namespace

Response Refusal(int code, std::string_view why) {
  Response response{code};
  AppendJsonError(why, response.body);
  response.body += '\n';
  if (code == 401) response.headers.emplace_back("WWW-Authenticate", "Bearer");
  if (code == 429) response.headers.emplace_back("Retry-After", "1");
  return response;
}

Routes::Routes(ServedModel& served, Metrics& metrics, std::string name, std::optional<BearerToken> token,
               uint64_t most_bytes)
    : served_(served),
      metrics_(metrics),
      name_(std::move(name)),
      token_(std::move(token)),
      most_bytes_(most_bytes) {}

Route Routes::Find(const Request& request, std::string& fault) const {
  std::string_view path = request.path;
  if (path.ends_with('/')) path.remove_suffix(1);
  const std::optional<std::string_view> name = TakeWord(path, "/v2/models/");
  if (!name) return RouteIn(kPaths, request.method, path);
  const std::string_view version = TakeWord(path, "/versions/").value_or(kModelVersion);
  if (*name == name_ && version == kModelVersion) return RouteIn(kModelPaths, request.method, path);
  fault = *name != name_
              ? absl::StrFormat("there is no model %s; this one is %s", Quote(*name), Quote(name_))
              : absl::StrFormat("there is no version %s; it is always %s", Quote(version), kModelVersion);
  return Route::kOther;
}

std::optional<Response> Routes::Admit(Request& request) const {
  std::string fault;
  request.route = Find(request, fault);
  request.is_trusted = !token_ || token_->IsIn(request.authorization);
  if (!request.is_trusted && !IsProbe(request.route)) {
    return Refusal(401, request.authorization.empty()
                            ? "this route needs the header 'Authorization: Bearer TOKEN'"
                            : "the token is wrong");
  }
  // Loopback keeps other machines out, but not their pages in a browser on this one.
  if (!token_ && request.has_origin)
    return Refusal(403, "a web page sent this request; to take those, give the service a --token-file");
  if (!fault.empty()) return Refusal(404, fault);
  if (request.route == Route::kOther) {
    return Refusal(404,
                   absl::StrFormat("the routes are POST /score, POST /reload, GET /health, GET /metrics, and "
                                   "KServe's, such as GET /v2/models/%s and POST /v2/models/%s/infer",
                                   name_, name_));
  }
  if (request.content_type.starts_with("multipart/"))
    return Refusal(400, "the body must be JSON, not a form");
  std::string& encoding = request.content_encoding;
  absl::AsciiStrToLower(&encoding);
  if (encoding == "identity") encoding.clear();
  if (!encoding.empty() && encoding != "gzip" && encoding != "deflate")
    return Refusal(415, "the Content-Encoding " + Quote(encoding) + " is neither gzip nor deflate");
  return std::nullopt;
}

absl::StatusOr<Response> Routes::Score(Request& request) const {
  if (!request.content_encoding.empty()) {
    TESSERA_ASSIGN_OR_RETURN(request.body, Inflate(request.body, most_bytes_));
  }
  // A thread does not keep the buffers of a very large request.
  constexpr size_t kLargestKept = 1 << 20;
  thread_local RequestBatch kept;
  std::optional<RequestBatch> own;
  RequestBatch& batch = request.body.size() <= kLargestKept ? kept : own.emplace();
  batch.Clear();
  uint64_t bad_examples = 0;
  absl::StatusOr<Response> response = request.route == Route::kScore
                                          ? AnswerScore(served_, request, batch, bad_examples)
                                          : AnswerInfer(served_, name_, request, batch, bad_examples);
  if (bad_examples > 0) metrics_.bad_examples += bad_examples;
  return response;
}

Response Routes::Health(const Request& request) const {
  std::string json = "{";
  if (request.is_trusted) {  // The columns' names tell what the model is about.
    json += R"("columns":[)";
    for (const std::string& column : served_.contract().columns)
      AppendJsonString(column, json.back() == '[' ? json : json += ',');
    json += "],";
  }
  absl::StrAppendFormat(&json, "\"status\":\"ok\",\"step\":%d}\n", served_.step());
  return {.body = std::move(json)};
}

absl::StatusOr<Response> Routes::Dispatch(Request& request) const {
  if (metrics_.is_draining && IsProbe(request.route) && request.route != Route::kLive)
    return Refusal(503, "the service is stopping");
  switch (request.route) {
    case Route::kScore:
    case Route::kInfer:
      return Score(request);
    case Route::kReload:  // The path is the operator's, never the caller's.
      if (const absl::Status status = served_.Reload(); !status.ok())
        return RunFailure("%s", status.message());
      return Health(request);
    case Route::kMetrics:
      return metrics_.Report(served_);
    case Route::kLive:
      return Response{.body = "{\"live\":true}\n"};
    case Route::kReady:
      return Response{.body = "{\"ready\":true}\n"};
    case Route::kModelReady:
      return Response{.body = absl::StrFormat("{\"name\":\"%s\",\"ready\":true}\n", name_)};
    case Route::kServerMetadata:
      return ServerMetadata();
    case Route::kModelMetadata:
      return ModelMetadata(served_, name_);
    default:
      return Health(request);
  }
}

Response Routes::Answer(Request& request) const try {
  absl::StatusOr<Response> response = Dispatch(request);
  if (response.ok()) return *std::move(response);
  const absl::Status& status = response.status();
  return Refusal(absl::IsInvalidArgument(status)     ? 400
                 : absl::IsResourceExhausted(status) ? 413
                                                     : 500,
                 std::string(status.message()));
} catch (const std::exception& error) {
  return Refusal(500, std::string(FailureOf(error).message()));
}

}  // namespace tessera::engine::serve
