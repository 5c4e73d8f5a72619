// Requests and answers, apart from the library that carries them.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace tessera::engine::serve {

enum class Route : uint8_t {
  kScore,
  kInfer,
  kReload,
  kMetrics,
  kHealth,
  kLive,
  kReady,
  kModelReady,
  kServerMetadata,
  kModelMetadata,
  kOther,
};
inline constexpr std::array kRouteNames = {"score",           "infer",          "reload", "metrics",
                                           "health",          "live",           "ready",  "model_ready",
                                           "server_metadata", "model_metadata", "other"};

// A body up to this size is scored in less time than it takes to hand it to another thread and back.
inline constexpr size_t kSmallBodyBytes = 16 << 10;

// How many of a body's bytes are JSON, where binary tensors follow.
inline constexpr const char* kJsonLengthHeader = "Inference-Header-Content-Length";

struct Request {
  std::string method;
  std::string path;  // Without the query.
  // Of its headers; empty for one that is absent.
  std::string authorization;
  std::string content_type;
  std::string content_encoding;
  std::string json_length;
  bool has_origin = false;  // As what a browser sends for a page.
  std::string body;

  // Routes::Admit sets these.
  Route route = Route::kOther;
  bool is_trusted = false;
};

struct Response {
  int code = 200;
  std::string body;
  const char* content_type = "application/json";
  std::vector<std::pair<const char*, std::string>> headers;
};

}  // namespace tessera::engine::serve
