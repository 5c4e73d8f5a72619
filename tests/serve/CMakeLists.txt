target_sources(tessera_tests PRIVATE
  connections_test.cc
  http_client.cc
  kserve_test.cc
  service_fixture.cc
  service_test.cc)
