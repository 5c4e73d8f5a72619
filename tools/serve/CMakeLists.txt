# Only its headers, for Beast and Asio, so the program needs no library of Boost's to run.
find_package(Boost 1.74 CONFIG REQUIRED)

# It opens sockets, so it belongs to the program and stays out of the shared library.
add_library(tessera_service STATIC
  bearer_token.cc
  http_server.cc
  inflate.cc
  input_tensors.cc
  json_text.cc
  kserve.cc
  metrics.cc
  request_batch.cc
  routes.cc
  score_route.cc
  served_model.cc
  service.cc)
target_link_libraries(tessera_service PUBLIC tessera_engine PRIVATE Boost::headers)
target_precompile_headers(tessera_service REUSE_FROM tessera_base)
