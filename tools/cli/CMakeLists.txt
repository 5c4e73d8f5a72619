add_library(tessera_flags STATIC flags.cc)
target_link_libraries(tessera_flags PUBLIC tessera_spec)

add_executable(tessera arguments.cc commands.cc console.cc main.cc parameter_flags.cc serve_command.cc tune_command.cc)
target_link_libraries(tessera PRIVATE tessera_api tessera_flags tessera_generate tessera_service tessera_tune
  absl::failure_signal_handler absl::symbolize CLI11::CLI11 nlohmann_json::nlohmann_json)
add_dependencies(tessera tessera_plugins)
install(TARGETS tessera RUNTIME DESTINATION bin)
